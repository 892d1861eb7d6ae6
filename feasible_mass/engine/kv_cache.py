"""The packed engine's KV cache: one store, with a tree of tokens for each prompt.

A prompt is prefilled once for all of its paths. They branch inside its `TreeCache`, so a fork
copies nothing. A new prompt takes its longest prefix from any cache in the store, be that prompt
running or finished. A finished one also gives its output, with which a conversation's next prompt
goes on. On CPU each cache has arrays of its own, and the prefix is copied into them.
On a GPU all caches lie in one pool of one-token pages, and share the prefix's pages.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from feasible_mass.engine.job import Continuation, Prompt
from feasible_mass.engine.products import Floats

KEPT_PROMPTS = 16  # the most finished prompts that are kept for their prefixes
_WORTH_KEEPING = 64  # a prompt is dropped if a newer one has all but this many of its tokens
_LEAST_SPARE = 32  # slots

Indices = NDArray[np.int64]


class Query(NamedTuple):
    """A token to compute. It attends to `slots`, of which the last is its own."""

    cache: "TreeCache"
    token: int
    slots: Indices


class TreeCache:
    """One prompt's cache. The prompt fills the first slots, and later tokens take any free one."""

    def __init__(self, prompt: Prompt) -> None:
        self.token_ids, self.capacity = np.asarray(prompt.token_ids), prompt.most_tokens
        self.filled = 0  # prompt tokens that are in the cache, or will be after this step
        self._slots_used = 0
        self.pages: Indices = np.zeros(0, np.int64)  # on a GPU, the page of each slot
        self.is_finished = self.is_superseded = False
        self._root = len(prompt.token_ids) - 1  # every path starts from the prompt's last token
        self._children: dict[tuple[int, int], int] = {}  # (slot, next token): that token's slot
        self._layers: list[list[Floats]] = []  # on CPU, each layer's keys and values
        self.prefix: tuple[TreeCache, Indices] | None = None  # slots that `write` has yet to copy

    def shared_with(self, other: "TreeCache") -> Indices:
        """Return the slots in which this cache holds the other prompt's first tokens."""
        length = min(self.filled, len(other.token_ids))
        differing = np.flatnonzero(self.token_ids[:length] != other.token_ids[:length])
        length, output = int(differing[0]) if len(differing) else length, [self._root]
        if self.is_finished and length > self._root:  # until then, an output's slots are reused
            for token in other.token_ids[length : self.capacity].tolist():
                if (slot := self._children.get((output[-1], token))) is None:
                    break
                output.append(slot)
        return np.array([*range(length), *output[1:]]) if output[1:] else np.arange(length)

    def prefill(self, most: int | None = None) -> list[Query]:
        """Return queries for the missing tokens before the prompt's last: all, or `most`."""
        start, end = self.filled, self._root
        if most:
            end = min(end, start + most)
        self.filled, slots = max(start, end), np.arange(end)
        self._slots_used = max(self._slots_used, self.filled)
        tokens = enumerate(self.token_ids[start:end].tolist(), start)
        return [Query(self, token, slots[: at + 1]) for at, token in tokens]

    def place(self, paths: Sequence[Continuation]) -> list[list[Query]]:
        """Return each path's queries: its tokens that are not cached, its last token, and its
        speculated ones. Slots that lie on none of the paths are freed."""
        self.filled = len(self.token_ids)
        chains = [[*path.token_ids, *path.speculated] for path in paths]
        kept = {}
        for chain in chains:
            slot = self._root
            for token in chain:
                if (edge := (slot, token)) not in self._children:
                    break
                slot = kept[edge] = self._children[edge]
        self._children, taken = kept, set(kept.values())
        free = (slot for slot in range(self._root + 1, self.capacity) if slot not in taken)

        placed = []
        for path, chain in zip(paths, chains, strict=True):
            own, first = [self._root], len(path.token_ids)
            for token in chain:
                if (edge := (own[-1], token)) not in kept:
                    kept[edge], first = next(free), min(first, len(own))
                own.append(kept[edge])
            self._slots_used = max(self._slots_used, max(own) + 1)
            slots, tokens = np.append(np.arange(self._root), own), [int(self.token_ids[-1]), *chain]
            steps = range(first, len(tokens))
            placed.append([Query(self, tokens[t], slots[: self._root + t + 1]) for t in steps])
        return placed

    def write(self, layer: int, slots: Indices, keys: Floats, values: Floats) -> list[Floats]:
        """On CPU, store `(tokens, heads, dim)` keys and values. Return all of the layer's, as
        `(heads, slots, dim)`."""
        if layer == len(self._layers):
            self._add_layer(keys, values)
        stored = self._layers[layer]
        if (more := self._slots_used - stored[0].shape[1]) > 0:
            stored[:] = [np.pad(x, ((0, 0), (0, max(more, self._spare)), (0, 0))) for x in stored]
        stored[0][:, slots], stored[1][:, slots] = keys.swapaxes(0, 1), values.swapaxes(0, 1)
        return stored

    @property
    def _spare(self) -> int:
        """Most outputs end far below their limit, so the arrays grow as they are needed."""
        return min(max(_LEAST_SPARE, self._slots_used - self._root), self.capacity - self._root)

    def _add_layer(self, *states: Floats) -> None:
        # Slots are taken lowest first, so no query reaches past one that was never written.
        size = min(self.capacity, max(self._slots_used, len(self.token_ids)) + self._spare)
        stored = [np.empty((each.shape[1], size, each.shape[2]), each.dtype) for each in states]
        # The copy is made layer by layer, because the source may be computed in this very pass.
        if self.prefix:
            source, slots = self.prefix
            in_order = min(len(slots), len(source.token_ids))  # a slice is faster to copy
            for own, given in zip(stored, source._layers[len(self._layers)], strict=True):
                own[:, :in_order] = given[:, :in_order]
                if len(slots) > in_order:
                    own[:, in_order : len(slots)] = given[:, slots[in_order:]]
        self._layers.append(stored)


