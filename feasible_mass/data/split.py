"""Holds out a test set in whole groups, so that nothing stands on both sides."""

import random
from collections import Counter, defaultdict
from collections.abc import Hashable

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Example, Kind
from feasible_mass.data.checks import user_texts
from feasible_mass.data.near_duplicates import NearDuplicates

SPLIT_KINDS = ("conversation", "tool")

Stratum = tuple[Kind, str]  # and the tools that the reference calls


class Split:
    """A conversation is known by its first user message, which also ties a log's lines together.
    By tool, conversations that call the same tool are one group as well."""

    def __init__(self, by: str, joins_near_duplicates: bool = False) -> None:
        from scipy.cluster.hierarchy import DisjointSet  # too slow to load for every command

        self._by, self._near_duplicates = by, NearDuplicates() if joins_near_duplicates else None
        self._sets = DisjointSet()
        self._conversations: list[Hashable] = []
        self.strata: list[Stratum] = []

    def add(self, example: Example) -> None:
        opening = next(iter(user_texts(example)), example.source)
        self._conversations.append(conversation := hash(opening))
        self._sets.add(conversation)
        self.strata.append((example.kind, " + ".join(sorted({c.name for c in example.calls}))))
        if self._by == "tool":
            earlier = (c["function"] for m in example.messages for c in m.get("tool_calls", []))
            for name in (*(call["name"] for call in earlier), *(c.name for c in example.calls)):
                self._join(conversation, name)
        if self._near_duplicates:
            for twin in self._near_duplicates.add(conversation, opening, example):
                self._join(conversation, twin)

    def held_out(self, share: float, seed: int) -> list[bool]:
        """Return whether each example is held out: random whole groups, up to about `share`."""
        groups, order = self._groups(seed)
        sizes, chosen, missing = Counter(groups), set[Hashable](), share * len(groups)
        for group in order:
            if sizes[group] < 2 * missing and len(chosen) < len(order) - 1:
                chosen.add(group)
                missing -= sizes[group]
        chosen = chosen or {min(order, key=sizes.__getitem__)}
        return [group in chosen for group in groups]

    def stratified(self, share: float, seed: int) -> list[bool]:
        """As `held_out`, with each tool and kind as near to `share` as whole groups come. Tools
        too rare for a share of their own count as one. A tool with several examples keeps one."""
        groups, order = self._groups(seed)
        sizes = Counter(self.strata)
        pooled = {s: s if share * n >= 1 else (s[0], "") for s, n in sizes.items()}
        totals = Counter(pooled[stratum] for stratum in self.strata)
        members: dict[Hashable, list[Stratum]] = defaultdict(list)
        for group, stratum in zip(groups, self.strata, strict=True):
            members[group].append(stratum)
        left, taken, chosen = sizes.copy(), Counter[Stratum](), set[Hashable]()
        # The later rounds fill up what rounding has left, by one example a stratum at most.
        for slack in (0, 0.5, 1):
            for group in (each for each in order if each not in chosen):
                own = Counter(pooled[stratum] for stratum in members[group])
                room = sum(n * (share * totals[s] + slack - taken[s] - n) for s, n in own.items())
                is_wanted = taken.total() + own.total() / 2 < share * len(groups)
                counts = Counter(members[group]).items()
                empties = any(left[s] == n and sizes[s] > 1 for s, n in counts)
                if room >= -1e-9 and is_wanted and not empties:
                    chosen.add(group)
                    taken += own
                    left.subtract(members[group])
        if taken.total() < share * len(groups) / 2:  # the groups are too coarse for the strata
            return self.held_out(share, seed)
        return [group in chosen for group in groups]

    def _groups(self, seed: int) -> tuple[list[Hashable], list[Hashable]]:
        """Return each example's group, and the groups in a random order."""
        groups = [self._sets[conversation] for conversation in self._conversations]
        if len(order := list(dict.fromkeys(groups))) < 2:
            cause = "one conversation, or all open with the same words. Add others"
            if self._by == "tool":
                cause = "tied together by the tools that they call. Split by conversation"
            raise InputError(f"the examples cannot be split: they are {cause}.")
        random.Random(seed).shuffle(order)
        return groups, order

    def _join(self, member: Hashable, other: Hashable) -> None:
        self._sets.add(other)
        self._sets.merge(member, other)
