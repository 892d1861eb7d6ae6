"""Runs one model a token at a time, with or without the mask."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from transformers import PreTrainedModel

from feasible_mass.decode.paths import Job, Path
from feasible_mass.decode.plain import PlainEngine


class Stepper:
    """It keeps the cache of the last tokens that it was given, so that one more costs one step."""

    def __init__(self, model: PreTrainedModel) -> None:
        self._model = model
        self._latest: tuple[Batch, Tensor] | None = None

    def batch(self, prompt: Sequence[int], size: int) -> "Batch":
        job = Job(prompt, {}, [], 0, (), bool)
        return Batch(PlainEngine(self._model, size, 0), [Path(job) for _ in range(size)])

    def logits_after(self, tokens: list[int]) -> Tensor:
        """`(vocab,)`."""
        latest, self._latest = self._latest, None  # a pass that fails leaves half a cache
        seen = latest and [*latest[0].paths[0].job.prompt, *latest[0].paths[0].token_ids]
        if not latest or seen not in (tokens, tokens[:-1]):
            batch = self.batch(tokens, 1)
            latest = batch, batch.logits()[0]
        elif seen != tokens:
            latest[0].paths[0].token_ids.append(tokens[-1])
            latest = latest[0], latest[0].logits()[0]
        self._latest = latest
        return latest[1]


@dataclass
class Batch:
    """Between two calls of `logits`, each path gains one token or is removed."""

    engine: PlainEngine
    paths: list[Path]

    @torch.inference_mode()
    def logits(self) -> Tensor:
        logits, rows = self.engine.logits(self.paths)
        return logits[[row for (row,) in rows]].float().cpu()


def sampling_distribution(logits: Tensor, allowed: Tensor | None, temperature: float) -> Tensor:
    """Renormalised over the allowed tokens. At temperature 0 the likeliest has it all."""
    logits = logits.double() if allowed is None else logits.double().where(allowed, -torch.inf)
    if temperature == 0:
        return torch.nn.functional.one_hot(logits.argmax(-1), logits.shape[-1]).double()
    return ((logits - logits.amax(-1, keepdim=True)) / temperature).softmax(-1)