class KVStore:
    """The caches of the running prompts, and of finished ones up to `kept_tokens`."""

    def __init__(self, kept_tokens: int, is_paged: bool) -> None:
        self.caches: dict[Prompt, TreeCache] = {}  # the oldest first
        self.is_paged, self._kept_tokens = is_paged, kept_tokens
        self._pool: list[list[Tensor]] = []  # on a GPU, each layer's keys and values
        self._pool_size = 0  # in pages

    def missing(self, prompt: Prompt) -> int:
        """Return how many of the prompt's tokens must still be computed."""
        cache = self._entry(prompt)
        return len(cache.token_ids) - (cache.filled or len(self._longest_prefix(cache)[1]))

    def open(self, prompt: Prompt) -> TreeCache:
        """Return the prompt's cache. A new one starts from the longest prefix in the store."""
        cache = self._entry(prompt)
        if not cache.filled:
            source, shared = self._longest_prefix(cache)
            if len(shared) and len(source.token_ids) - len(shared) < _WORTH_KEEPING:
                source.is_superseded = True
            shared = shared[: len(cache.token_ids) - 1]  # the last token gives the logits
            cache.filled = len(shared)
            if self.is_paged:
                own = self._free_pages(cache.capacity - cache.filled)
                cache.pages = np.concatenate([source.pages[shared], own])
            elif cache.filled:
                cache.prefix = source, shared
        return cache

    def finish(self, prompt: Prompt) -> None:
        if cache := self.caches.get(prompt):
            cache.is_finished = True
            self.trim()

    def trim(self) -> None:
        """Between passes, drop the finished caches that are superseded, or that newer ones leave
        no room for. The newest stays, since the next prompt is likeliest to share its prefix."""
        kept: list[int] = []
        for age, (prompt, cache) in enumerate(reversed([*self.caches.items()])):
            cache.prefix = None
            if not cache.is_finished:
                continue
            fits = len(kept) < KEPT_PROMPTS and sum(kept) + cache.capacity <= self._kept_tokens
            if cache.filled and (age == 0 or (fits and not cache.is_superseded)):
                kept.append(cache.capacity)
            else:
                del self.caches[prompt]

    def write_pages(self, layer: int, pages: Tensor, *states: Tensor) -> list[Tensor]:
        """On a GPU, store `(tokens, heads, dim)` keys and values. Return all of the layer's."""
        if layer == len(self._pool):
            self._pool.append([each[:0] for each in states])
        stored = self._pool[layer]
        if more := self._pool_size - len(stored[0]):  # zeros, since a masked NaN would still spread
            stored[:] = (pad(each, (0, 0, 0, 0, 0, more)) for each in stored)
        return [pool.index_copy_(0, pages, new) for pool, new in zip(stored, states, strict=True)]

    def _entry(self, prompt: Prompt) -> TreeCache:
        # A finished cache is never written again, since other prompts may share its pages.
        if prompt not in self.caches or self.caches[prompt].is_finished:
            self.caches[prompt] = TreeCache(prompt)
        return self.caches[prompt]

    def _longest_prefix(self, cache: TreeCache) -> tuple[TreeCache, Indices]:
        """Return the newest cache that holds the longest prefix, and that prefix's slots."""
        shared = ((each, each.shared_with(cache)) for each in reversed(self.caches.values()))
        return max(shared, key=lambda pair: len(pair[1]))

    def _free_pages(self, count: int) -> Indices:
        is_free = np.ones(self._pool_size + count, bool)
        for cache in self.caches.values():
            is_free[cache.pages] = False
        free = np.flatnonzero(is_free)[:count]
        if (last := int(free[-1])) >= self._pool_size:
            self._pool_size = max(last + 1, self._pool_size * 5 // 4)
        return free
