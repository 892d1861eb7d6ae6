"""The one trainer: TRL's `SFTTrainer`, with our loss and a faster way to compute it.

It receives token ids and labels, never messages. Given messages, TRL would use a template that may
drop the calls, and truncate long rows, and Arrow would change the arguments' types.

| Where | A batch runs |
|---|---|
| On CPU, in one process | With the rest of its optimizer step, as packs: see `packing.py` |
| On CPU otherwise | Row by row, since there a batch would add only padding |
| On a GPU | Padded. Plain cross-entropy is left to TRL's fused head |

Tests hold the updates equal to stock TRL's. The rows' order depends only on the seed and the epoch,
not on the number of processes or on restarts.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from datasets import Dataset, concatenate_datasets
from torch import Tensor
from transformers.trainer_pt_utils import LengthGroupedSampler
from trl import SFTTrainer

from feasible_mass.core.errors import notice
from feasible_mass.engine.engines import engine_factory
from feasible_mass.engine.hardware import keep_freed_memory
from feasible_mass.engine.job import Job
from feasible_mass.engine.loop import decode
from feasible_mass.engine.products import Int8Product, PlainProduct, float32_product
from feasible_mass.engine.weights import attention_of
from feasible_mass.training.development import Development
from feasible_mass.training.loss import Loss, Row, TargetGrammars, in_float32, target_logits
from feasible_mass.training.packing import PackedStep, can_pack
from feasible_mass.training.rows import IGNORED, labelled_row

_NUMBER = "row_number"  # the column that leads from a batch back to its rows' grammars
# Fills an epoch that does not divide among the processes, where accelerate would repeat real rows.
_FILLER = {"input_ids": np.zeros(2, np.int32), "labels": np.full(2, IGNORED, np.int32), _NUMBER: -1}

_ROWS_TO_TRY_INT8 = 8
_LEAST_COSINE = 0.95  # between the gradients in int8 and in float32

Batch = dict[str, Tensor]


@dataclass(frozen=True, kw_only=True)
class Decoding:
    """How `label_free` gets its targets, which are the model's own constrained outputs."""

    stop_ids: tuple[int, ...]
    max_new_tokens: int
    batch_size: int
    batch_tokens: int


