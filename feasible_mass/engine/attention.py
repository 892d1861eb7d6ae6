"""The packed engine's attention, over the tokens of many prompts in one unpadded row.

It is registered with `transformers`, so the model's own `forward` runs. A layout says which cache
each token of a pass belongs to, and which slots it sees there. On CPU a call is cheap and a copy
is not, so each block of tokens attends to its cache in place. On a GPU a launch costs more than
its arithmetic, so caches with about as many new tokens gather their pages into one padded batch.
A cache is gathered once in a pass, so that takes memory in proportion to its length.

The paged layout has not run on a GPU. Tests run it on CPU, and hold that neither the attention
calls nor the waits for the device grow with the batch.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from itertools import groupby
from threading import Semaphore
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from feasible_mass.engine.kv_cache import Indices, KVStore, Query, TreeCache
from feasible_mass.engine.products import Floats, array_of

NAME = "feasible_mass_tree"
PAGED_BLOCK = 32  # caches with up to so many new tokens are one batch, up to 4 times more the next
MOST_GATHERED = 2**16  # pages in a pass. Otherwise one long prompt would widen every block
_ALIGNMENT = 16  # torch's fused kernels copy a mask whose width is not a multiple of this
_IN_PLACE_BLOCK = 96
_MOST_LOOPED = 1000  # pairs of a token and a slot. Beyond that, torch's attention is faster
_WORTH_A_THREAD = 20_000  # pairs


class InPlaceLayout:
    """One attention call for each block, on its cache's own arrays."""

    def __init__(
        self, queries: list[Query], earlier: "InPlaceLayout | None", is_int8: bool = False
    ) -> None:
        """The `earlier` pass may still be running. This one then follows it layer by layer.

        The last bits of torch's attention depend on how the pass is laid out, and rounding to int8
        would magnify them. So with `is_int8`, even a large block gets our own loop.
        """
        self._layer, self._written = -1, Semaphore(0)
        self._earlier, self._has_ended = earlier, False
        self._blocks: list[_Block] = []
        for _, group in groupby(queries, _in_place_block):
            start = self._blocks[-1].tokens.stop if self._blocks else 0
            self._blocks.append(_Block(list(group), start, is_int8))

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        """Take `(1, heads, tokens, dim)` and return `(1, tokens, heads, dim)`, once a layer."""
        query_, key_, value_ = (array_of(each[0].transpose(0, 1)) for each in (query, key, value))
        scale = scale or query.shape[-1] ** -0.5
        return torch.from_numpy(self.attend_rows(query_, key_, value_, scale))[None]

    def attend_rows(self, query: Floats, key: Floats, value: Floats, scale: float) -> Floats:
        """The same, on `(tokens, heads, dim)` arrays."""
        self._layer += 1
        if self._earlier and not self._earlier._has_ended:
            self._earlier._written.acquire()
        blocks, layer = self._blocks, self._layer
        stored = [b.cache.write(layer, b.slots, key[b.tokens], value[b.tokens]) for b in blocks]
        self._written.release()
        pairs = zip(blocks, stored, strict=True)
        outputs = [b.attend(query[b.tokens], keys, values, scale) for b, (keys, values) in pairs]
        return np.concatenate(outputs) if outputs[1:] else outputs[0]

    def end(self) -> None:
        """Free the masks, and release the next pass, which a failure would leave waiting."""
        self._has_ended = True
        self._written.release()
        self._blocks.clear()


