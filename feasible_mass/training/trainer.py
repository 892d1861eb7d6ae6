"""TRL's trainer, with a loss that computes no padding and projects only supervised positions."""

from typing import Any

import torch
from datasets import Dataset, concatenate_datasets
from torch import Tensor
from transformers.trainer_pt_utils import LengthGroupedSampler

from feasible_mass.training.development import Development, metrics_of
from feasible_mass.training.order import FILLER, EpochOrder
from feasible_mass.training.packed_trainer import PackedTrainer
from feasible_mass.training.rows import IGNORED, NUMBER, target_logits, unpadded


class TargetTrainer(PackedTrainer):
    """The same cross-entropy as TRL's fused head, which skips the prompt only on a GPU."""

    def __init__(self, *args: Any, development: Development | None = None, **kwargs: Any) -> None:
        rows = Dataset.from_list(development.rows) if development else None
        super().__init__(*args, eval_dataset=rows, **kwargs)
        self._development = development
        self._rows: Dataset = self.train_dataset
        self._balances_itself = self.args.train_sampling_strategy == "batch_rebalance"
        self._round_size = 1
        needs_no_filler = self._balances_itself or self.args.dataloader_drop_last
        if self.args.world_size > 1 and not needs_no_filler:
            self._round_size = self.args.train_batch_size * self.args.world_size
            filler = Dataset.from_list([FILLER | {NUMBER: -1}])
            self.train_dataset: Dataset = concatenate_datasets(
                [self._rows, filler.select_columns(self._rows.column_names)]
            )

    def compute_loss(
        self,
        model: torch.nn.Module,
        inputs: dict[str, Tensor],
        return_outputs: bool = False,
        num_items_in_batch: Tensor | None = None,
    ) -> Any:
        if not self._runs_unpadded or self.aux_loss_enabled or return_outputs:
            return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
        targets = (target_logits(model, *row) for row in unpadded(inputs))
        loss = sum(torch.nn.functional.cross_entropy(*each, reduction="sum") for each in targets)
        return self._per_token(loss, inputs, num_items_in_batch)

    def _per_token(
        self, total: Any, inputs: dict[str, Tensor], num_items_in_batch: Tensor | None
    ) -> Tensor:
        if num_items_in_batch is None:
            num_items_in_batch = (inputs["labels"][:, 1:] != IGNORED).sum()
        elif self.args.average_tokens_across_devices:
            # The count then covers all processes, whose gradients are averaged, not summed.
            total = total * self.accelerator.num_processes
        return total / num_items_in_batch.clamp(min=1)

    def evaluate(self, *_: Any, **__: Any) -> dict[str, float]:
        """Log and return the metrics of the development split."""
        assert self._development
        self.model.eval()
        place = self.args.device, self.args.process_index, self.args.world_size
        sums = self.accelerator.reduce(self._development.sums(self.model, *place), "sum")
        metrics = {f"eval_{name}": value for name, value in metrics_of(sums).items()}
        self.log(metrics)
        handler = self.callback_handler
        self.control: Any = handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def create_model_card(self, *_: Any, **__: Any) -> None:
        """Write nothing. TRL would overwrite README.md with each checkpoint."""

    def _get_train_sampler(self, _: Dataset | None = None) -> torch.utils.data.Sampler[int]:
        sampler = super()._get_train_sampler(self._rows)
        if self._balances_itself:
            return sampler
        if isinstance(sampler, LengthGroupedSampler):
            sampler.batch_size *= self.args.world_size
        seed = self.args.seed if self.args.data_seed is None else self.args.data_seed
        return EpochOrder(sampler, seed, lambda: int(self.state.epoch or 0), self._round_size)