class TargetTrainer(SFTTrainer):
    def __init__(
        self,
        *args: Any,
        train_dataset: Dataset,
        versions: int = 1,
        loss: Loss | None = None,
        row_grammars: Sequence[TargetGrammars] = (),
        development: Development | None = None,
        decoding: Decoding | None = None,
        may_use_int8: bool = False,
        **kwargs: Any,
    ) -> None:
        """The default loss is cross-entropy. One with masks needs `row_grammars` for each row.
        The data set may hold several `versions` of all the rows, of which each epoch gets one."""
        self._versions, self._size = versions, len(train_dataset) // versions
        self._dataset = train_dataset.add_column(_NUMBER, list(range(len(train_dataset))))
        eval_dataset = Dataset.from_list(development.rows) if development else None
        super().__init__(*args, train_dataset=self._dataset, eval_dataset=eval_dataset, **kwargs)
        self._loss, self._row_grammars = loss or Loss({"cross_entropy": 1.0}), row_grammars
        self._development, self._decoding = development, decoding
        if not hasattr(head := self.model.get_output_embeddings(), "bias"):
            head.bias = head.original_module.bias  # the tool tokens' wrapper hides it from the loss
        # A dense Granite 4 has the config of a mixture of experts, but no router to balance.
        if getattr(self.model.config, "num_local_experts", None) == 0:
            self.aux_loss_enabled = False
        self._check_loss()
        self.args.remove_unused_columns = False  # or the rows would lose their numbers
        self.data_collator: Any = partial(_collate_with_numbers, self.data_collator)
        self._weights = torch.tensor([*self._loss.weights.values()], device=self.args.device)
        self._since_log = self._weights.new_zeros(len(self._weights) + 1)  # last, the steps
        if self.args.world_size > 1 and self.args.train_sampling_strategy != "batch_rebalance":
            filler = Dataset.from_list([_FILLER])
            self.train_dataset = concatenate_datasets([self._dataset, filler])
        self._step_batches: list[Batch] = []
        self._packed: PackedStep | None = None
        # Under DDP each pass talks to the other processes, so all must make as many passes.
        if self._runs_unpadded and self.args.world_size == 1:
            self._speed_up_on_cpu(may_use_int8)
        if decoding:
            self._new_engine = engine_factory(self.model.eval())

    def _check_loss(self) -> None:
        needs_trls_loss = self.aux_loss_enabled or self.args.n_gpu > 1
        if needs_trls_loss and self._loss.weights.keys() == {"cross_entropy", "call_loss"}:
            notice("`call_weight` is not applied with experts, or with several GPUs in a process.")
            self._loss = Loss({"cross_entropy": 1.0})
        if self.aux_loss_enabled and not self._loss.is_cross_entropy:
            raise ValueError("only cross-entropy can be used with a mixture of experts")
        if self.args.n_gpu > 1 and not self._loss.is_cross_entropy:
            raise ValueError("this loss needs a process for each GPU: use `accelerate launch`")
        if self._loss.needs_the_base and (self.is_fsdp_enabled or self.is_deepspeed_enabled):
            raise ValueError(
                "`kl_weight`, `self_distillation` and `label_free` need a whole model in each "
                "process"
            )

    @property
    def _runs_unpadded(self) -> bool:
        return self.args.device.type == "cpu"

    def _speed_up_on_cpu(self, may_use_int8: bool) -> None:
        from feasible_mass.training.cpu_layers import drop_unpacked_weights, use_training_layers

        keep_freed_memory()
        use_training_layers(self.model, PlainProduct)
        is_reentrant = (self.args.activation_checkpointing_kwargs or {}).get("use_reentrant")
        needs_trls_step = self.aux_loss_enabled or self.args.neftune_noise_alpha or is_reentrant
        if not needs_trls_step and can_pack(self.model):
            self._packed = PackedStep(self.model, self.args.activation_checkpointing)
        if may_use_int8 and self._packed:
            exact = self._gradient_of_a_few(self._packed)
            use_training_layers(self.model, Int8Product)
            cosine = torch.cosine_similarity(exact, self._gradient_of_a_few(self._packed), 0)
            agrees = cosine >= _LEAST_COSINE
            notice(
                f"The gradients in int8 and in float32 have a cosine of {cosine:.3f}, so the "
                f"frozen base runs in {'int8' if agrees else 'float32'}."
            )
            if agrees:
                return drop_unpacked_weights(self.model)
        use_training_layers(self.model, float32_product)

    def _gradient_of_a_few(self, packed: PackedStep) -> Tensor:
        count = min(len(self._dataset), _ROWS_TO_TRY_INT8)
        drawn = np.linspace(0, len(self._dataset) - 1, count, dtype=int).tolist()
        rows = self._rows(self.data_collator([self._dataset[number] for number in drawn]))
        self.model.eval()
        packed.backward(rows, self._loss.sums, self._weights)
        found = [p.grad.flatten() for p in self.model.parameters() if p.grad is not None]
        self.model.zero_grad()
        return torch.cat(found)

    def get_batch_samples(
        self, epoch_iterator: Iterator[Batch], num_batches: int, device: torch.device
    ) -> tuple[list[Batch], Tensor | None]:
        """Return an optimizer step's batches, and how many of their tokens are trained on."""
        if self._decoding:
            batches = list(islice(epoch_iterator, num_batches))
            epoch_iterator = self._with_own_outputs(batches, self._decoding)
        self._step_batches, tokens = super().get_batch_samples(epoch_iterator, num_batches, device)
        return self._step_batches, tokens

    def training_step(
        self, model: torch.nn.Module, inputs: Batch, num_items_in_batch: Tensor | None = None
    ) -> Tensor:
        """Return a batch's loss. When packed, the whole optimizer step runs with its last batch."""
        if not self._packed:
            return super().training_step(model, inputs, num_items_in_batch)
        if inputs is not self._step_batches[-1]:
            return torch.zeros(())
        model.train()
        if callable(getattr(self.optimizer, "train", None)):  # a schedule-free optimizer's mode
            self.optimizer.train()
        rows = [row for batch in self._step_batches for row in self._rows(batch)]
        base: dict[Row, Tensor] = {}
        if self._loss.needs_the_base:
            with self._as_the_base():
                base = self._packed.logits(rows)

        def row_sums(row: Row, logits: Tensor) -> Tensor:
            return self._loss.sums(row, logits, base.get(row))

        steps = sum(len(row.supervised) for row in rows)
        sums = self._packed.backward(rows, row_sums, self._weights / steps)
        return self._weighted(sums, rows, 1 / steps)

    def compute_loss(
        self,
        model: torch.nn.Module,
        inputs: Batch,
        return_outputs: bool = False,
        num_items_in_batch: Tensor | None = None,
    ) -> Any:
        """Return the loss of a batch that is not packed."""
        needs_trls_loss = not self._runs_unpadded or self.aux_loss_enabled or return_outputs
        if self._loss.is_cross_entropy and needs_trls_loss:
            inputs = {key: value for key, value in inputs.items() if key != _NUMBER}
            return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
        rows, base = self._rows(inputs), {}
        if self._loss.needs_the_base:
            with self._as_the_base():
                base = self._logits(self.model, inputs, rows)
        logits = self._logits(model, inputs, rows)
        sums = torch.stack([self._loss.sums(row, logits[row], base.get(row)) for row in rows])
        if num_items_in_batch is None:
            scale: Any = 1 / max(1, sum(len(row.supervised) for row in rows))
        else:
            scale = 1 / num_items_in_batch.clamp(min=1)
            if self.args.average_tokens_across_devices:
                # The count then covers all processes, whose gradients are averaged, not summed.
                scale = scale * self.accelerator.num_processes
        return self._weighted(sums.sum(0), rows, scale)

    def _weighted(self, sums: Tensor, rows: list[Row], scale: float | Tensor) -> Tensor:
        """Return the loss from its terms' sums, and note them for the log."""
        steps = sums.new_tensor([sum(len(row.supervised) for row in rows)])
        self._since_log += torch.cat([sums.detach(), steps]) * scale
        return (sums * self._weights).sum() * scale

    def _rows(self, batch: Batch) -> list[Row]:
        rows = []
        for at, number in enumerate(batch[_NUMBER].tolist()):
            real = batch["attention_mask"][at] > 0
            has_grammars = self._row_grammars and number >= 0
            grammars = self._row_grammars[number % self._size] if has_grammars else ()
            rows.append(Row(batch["input_ids"][at][real], batch["labels"][at][real], grammars))
        return rows

    def _logits(self, model: torch.nn.Module, batch: Batch, rows: list[Row]) -> dict[Row, Tensor]:
        """Return the logits `(steps, vocab)` of each row of the batch."""
        if self._runs_unpadded:
            return {row: target_logits(model, row.input_ids, row.labels)[0] for row in rows}
        logits = padded_logits(model, self.model.get_output_embeddings(), batch)
        return dict(zip(rows, logits.split([len(row.supervised) for row in rows]), strict=True))

    @contextmanager
    def _as_the_base(self) -> Iterator[None]:
        """Switch the adapter off, so that no second model is needed."""
        self.model.eval()
        with torch.no_grad(), self.model.disable_adapter():
            yield
        self.model.train()

    def _with_own_outputs(self, batches: list[Batch], decoding: Decoding) -> Iterator[Batch]:
        """Decode a step's prompts together, and yield its batches with the outputs as targets."""
        assert self._loss.grammars
        numbers, jobs = [batch[_NUMBER].tolist() for batch in batches], {}
        for number in sorted({number for own in numbers for number in own if number >= 0}):
            job = Job(
                prompt_ids=self._dataset[number]["input_ids"],
                grammar=self._row_grammars[number][0],
                max_new_tokens=decoding.max_new_tokens,
                stop_ids=decoding.stop_ids,
                with_free_path=False,
            )
            jobs[job] = number
        rows, attention = {}, attention_of(self.model)
        self.model.eval()
        try:
            engine = self._new_engine(decoding.batch_size, decoding.batch_tokens)
            for job, decoded in decode(jobs, engine, self._loss.grammars):
                row = labelled_row(job.prompt_ids, decoded.constrained.token_ids)
                rows[jobs[job]] = row | {_NUMBER: jobs[job]}
        finally:
            self.model.set_attn_implementation(attention)
        for own in numbers:
            yield self.data_collator([rows.get(number, _FILLER) for number in own])

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        """Add each term's mean since the last log, unless the loss is cross-entropy alone."""
        if "loss" in logs and not self._loss.is_cross_entropy:
            *sums, steps = self.accelerator.reduce(self._since_log, "sum").tolist()
            logs |= {
                name: each / steps for name, each in zip(self._loss.weights, sums, strict=True)
            }
            self._since_log.zero_()
        super().log(logs, start_time)

    def evaluate(self, *_: Any, **__: Any) -> dict[str, float]:
        """Log and return the metrics of the development split."""
        assert self._development
        metrics = self._development.metrics(self.model.eval(), self.accelerator, self._packed)
        self.log(metrics)
        handler = self.callback_handler
        self.control: Any = handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def create_model_card(self, *_: Any, **__: Any) -> None:
        """Write nothing. TRL would overwrite README.md with each checkpoint."""

    def _get_train_sampler(self, _: Dataset | None = None) -> torch.utils.data.Sampler[int]:
        args, rows = self.args, self._dataset.select(range(self._size))
        sampler = super()._get_train_sampler(rows)
        if args.train_sampling_strategy == "batch_rebalance":  # it divides the rows by itself
            return sampler
        if isinstance(sampler, LengthGroupedSampler):
            sampler.batch_size *= args.world_size
        fillers = 0
        if args.world_size > 1 and not args.dataloader_drop_last:
            fillers = -len(sampler) % (args.train_batch_size * args.world_size)
        seed = args.seed if args.data_seed is None else args.data_seed
        return _EpochOrder(
            sampler, seed, lambda: int(self.state.epoch or 0), self._versions, fillers
        )


