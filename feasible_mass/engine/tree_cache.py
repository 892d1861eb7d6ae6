"""One prompt's KV cache. Its paths branch inside it, so a fork copies nothing."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from feasible_mass.engine.interface import Continuation, Prompt
from feasible_mass.formats.token_text import shared_length


class Query(NamedTuple):
    """A token to compute. It attends to `slots`, of which the last is its own."""

    cache: "TreeCache"
    token: int
    slots: NDArray[np.int64]


class TreeCache:
    """The prompt fills the first slots in order. Later tokens take any slot that is free."""

    def __init__(self, prompt: Prompt, prefix_source: "TreeCache | None") -> None:
        """The tokens that the prompt shares with `prefix_source` are copied from there."""
        self.token_ids: Sequence[int] = prompt.token_ids
        self.capacity, self.prefix_source = prompt.most_tokens, prefix_source
        self._root = len(prompt.token_ids) - 1  # every path starts from the prompt's last token
        shared = prefix_source.lends(prompt) if prefix_source else 0
        self.shared = self._prefilled = min(shared, self._root)
        self.is_partial = False  # the prompt is being read in pieces
        self._children: dict[tuple[int, int], int] = {}  # (slot, next token): that token's slot
        self._layers: list[list[Tensor]] = []

    def lends(self, prompt: Prompt) -> int:
        """Return how many of the prompt's first tokens can be copied from here."""
        shared = shared_length(prompt.token_ids, self.token_ids)
        return min(shared, self._prefilled) if self.is_partial else shared

    def prefill(self, most: int | None = None) -> list[Query]:
        """Return the next of the prompt's tokens before its last: all that remain, or `most`."""
        start = self._prefilled
        self._prefilled = end = self._root if most is None else min(self._root, start + most)
        self.is_partial = most is not None
        slots = np.arange(end)
        return [Query(self, self.token_ids[at], slots[: at + 1]) for at in range(start, end)]

    def place(self, paths: Sequence[Continuation]) -> list[list[Query]]:
        """Return queries for each path's last and speculated tokens, and before those for its
        tokens that the cache no longer holds. Other slots are freed."""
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
            slots, tokens = np.append(np.arange(self._root), own), [self.token_ids[-1], *chain]
            steps = range(first, len(tokens))
            placed.append([Query(self, tokens[t], slots[: self._root + t + 1]) for t in steps])
        return placed

    def write(self, layer: int, slots: Tensor, keys: Tensor, values: Tensor) -> list[Tensor]:
        """Store `(1, heads, tokens, dim)` states, and return all of the layer's."""
        if layer == len(self._layers):
            self._add_layer(keys, values)
        stored = self._layers[layer]
        stored[0].index_copy_(2, slots, keys)
        stored[1].index_copy_(2, slots, values)
        return stored

    def release_prefix_source(self) -> None:
        self.prefix_source = None

    def _add_layer(self, *states: Tensor) -> None:
        # Slots are taken lowest first, so no query reaches past one that was never written.
        stored = [each.new_empty(*each.shape[:2], self.capacity, each.shape[3]) for each in states]
        if self.prefix_source:
            source = self.prefix_source._layers[len(self._layers)]
            for own, given in zip(stored, source, strict=True):
                own[:, :, : self.shared] = given[:, :, : self.shared]
        self._layers.append(stored)
