"""An attention function for `transformers`, over tokens of many prompts in one unpadded row."""

from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from feasible_mass.decode.tree_cache import Query, TreeCache

NAME = "feasible_mass_tree"


class _Segment(NamedTuple):
    cache: TreeCache
    slots: Tensor  # where its tokens go
    mask: Tensor  # `(tokens, slots in use)`, added to the scores


class Layout:
    """Which cache each token of a forward pass belongs to, and what it sees there."""

    def __init__(self, queries: list[Query], dtype: torch.dtype, device: torch.device) -> None:
        self._segments, self._layer = [], -1
        for cache, group in groupby(queries, lambda query: query.cache):
            visible = [query.slots for query in group]
            mask = np.full((len(visible), max(each.max() for each in visible) + 1), -np.inf, "f")
            for row, slots in zip(mask, visible, strict=True):
                row[slots] = 0
            own = torch.tensor([each[-1] for each in visible], device=device)
            self._segments.append(_Segment(cache, own, torch.from_numpy(mask).to(device, dtype)))
        self._sizes = [len(segment.slots) for segment in self._segments]

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        """Takes `(1, heads, tokens, dim)` and gives `(1, tokens, heads, dim)`, once a layer."""
        self._layer += 1
        # The heads that share a key head form a group: `(key heads, group, tokens, dim)`.
        grouped = (each[0].unflatten(0, (key.shape[1], -1)) for each in (query, key, value))
        parts = (each.split(self._sizes, dim=2) for each in grouped)
        outputs = []
        for (cache, slots, mask), queries, *new in zip(self._segments, *parts, strict=True):
            keys, values = (
                stored[:, :, : mask.shape[1]].expand(-1, queries.shape[1], -1, -1)
                for stored in cache.write(self._layer, slots, *new)
            )
            outputs.append(scaled_dot_product_attention(queries, keys, values, mask, scale=scale))
        return torch.cat(outputs, dim=2).flatten(0, 1).transpose(0, 1).unsqueeze(0).contiguous()


def _attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    tree_layout: Layout,
    scaling: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    return tree_layout.attend(query, key, value, scaling), None


AttentionInterface.register(NAME, _attention)