@dataclass(eq=False)
class _EpochOrder(torch.utils.data.Sampler[int]):
    """The epoch's version of the rows, as `sampler` draws them, and then the filler row."""

    sampler: Any
    seed: int
    epoch: Callable[[], int]
    versions: int
    fillers: int

    def __len__(self) -> int:
        return len(self.sampler) + self.fillers

    def __iter__(self) -> Iterator[int]:
        epoch, size = self.epoch(), len(self.sampler)
        self.sampler.generator = torch.Generator().manual_seed(self.seed + epoch)
        yield from (epoch % self.versions * size + number for number in self.sampler)
        yield from [self.versions * size] * self.fillers


def _collate_with_numbers(collate: Callable[..., Batch], rows: list[dict[str, Any]]) -> Batch:
    """TRL's collator drops every column that it does not know."""
    return collate(rows) | {_NUMBER: torch.tensor([row[_NUMBER] for row in rows])}


def padded_logits(model: torch.nn.Module, head: torch.nn.Module, batch: Batch) -> Tensor:
    """Return the logits of a padded batch's labels, row after row. `logits_to_keep` cannot differ
    between rows, so a hook on the head picks the positions."""
    supervised = batch["labels"][:, 1:] != IGNORED
    picking = head.register_forward_pre_hook(lambda _, hidden: hidden[0][supervised][None])
    with picking, in_float32(head):
        inputs = {key: batch[key][:, :-1] for key in ("input_ids", "attention_mask")}
        return model(**inputs, use_cache=False).logits[0]
