"""Attention in one call a layer, for a GPU, where each launch costs more than its arithmetic.

All the caches' keys and values lie in one pool of pages, of one token each. A pass gathers each
block's pages into a padded batch.
"""

from collections.abc import Iterator
from itertools import groupby, islice
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from feasible_mass.engine.tree_attention import Layout, visible_slots
from feasible_mass.engine.tree_cache import Query, TreeCache

BLOCK = 32  # tokens of one cache. Every block is padded to the longest
MOST_GATHERED = 2**18  # pages in a pass. One long prompt would else widen every block
_ALIGNMENT = 16  # the fused kernels copy a mask of any other width


class Pages:
    def __init__(self) -> None:
        self._of_cache: WeakKeyDictionary[TreeCache, NDArray[np.int64]] = WeakKeyDictionary()
        self._size = 0
        self._layers: list[list[Tensor]] = []

    def open(self, caches: list[TreeCache]) -> None:
        """Give each new cache a page for each slot. A prefix keeps its source's pages."""
        if not (new := [cache for cache in caches if cache not in self._of_cache]):
            return
        needed = [cache.capacity - cache.shared for cache in new]
        is_free = np.ones(self._size + sum(needed), bool)
        for pages in self._of_cache.values():
            is_free[pages] = False
        free = np.flatnonzero(is_free)[: sum(needed)]
        if (last := int(free[-1])) >= self._size:
            self._size = max(last + 1, self._size * 5 // 4)
        for cache, own in zip(new, np.split(free, np.cumsum(needed)[:-1]), strict=True):
            lent = self.of(cache.prefix_source)[: cache.shared] if cache.prefix_source else own[:0]
            self._of_cache[cache] = np.concatenate([lent, own])

    def of(self, cache: TreeCache) -> NDArray[np.int64]:
        return self._of_cache[cache]

    def write(self, layer: int, pages: Tensor, *states: Tensor) -> list[Tensor]:
        """Store `(tokens, heads, dim)` keys and values, and return all of the layer's."""
        if layer == len(self._layers):
            self._layers.append([each[:0] for each in states])
        stored = self._layers[layer]
        if more := self._size - len(stored[0]):  # zeros, since a masked NaN would still spread
            stored[:] = (pad(each, (0, 0, 0, 0, 0, more)) for each in stored)
        return [pool.index_copy_(0, pages, new) for pool, new in zip(stored, states, strict=True)]


def _blocks(queries: list[Query]) -> Iterator[list[Query]]:
    for _, own in groupby(queries, lambda query: query.cache):
        while block := list(islice(own, BLOCK)):
            yield block


def stretches(queries: list[Query], most_tokens: int) -> list[list[int]]:
    """Split the queries' indices into passes."""
    parts: list[list[int]] = [[]]
    start = blocks = width = 0
    for block in _blocks(queries):
        own = max(int(query.slots.max()) for query in block) + 1
        is_full = (blocks + 1) * max(width, own) > MOST_GATHERED
        if parts[-1] and (is_full or len(parts[-1]) + len(block) > most_tokens):
            parts.append([])
            blocks = width = 0
        parts[-1] += range(start, start := start + len(block))
        blocks, width = blocks + 1, max(width, own)
    return parts


class PagedLayout(Layout):
    def __init__(self, queries: list[Query], device: torch.device, pages: Pages) -> None:
        super().__init__(queries, device)
        blocks, self._pages = list(_blocks(queries)), pages
        seen = list(map(visible_slots, blocks))
        height, width = (max(each.shape[axis] for each in seen) for axis in (0, 1))
        visible = np.zeros((len(blocks), height, width + -width % _ALIGNMENT), bool)
        table = np.zeros((len(blocks), visible.shape[2]), np.int64)
        for at, (block, own) in enumerate(zip(blocks, seen, strict=True)):
            visible[at, : len(block), : own.shape[1]] = own
            table[at, : own.shape[1]] = pages.of(block[0].cache)[: own.shape[1]]
        is_real = visible.any(-1)
        visible[~is_real, 0] = True  # a row that sees nothing would be NaN
        tokens = np.cumsum(is_real).reshape(is_real.shape) - 1  # padding repeats the one before
        own_pages = np.array([pages.of(query.cache)[query.slots[-1]] for query in queries])
        self._visible, self._table, self._tokens, self._real, self._own_pages = (
            torch.from_numpy(each).to(device)
            for each in (visible, table, tokens, np.flatnonzero(is_real), own_pages)
        )
        self._masks: dict[int, Tensor] = {}

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        self._layer += 1
        query, key, value = (each[0].transpose(0, 1) for each in (query, key, value))
        stored = self._pages.write(self._layer, self._own_pages, key, value)
        keys, values = (each[self._table].transpose(1, 2) for each in stored)
        # The heads that share a key head become rows of one query, so the pages are read once.
        group = query.shape[1] // key.shape[1]
        rows = query[self._tokens].unflatten(2, (-1, group)).transpose(1, 2).flatten(2, 3)
        if group not in self._masks:
            mask = torch.where(self._visible[:, None], 0.0, -torch.inf).to(query.dtype)
            self._masks[group] = mask.repeat_interleave(group, dim=2)
        output = scaled_dot_product_attention(rows, keys, values, self._masks[group], scale=scale)
        output = output.unflatten(2, (-1, group)).transpose(1, 2).flatten(2, 3).flatten(0, 1)
        return output[self._real][None]

    def end(self) -> None:
        self._masks.clear()
