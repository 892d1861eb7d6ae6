"""Training with no references: along the model's own constrained output."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from feasible_mass.engine.job import Job
from feasible_mass.engine.loop import decode
from feasible_mass.engine.selection import engine_factory
from feasible_mass.engine.weights import attention_of
from feasible_mass.training.order import FILLER
from feasible_mass.training.rows import NUMBER, Batch, TrainingRow, labelled_row
from feasible_mass.training.terms_trainer import TermsTrainer


class LabelFreeTrainer(TermsTrainer):
    def __init__(
        self,
        *args: Any,
        stop_ids: tuple[int, ...],
        max_new_tokens: int,
        batch_limits: tuple[int, int],
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        assert self._objective.masks
        self._masks = self._objective.masks
        self._stop_ids, self._max_new_tokens = stop_ids, max_new_tokens
        self._batch_limits = batch_limits
        self._new_engine = engine_factory(self.model.eval())

    def get_batch_samples(
        self, epoch_iterator: Iterator[Batch], num_batches: int, device: torch.device
    ) -> tuple[list[Batch], Tensor | None]:
        """Decode a step's prompts together, and return them as labelled batches."""
        batches = [batch for _, batch in zip(range(num_batches), epoch_iterator, strict=False)]
        numbers = [batch[NUMBER].tolist() for batch in batches]
        rows = self._decoded({number for batch in numbers for number in batch if number >= 0})
        filled = (
            self.data_collator([rows.get(number, FILLER) | {NUMBER: number} for number in batch])
            for batch in numbers
        )
        return super().get_batch_samples(filled, num_batches, device)

    def _decoded(self, numbers: set[int]) -> dict[int, TrainingRow]:
        jobs = {self._job(number): number for number in sorted(numbers)}
        attention = attention_of(self.model)
        self.model.eval()
        try:
            engine = self._new_engine(*self._batch_limits)
            return {
                jobs[job]: labelled_row(job.prompt_ids, decoded.constrained.token_ids)
                for job, decoded in decode(jobs, engine, self._masks.grammars)
            }
        finally:
            self.model.set_attn_implementation(attention)

    def _job(self, number: int) -> Job:
        prompt, grammar = self._rows[number]["input_ids"], self._masks.row_grammars[number]
        return Job(prompt, grammar, self._max_new_tokens, self._stop_ids, with_free_path=False)
