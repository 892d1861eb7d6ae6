"""The trainer for a loss that is a weighted sum of terms, each of which is logged."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from datasets import Dataset
from torch import Tensor

from feasible_mass.training.objective import Objective
from feasible_mass.training.packed_step import PackedStep
from feasible_mass.training.packs import Row
from feasible_mass.training.rows import NUMBER, logits_padded, target_logits, unpadded
from feasible_mass.training.trainer import TargetTrainer


@dataclass(frozen=True)
class _NumberedCollator:
    """TRL's drops every column that it does not know."""

    collate: Any

    def __call__(self, rows: list[dict[str, Any]]) -> dict[str, Tensor]:
        return self.collate(rows) | {NUMBER: torch.tensor([row[NUMBER] for row in rows])}


class TermsTrainer(TargetTrainer):
    def __init__(
        self, *args: Any, train_dataset: Dataset, objective: Objective, **kwargs: Any
    ) -> None:
        numbered = train_dataset.add_column(NUMBER, list(range(len(train_dataset))))
        super().__init__(*args, train_dataset=numbered, **kwargs)
        if self.aux_loss_enabled:
            raise ValueError("only cross-entropy can be used with a mixture of experts")
        if self.args.n_gpu > 1:
            raise ValueError("this loss needs a process for each GPU: use `accelerate launch`")
        if objective.needs_the_base and (self.is_fsdp_enabled or self.is_deepspeed_enabled):
            raise ValueError(
                "`kl_weight`, `self_distillation` and `label_free` need a whole model in each "
                "process"
            )
        self._objective = objective
        self.args.remove_unused_columns = False  # or the rows would lose their numbers
        self.data_collator: Any = _NumberedCollator(self.data_collator)
        # The terms, and last the number of steps, which has no weight.
        self._weights = torch.tensor([*objective.weights.values(), 0], device=self.args.device)
        self._since_log = torch.zeros_like(self._weights)

    def compute_loss(
        self,
        model: torch.nn.Module,
        inputs: dict[str, Tensor],
        return_outputs: bool = False,
        num_items_in_batch: Tensor | None = None,
    ) -> Tensor:
        base: dict[int, Tensor] = {}
        if self._objective.needs_the_base:
            with self._as_the_base():
                base = dict(enumerate(logits for logits, _ in self._logits(self.model, inputs)))
        rows = enumerate(zip(inputs[NUMBER].tolist(), self._logits(model, inputs), strict=True))
        sums = sum(self._objective.sums(number, *row, base.get(at)) for at, (number, row) in rows)
        terms = self._per_token(sums, inputs, num_items_in_batch)
        self._since_log += terms.detach()
        return (terms * self._weights).sum()

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            *sums, steps = self.accelerator.reduce(self._since_log, "sum").tolist()
            names = self._objective.weights
            logs |= {name: total / steps for name, total in zip(names, sums, strict=True)}
            self._since_log.zero_()
        super().log(logs, start_time)

    def _backward(self, packed: PackedStep, rows: list[Row], tokens: int) -> Tensor:
        base: dict[int, Tensor] = {}
        if self._objective.needs_the_base:
            with self._as_the_base():
                base = packed.read(rows, lambda _, logits: logits)

        def terms(row: Row, logits: Tensor) -> Tensor:
            return self._objective.sums(row.number, logits, row.target, base.get(row.index))

        sums = packed.backward(rows, terms, self._weights / tokens) / tokens
        self._since_log += sums
        return sums @ self._weights

    @contextmanager
    def _as_the_base(self) -> Iterator[None]:
        """Switch the adapter off, so that no second model is needed."""
        self.model.eval()
        with torch.no_grad(), self.model.disable_adapter():
            yield
        self.model.train()

    def _logits(
        self, model: torch.nn.Module, inputs: dict[str, Tensor]
    ) -> list[tuple[Tensor, Tensor]]:
        if self._runs_unpadded:
            return [target_logits(model, *row) for row in unpadded(inputs)]
        return logits_padded(model, self.model.get_output_embeddings(), inputs)
