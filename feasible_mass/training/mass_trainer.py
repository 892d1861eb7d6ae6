"""The trainer for choice_weight · (−log q_t) + mass_weight · (−log Z_t)."""

from dataclasses import dataclass
from threading import Lock
from typing import Any

import torch
from datasets import Dataset
from torch import Tensor

from feasible_mass.mass.log_z import log_mass
from feasible_mass.mass.terms import choice_loss
from feasible_mass.training.objective import Objective
from feasible_mass.training.packed_step import PackedStep
from feasible_mass.training.packs import Row
from feasible_mass.training.rows import IGNORED, NUMBER, logits_padded, target_logits, unpadded
from feasible_mass.training.trainer import TargetTrainer


@dataclass(frozen=True)
class _NumberedCollator:
    """TRL's drops every column that it does not know."""

    collate: Any

    def __call__(self, rows: list[dict[str, Any]]) -> dict[str, Tensor]:
        return self.collate(rows) | {NUMBER: torch.tensor([row[NUMBER] for row in rows])}


class MassTrainer(TargetTrainer):
    def __init__(
        self, *args: Any, train_dataset: Dataset, objective: Objective, **kwargs: Any
    ) -> None:
        numbered = train_dataset.add_column(NUMBER, list(range(len(train_dataset))))
        super().__init__(*args, train_dataset=numbered, **kwargs)
        if self.aux_loss_enabled:
            raise ValueError("only cross-entropy can be used with a mixture of experts")
        if self.args.n_gpu > 1:
            raise ValueError("the split loss needs a process for each GPU: use `accelerate launch`")
        self._objective = objective
        self.args.remove_unused_columns = False  # or the rows would lose their numbers
        self.data_collator: Any = _NumberedCollator(self.data_collator)
        self._since_log = torch.zeros(3, device=self.args.device)  # the two terms, and the steps

    def compute_loss(
        self,
        model: torch.nn.Module,
        inputs: dict[str, Tensor],
        return_outputs: bool = False,
        num_items_in_batch: Tensor | None = None,
    ) -> Tensor:
        sums = torch.zeros(3, device=self.args.device)
        numbers, anchors = inputs[NUMBER].tolist(), self._anchors(inputs)
        rows = zip(numbers, anchors, self._logits(model, inputs), strict=True)
        for number, anchor, (logits, target) in rows:
            allowed = self._objective.allowed(number, target, logits.shape[-1])
            sums = sums + self._terms(logits, allowed, anchor)
        terms = self._per_token(sums, inputs, num_items_in_batch)
        self._since_log += terms.detach()
        choice_weight, mass_weight = self._objective.weights
        return choice_weight * terms[0] + mass_weight * terms[1]

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            choice, mass, steps = self.accelerator.reduce(self._since_log, "sum").tolist()
            logs |= {"choice_loss": choice / steps, "mass_loss": mass / steps}
            self._since_log.zero_()
        super().log(logs, start_time)

    def _backward(self, packed: PackedStep, rows: list[Row], tokens: int) -> Tensor:
        anchors, compiling = self._packed_anchors(packed, rows), Lock()

        def terms(row: Row, logits: Tensor) -> Tensor:
            with compiling:
                allowed = self._objective.allowed(row.number, row.target, logits.shape[-1])
            return self._terms(logits, allowed, anchors[row.index])

        weights = torch.tensor([*self._objective.weights, 0]) / tokens
        sums = packed.backward(rows, terms, weights)
        self._since_log += sums / tokens
        return sums @ weights

    def _terms(self, logits: Tensor, allowed: Tensor, anchor: Tensor) -> Tensor:
        """Return one row's choice term, its mass term and its number of steps."""
        choice, mass = self._choice(logits, allowed, anchor), -log_mass(logits, allowed)
        return torch.stack([choice.sum(), mass.sum(), mass.new_tensor(len(mass))])

    def _choice(self, logits: Tensor, allowed: Tensor, anchor: Tensor) -> Tensor:
        return choice_loss(logits, allowed, anchor)

    def _anchors(self, inputs: dict[str, Tensor]) -> list[Tensor]:
        """Return, for each row, what the choice term holds it to: here, its target."""
        return [labels[1:][labels[1:] != IGNORED] for _, labels in unpadded(inputs)]

    def _packed_anchors(self, packed: PackedStep, rows: list[Row]) -> dict[int, Tensor]:
        return {row.index: row.target for row in rows}

    def _logits(
        self, model: torch.nn.Module, inputs: dict[str, Tensor]
    ) -> list[tuple[Tensor, Tensor]]:
        if self._runs_unpadded:
            return [target_logits(model, *row) for row in unpadded(inputs)]
        return logits_padded(model, self.model.get_output_embeddings(), inputs)