class _Block:
    """Some tokens of one cache."""

    def __init__(self, queries: list[Query], start: int, is_int8: bool) -> None:
        from feasible_mass.engine.cpu_kernels import attend

        self.cache, self.tokens = queries[0].cache, slice(start, start + len(queries))
        self.slots = np.array([query.slots[-1] for query in queries])
        self._queries, self._loop, self._mask = queries, attend, torch.empty(0)
        self._ends = np.cumsum([0, *(len(query.slots) for query in queries)])
        self._is_looped = is_int8 or self._ends[-1] <= _MOST_LOOPED

    def attend(self, query: Floats, keys: Floats, values: Floats, scale: float) -> Floats:
        return (self._looped if self._is_looped else self._by_torch)(query, keys, values, scale)

    @cached_property
    def _seen(self) -> Indices:
        return np.concatenate([query.slots for query in self._queries])

    def _looped(self, query: Floats, keys: Floats, values: Floats, scale: float) -> Floats:
        def some(start: int, stop: int) -> Floats:
            ends = self._ends[start : stop + 1]
            return self._loop(query[start:stop], keys, values, self._seen, ends, scale)

        if (threads := min(int(self._ends[-1]) // _WORTH_A_THREAD, torch.get_num_threads())) > 1:
            cuts = [len(query) * each // threads for each in range(threads + 1)]
            # Python allows no new pool once the main thread has ended.
            with suppress(RuntimeError), ThreadPoolExecutor(threads) as pool:
                return np.concatenate(list(pool.map(some, cuts, cuts[1:])))
        return some(0, len(query))

    def _by_torch(self, query: Floats, keys: Floats, values: Floats, scale: float) -> Floats:
        # The heads that share a key head become rows of one query, so the cache is read once.
        group = query.shape[1] // len(keys)
        if len(self._mask) != group * len(query):
            self._mask = _mask(torch.from_numpy(_visible_slots(self._queries)), group, torch.float)
        rows = torch.from_numpy(query).unflatten(1, (-1, group)).transpose(0, 1).flatten(1, 2)
        key, value = (torch.from_numpy(x[None, :, : self._mask.shape[1]]) for x in (keys, values))
        output = scaled_dot_product_attention(rows[None], key, value, self._mask, scale=scale)
        return array_of(output[0].unflatten(1, (-1, group)).transpose(0, 1).flatten(1, 2))


def _in_place_block(query: Query) -> tuple[TreeCache, int]:
    """Blocks spare a prompt's early tokens from scoring the late ones, which they cannot see."""
    return query.cache, min(len(query.slots), len(query.cache.token_ids)) // _IN_PLACE_BLOCK


class PagedLayout:
    """One attention call for each batch of caches, on pages gathered from the store's pool."""

    def __init__(self, queries: list[Query], store: KVStore, device: torch.device) -> None:
        self._layer, self._store = -1, store
        by_size: dict[int, list[list[int]]] = {}
        for block in _by_cache(queries):
            by_size.setdefault(_size_class(len(block)), []).append(block)
        self._batches = [_PagedBatch(queries, own, device) for own in by_size.values()]
        order = [at for own in by_size.values() for block in own for at in block]
        own_pages = np.array([query.cache.pages[query.slots[-1]] for query in queries])
        self._own_pages, self._back = (
            torch.from_numpy(each).to(device) for each in (own_pages, np.argsort(order))
        )

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        self._layer += 1
        query, key, value = (each[0].transpose(0, 1) for each in (query, key, value))
        keys, values = self._store.write_pages(self._layer, self._own_pages, key, value)
        outputs = [batch.attend(query, keys, values, scale) for batch in self._batches]
        return torch.cat(outputs)[self._back][None]

    def end(self) -> None:
        self._batches.clear()


class _PagedBatch:
    def __init__(self, queries: list[Query], blocks: list[list[int]], device: torch.device) -> None:
        """Each block has the indices of one cache's queries."""
        seen = [_visible_slots([queries[at] for at in block]) for block in blocks]
        height, width = (max(each.shape[axis] for each in seen) for axis in (0, 1))
        visible = np.zeros((len(blocks), height, width + -width % _ALIGNMENT), bool)
        table = np.zeros((len(blocks), visible.shape[2]), np.int64)
        tokens = np.zeros((len(blocks), height), np.int64)
        for at, (block, own) in enumerate(zip(blocks, seen, strict=True)):
            visible[at, : len(block), : own.shape[1]] = own
            table[at, : own.shape[1]] = queries[block[0]].cache.pages[: own.shape[1]]
            tokens[at, : len(block)] = block
        is_real = visible.any(-1)
        visible[~is_real, 0] = True  # a row that sees nothing would be NaN
        self._visible, self._table, self._tokens, self._real = (
            torch.from_numpy(each).to(device)
            for each in (visible, table, tokens, np.flatnonzero(is_real))
        )
        self._masks: dict[int, Tensor] = {}

    def attend(self, query: Tensor, keys: Tensor, values: Tensor, scale: float | None) -> Tensor:
        """Take the pass's queries and the pool, each `(tokens, heads, dim)`."""
        # The heads that share a key head become rows of one query, so the pages are read once.
        group = query.shape[1] // keys.shape[1]
        keys, values = (each[self._table].transpose(1, 2) for each in (keys, values))
        rows = query[self._tokens].unflatten(2, (-1, group)).transpose(1, 2).flatten(2, 3)
        if group not in self._masks:
            self._masks[group] = _mask(self._visible[:, None], group, query.dtype)
        output = scaled_dot_product_attention(rows, keys, values, self._masks[group], scale=scale)
        output = output.unflatten(2, (-1, group)).transpose(1, 2).flatten(2, 3).flatten(0, 1)
        return output[self._real]


def _by_cache(queries: list[Query]) -> Iterator[list[int]]:
    return (list(own) for _, own in groupby(range(len(queries)), lambda at: queries[at].cache))


def _size_class(tokens: int) -> int:
    return (((tokens - 1) // PAGED_BLOCK).bit_length() + 1) // 2


def paged_passes(queries: list[Query], most_tokens: int) -> list[list[int]]:
    """Split the queries' indices into passes, with a bound on tokens and on gathered pages."""
    parts: list[list[int]] = [[]]
    blocks = width = 0
    for whole in _by_cache(queries):
        for block in (whole[at : at + most_tokens] for at in range(0, len(whole), most_tokens)):
            own = max(int(queries[at].slots.max()) for at in block) + 1
            is_full = (blocks + 1) * max(width, own) > MOST_GATHERED
            if parts[-1] and (is_full or len(parts[-1]) + len(block) > most_tokens):
                parts.append([])
                blocks = width = 0
            parts[-1] += block
            blocks, width = blocks + 1, max(width, own)
    return parts


def _visible_slots(queries: list[Query]) -> NDArray[np.bool_]:
    """Return which slots each query sees, `(queries, slots in use)`."""
    visible = np.zeros((len(queries), max(q.slots.max() for q in queries) + 1), dtype=bool)
    for row, query in zip(visible, queries, strict=True):
        row[query.slots] = True
    return visible


def _mask(visible: Tensor, group: int, dtype: torch.dtype) -> Tensor:
    """Return the additive mask, with each token's row repeated for the `group` heads."""
    return torch.where(visible, 0.0, -torch.inf).to(dtype).repeat_interleave(group, dim=-2)


Layout = InPlaceLayout | PagedLayout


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
