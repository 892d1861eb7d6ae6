"""An attention function for `transformers`, over tokens of many prompts in one unpadded row."""

from abc import ABC, abstractmethod
from itertools import groupby
from threading import Semaphore
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from feasible_mass.engine.tree_cache import Query, TreeCache

NAME = "feasible_mass_tree"
_BLOCK = 96
_MORE_THAN_ANY_DEPTH = 10_000


def _block_of(query: Query) -> tuple[TreeCache, int]:
    """Return the query's attention block. Blocks spare early tokens from scoring late ones."""
    return query.cache, min(len(query.slots), len(query.cache.token_ids)) // _BLOCK


class Layout(ABC):
    """Which cache each token of a forward pass belongs to, and what it sees there."""

    def __init__(self, queries: list[Query], device: torch.device) -> None:
        self.token_ids = torch.tensor([[query.token for query in queries]], device=device)
        self.positions = torch.tensor([[len(query.slots) - 1 for query in queries]], device=device)
        self._layer = -1

    @abstractmethod
    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        """Take `(1, heads, tokens, dim)` and return `(1, tokens, heads, dim)`, once a layer."""

    @abstractmethod
    def end(self) -> None:
        """Free what the pass held."""


def visible_slots(queries: list[Query]) -> NDArray[np.bool_]:
    """Return `(queries, slots in use)`."""
    visible = np.zeros((len(queries), max(q.slots.max() for q in queries) + 1), dtype=bool)
    for row, query in zip(visible, queries, strict=True):
        row[query.slots] = True
    return visible


class InPlaceLayout(Layout):
    """One attention call for each block, on its cache's own tensors. On CPU a call is cheap, and
    a copy of the keys and values is not."""

    def __init__(self, queries: list[Query], device: torch.device, earlier: Layout | None) -> None:
        """`earlier` may still be running. This pass then follows it through the layers."""
        super().__init__(queries, device)
        self._written = Semaphore(0)
        self._earlier_written = earlier._written if isinstance(earlier, InPlaceLayout) else None
        self._caches: list[TreeCache] = []
        self._visible: list[Tensor] = []  # for each block: `(its tokens, its slots in use)`
        for (cache, _), group in groupby(queries, _block_of):
            self._caches.append(cache)
            self._visible.append(torch.from_numpy(visible_slots(list(group))).to(device))
        self._sizes = [len(visible) for visible in self._visible]
        own_slots = torch.tensor([query.slots[-1] for query in queries], device=device)
        self._slots = own_slots.split(self._sizes)
        self._masks: dict[int, list[Tensor]] = {}

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        self._layer += 1
        if self._earlier_written:
            self._earlier_written.acquire()
        # The heads that share a key head become rows of one query, so the cache is read once.
        group = query.shape[1] // key.shape[1]
        query = query.unflatten(1, (-1, group)).transpose(2, 3).flatten(2, 3)
        new = self._slots, key.split(self._sizes, dim=2), value.split(self._sizes, dim=2)
        stored = [c.write(self._layer, *each) for c, *each in zip(self._caches, *new, strict=True)]
        self._written.release()
        outputs = []
        for queries, (keys, values), mask in zip(
            query.split([group * size for size in self._sizes], dim=2),
            stored,
            self._masks_for(group, query.dtype),
            strict=True,
        ):
            keys, values = keys.narrow(2, 0, mask.shape[1]), values.narrow(2, 0, mask.shape[1])
            outputs.append(scaled_dot_product_attention(queries, keys, values, mask, scale=scale))
        output = torch.cat(outputs, dim=2).unflatten(2, (-1, group))
        return output.transpose(1, 2).flatten(2, 3).contiguous()

    def end(self) -> None:
        """Release the pass that follows, so that a failure cannot leave it waiting."""
        self._written.release(_MORE_THAN_ANY_DEPTH)
        self._masks.clear()

    def _masks_for(self, group: int, dtype: torch.dtype) -> list[Tensor]:
        if group not in self._masks:
            self._masks[group] = [
                torch.where(visible, 0.0, -torch.inf).to(dtype).repeat_interleave(group, dim=0)
                for visible in self._visible
            ]
        return self._masks[group]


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
