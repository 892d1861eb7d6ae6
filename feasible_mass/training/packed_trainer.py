"""TRL's trainer, with each optimizer step run as packs where that is possible."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from trl import SFTTrainer

from feasible_mass.engine.hardware import keep_freed_memory
from feasible_mass.training.cpu_layers import use_fast_layers
from feasible_mass.training.packed_step import PackedStep, can_pack
from feasible_mass.training.packs import Row, rows_of
from feasible_mass.training.rows import Batch


class PackedTrainer(SFTTrainer):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # A dense Granite 4 has the config of a mixture of experts, but no router to balance.
        if getattr(self.model.config, "num_local_experts", None) == 0:
            self.aux_loss_enabled = False
        self._packed: PackedStep | None = None
        self._step_batches: list[Batch] = []
        # Each pass under DDP talks to the other processes, so all must make as many.
        if self._runs_unpadded and self.args.world_size == 1:
            keep_freed_memory()
            use_fast_layers(self.model)
            options = self.args.activation_checkpointing_kwargs or {}
            needs_own_pass = self.aux_loss_enabled or self.args.neftune_noise_alpha
            if not (needs_own_pass or options.get("use_reentrant")) and can_pack(self.model):
                self._packed = PackedStep(self.model, self.args.activation_checkpointing)

    @property
    def _runs_unpadded(self) -> bool:
        """True on CPU, where a few hundred tokens fill a matmul and a batch adds only padding."""
        return self.args.device.type == "cpu"

    def get_batch_samples(
        self, epoch_iterator: Iterator[Batch], num_batches: int, device: torch.device
    ) -> tuple[list[Batch], Tensor | None]:
        self._step_batches, tokens = super().get_batch_samples(epoch_iterator, num_batches, device)
        return self._step_batches, tokens

    def training_step(
        self, model: torch.nn.Module, inputs: Batch, num_items_in_batch: Tensor | None = None
    ) -> Tensor:
        """Return a batch's loss. When packed, a whole optimizer step runs with its last batch."""
        if not self._packed:
            return super().training_step(model, inputs, num_items_in_batch)
        if inputs is not self._step_batches[-1]:
            return torch.zeros(())
        model.train()
        if callable(getattr(self.optimizer, "train", None)):  # a schedule-free optimizer's mode
            self.optimizer.train()
        rows = rows_of(self._step_batches)
        return self._backward(self._packed, rows, sum(len(row.supervised) for row in rows))

    def _backward(self, packed: PackedStep, rows: list[Row], tokens: int) -> Tensor:
        """Return the step's mean loss, and leave its gradient in the weights."""

        def terms(row: Row, logits: Tensor) -> Tensor:
            return torch.nn.functional.cross_entropy(logits, row.target, reduction="sum")[None]

        return packed.backward(rows, terms, torch.tensor([1 / tokens]))[0] / tokens
