"""A batch of prompts inside a model: its KV cache, and the rows that still need computing."""

import copy
from typing import Any, Self

import torch
from torch import Tensor
from transformers import PreTrainedModel
from transformers.cache_utils import DynamicLayer


class Batch:
    """Prefills the prompts once. `logits` is `(rows, vocab)`: each row's next token."""

    def __init__(self, model: PreTrainedModel, prompts: list[list[int]]) -> None:
        width = max(map(len, prompts))
        self._model = model
        self._cache: Any = None
        self._mask = self._tensor([[0] * (width - len(p)) + [1] * len(p) for p in prompts])
        self._forward(self._tensor([[0] * (width - len(p)) + p for p in prompts]), keep=1)

    def feed(self, token_ids: list[list[int]]) -> Tensor:
        """Append `(rows, steps)` tokens. Returns the logits after each, `(rows, steps, vocab)`."""
        tokens = self._tensor(token_ids)
        self._mask = torch.cat([self._mask, torch.ones_like(tokens)], dim=1)
        return self._forward(tokens, keep=tokens.shape[1])

    def select(self, rows: list[int]) -> None:
        """Row i becomes what row `rows[i]` was. A row may be dropped, or named twice to fork it."""
        if rows != list(range(len(self._mask))):
            index = self._tensor(rows)
            self._mask = self._mask[index]
            self._cache.reorder_cache(index)

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._cache = copy.deepcopy(self._cache)
        return twin

    def reserve(self, rows: int, steps: int) -> None:
        """Make room in the plain attention layers, so that a step no longer copies them."""
        layers = self._cache.layers
        for index, layer in enumerate(layers):
            if type(layer) is DynamicLayer and layer.get_seq_length():
                layers[index] = _InPlaceLayer(layer, rows, steps)

    def _forward(self, tokens: Tensor, keep: int) -> Tensor:
        positions = (self._mask.cumsum(-1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
        output = self._model(
            input_ids=tokens,
            attention_mask=self._mask,
            position_ids=positions,
            cache=self._cache,
            use_cache=True,
            logits_to_keep=keep,
        )
        self._cache, self.logits = output.cache, output.logits[:, -1]
        return output.logits

    def _tensor(self, values: list[Any]) -> Tensor:
        return torch.tensor(values, device=self._model.device)


class _InPlaceLayer(DynamicLayer):
    """Keys and values as views of buffers `(rows, heads, tokens, dim)` that never grow."""

    def __init__(self, filled: DynamicLayer, rows: int, steps: int) -> None:
        super().__init__()
        self.lazy_initialization(filled.keys, filled.values)
        self._length = 0
        self._buffers = [
            states.new_empty(rows, states.shape[1], states.shape[2] + steps, states.shape[3])
            for states in (filled.keys, filled.values)
        ]
        self.update(filled.keys, filled.values)

    def update(self, keys: Tensor, values: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
        start, self._length = self._length, self._length + keys.shape[2]
        for buffer, states in zip(self._buffers, (keys, values), strict=True):
            buffer[: len(states), :, start : self._length] = states
        return self._show(len(keys))

    def reorder_cache(self, beam_idx: Tensor) -> None:
        moved = (beam_idx != torch.arange(len(beam_idx), device=beam_idx.device)).nonzero()[:, 0]
        for buffer in self._buffers:
            buffer[moved, :, : self._length] = buffer[beam_idx[moved], :, : self._length]
        self._show(len(beam_idx))

    def _show(self, rows: int) -> tuple[Tensor, ...]:
        self.keys, self.values = (buffer[:rows, :, : self._length] for buffer in self._buffers)
        return self.keys, self.values
