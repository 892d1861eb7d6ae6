"""Runs one model a token at a time, with or without the mask."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from transformers import PreTrainedModel

from feasible_mass.engine.interface import Continuation, Prompt
from feasible_mass.engine.plain import PlainEngine


class Stepper:
    """It keeps the cache of the last tokens that it was given, so that one more costs one step."""

    def __init__(self, model: PreTrainedModel) -> None:
        self._model = model
        self._latest: tuple[SampleBatch, Tensor] | None = None

    def batch(self, prompt: Sequence[int], size: int) -> "SampleBatch":
        shared = Prompt(prompt)
        return SampleBatch(
            PlainEngine(self._model, size, 0), [Continuation(shared) for _ in range(size)]
        )

    def logits_after(self, tokens: list[int]) -> Tensor:
        """Return the logits `(vocab,)` that follow the tokens."""
        latest, self._latest = self._latest, None  # a pass that fails leaves half a cache
        seen = latest and [*latest[0].paths[0].prompt.token_ids, *latest[0].paths[0].token_ids]
        if not latest or seen not in (tokens, tokens[:-1]):
            batch = self.batch(tokens, 1)
            latest = batch, batch.logits()[0]
        elif seen != tokens:
            latest[0].paths[0].token_ids.append(tokens[-1])
            latest = latest[0], latest[0].logits()[0]
        self._latest = latest
        return latest[1]


@dataclass
class SampleBatch:
    """Between two calls of `logits`, each path gains one token or is removed."""

    engine: PlainEngine
    paths: list[Continuation]

    @torch.inference_mode()
    def logits(self) -> Tensor:
        logits, rows = self.engine.logits(self.paths)
        return logits[[row for (row,) in rows]].float().cpu()


def sampling_distribution(logits: Tensor, allowed: Tensor | None, temperature: float) -> Tensor:
    """Return the probabilities over the allowed tokens. At temperature 0 the top one has it all."""
    logits = logits.double() if allowed is None else logits.double().where(allowed, -torch.inf)
    if temperature == 0:
        return torch.nn.functional.one_hot(logits.argmax(-1), logits.shape[-1]).double()
    return ((logits - logits.amax(-1, keepdim=True)) / temperature).softmax(-1)
