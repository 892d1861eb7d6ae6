"""The engine for any architecture: a padded batch in the model's own cache, one token a pass."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from feasible_mass.core.errors import InputError
from feasible_mass.engine.interface import Continuation, Prompt


class PlainEngine:
    lookahead = 0  # a sliding window or a recurrent state cannot take a wrong guess back

    def __init__(
        self, model: PreTrainedModel, batch_size: int, batch_tokens: int, kept_tokens: int = 0
    ) -> None:
        """It keeps no prompt once its batch has ended, whatever `kept_tokens` allows."""
        self._model, self._batch_size, self._batch_tokens = model, batch_size, batch_tokens
        self._rows: dict[tuple[Prompt, tuple[int, ...]], int] = {}
        self._cache: Any = None

    def order(self, prompt: Prompt) -> int:
        return -len(prompt.token_ids)

    def has_room(self, prompt: Prompt, live: list[Prompt]) -> bool:
        if any(each is live[0] for each, _ in self._rows):
            return False  # the batch has started
        longest = max(max(each.max_new_tokens, each.reference_length) for each in (prompt, *live))
        # Each path takes a copy of the prompt.
        width = max(len(each.token_ids) for each in (prompt, *live))
        forked = (1 + prompt.paths) * (width + longest)
        return len(live) < min(self._batch_size, self._batch_tokens // forked)

    def read_ahead(self, prompts: Sequence[Prompt]) -> set[Prompt]:
        return set()  # a batch starts together

    def logits(self, paths: Sequence[Continuation]) -> tuple[Tensor, list[list[int]]]:
        keys = [(path.prompt, tuple(path.token_ids)) for path in paths]
        rows = {key: row for row, key in enumerate(dict.fromkeys(keys))}
        if all(tokens and (prompt, tokens[:-1]) in self._rows for prompt, tokens in rows):
            self._follow([self._rows[prompt, tokens[:-1]] for prompt, tokens in rows])
            inputs = [[tokens[-1]] for _, tokens in rows]
        else:  # a new batch, or a search that goes back to an earlier token
            inputs = self._start([[*prompt.token_ids, *tokens] for prompt, tokens in rows])
        positions = (self._mask.cumsum(-1) - 1).clamp(min=0)
        prepared = self._model.prepare_inputs_for_generation(
            self._tensor(inputs),
            attention_mask=self._mask,
            position_ids=positions[:, -len(inputs[0]) :],
            cache=self._cache,
            use_cache=True,
            logits_to_keep=1,
            is_first_iteration=self._cache is None,
        )
        output = self._model(**prepared)
        if getattr(output, "cache", None) is None:
            raise InputError(
                f"a {self._model.config.model_type} model keeps no standard cache, so it cannot be "
                "decoded here. Use another architecture."
            )
        self._cache, self._rows = output.cache, rows
        return output.logits[:, -1], [[rows[key]] for key in keys]

    def _start(self, prompts: list[list[int]]) -> list[list[int]]:
        width = max(map(len, prompts))
        self._cache = None
        self._mask = self._tensor([[0] * (width - len(p)) + [1] * len(p) for p in prompts])
        return [[0] * (width - len(prompt)) + prompt for prompt in prompts]

    def _follow(self, parents: list[int]) -> None:
        """Reorder the batch. A row that is not named has finished, and one named twice forks."""
        if parents != list(range(len(self._mask))):
            index = self._tensor(parents)
            self._mask = self._mask[index]
            self._cache.reorder_cache(index)
        self._mask = torch.nn.functional.pad(self._mask, (0, 1), value=1)

    def _tensor(self, values: list[Any]) -> Tensor:
        return torch.tensor(values, device=self._model.device)
