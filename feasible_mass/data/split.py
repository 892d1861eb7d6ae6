"""Holds out a test set in whole groups, so that nothing leaks between the two sides."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from copy import copy
from itertools import compress
from math import ceil, sqrt

from feasible_mass.core.errors import InputError, printable, some_of
from feasible_mass.core.records import Example, Kind
from feasible_mass.data.checks import user_texts

SPLIT_KINDS = ("conversation", "tool")

Stratum = tuple[Kind, str]  # the kind of reference, and the tools that it calls

_COURTESIES = re.compile(
    r"\b(please|pls|plz|kindly|thanks|thank you|thx|hi|hey|hello|ok|okay"
    r"|(can|could|would|will) you|for me)\b"
)
_MOST_ALIKE = 5  # more requests than this that differ in one place are a template
_WORDS = range(5, 65)  # lengths at which one different word still makes a near duplicate

_LABELS = {"no_call": "no call", "after_result": "reply to a result"}
_MOST_ROWS = 40
_Z = 1.96
_ENOUGH_CALLS = ceil((_Z * 0.5 / 0.1) ** 2)  # for a 95% interval of ±10 points at any accuracy


class Split:
    """Collects examples into groups, and draws the groups to hold out.

    A conversation is identified by its first user message, which also ties together the lines of a
    log. When splitting by tool, conversations that call the same tool form one group, so no tool is
    called on both sides.
    """

    def __init__(self, by: str, joins_near_duplicates: bool = False) -> None:
        from scipy.cluster.hierarchy import DisjointSet  # too slow to load for every command

        self._by = by
        self._near_duplicates = _NearDuplicates() if joins_near_duplicates else None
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

    def among(self, is_kept: list[bool]) -> "Split":
        """Return the split of some of the examples, with the same groups."""
        some = copy(self)
        some._conversations = list(compress(self._conversations, is_kept))
        some.strata = list(compress(self.strata, is_kept))
        return some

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
        """Like `held_out`, but give each tool and kind of reference its own `share`.

        Tools that are too rare for a share are pooled. A tool with several examples keeps at least
        one for training.
        """
        groups, order = self._groups(seed)
        sizes = Counter(self.strata)
        pooled = {s: s if share * n >= 1 else (s[0], "") for s, n in sizes.items()}
        totals = Counter(pooled[stratum] for stratum in self.strata)
        members: dict[Hashable, list[Stratum]] = defaultdict(list)
        for group, stratum in zip(groups, self.strata, strict=True):
            members[group].append(stratum)
        left, taken, chosen = sizes.copy(), Counter[Stratum](), set[Hashable]()
        # The later rounds make up for rounding, by at most one example per stratum.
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


class _NearDuplicates:
    """Finds requests that differ only in case, punctuation, courtesies or one word.

    One different word counts only if it is not a number and both references make the same calls.
    Otherwise all requests from one template would chain into a single group.
    """

    def __init__(self) -> None:
        self._seen: dict[int, tuple[Hashable, ...]] = {}

    def add(self, name: Hashable, request: str, example: Example) -> list[Hashable]:
        """Return the names of earlier requests like this one. `request` is in lower case."""
        words = tuple(re.findall(r"\w+", _COURTESIES.sub(" ", request)) or [request])
        found = list(self._seen.setdefault(hash(words), (name,)))
        is_first_turn = all(message["role"] in ("system", "user") for message in example.messages)
        if is_first_turn and len(words) in _WORDS:
            calls = repr([(call.name, sorted(call.arguments.items())) for call in example.calls])
            shorter = (words[:at] + words[at + 1 :] for at, w in enumerate(words) if w.isalpha())
            for key in (hash((calls, each)) for each in (words, *shorter)):
                if name not in (alike := self._seen.get(key, ())) and len(alike) < _MOST_ALIKE:
                    self._seen[key] = (*alike, name)
                    found += alike
        return [other for other in found if other != name]


def count_lines(strata: list[Stratum], sides: Sequence[str], shown: Sequence[str]) -> list[str]:
    """Return a table of how many examples of each tool and kind are in each split of `shown`."""
    counts = Counter(zip(strata, sides, strict=True))
    ordered = sorted(set(strata), key=lambda stratum: (stratum[0] != "call", stratum))
    largest = {stratum for stratum, _ in Counter(strata).most_common(_MOST_ROWS)}
    rows = {_label(s): [s] for s in ordered if s in largest}
    if rest := [stratum for stratum in ordered if stratum not in largest]:
        rows[f"({len(rest)} rarer ones)"] = rest
    lines = ["".join(f"{side.capitalize():>7}" for side in shown)]
    for label, own in rows.items():
        totals = (sum(counts[stratum, side] for stratum in own) for side in shown)
        lines.append(f"{''.join(f'{total:7}' for total in totals)}  {label}")
    return lines


def warnings(strata: list[Stratum], held_out: list[bool], by_tool: bool) -> list[str]:
    """Return warnings if the test set is too small for a ±10-point interval, or lacks a tool."""
    tested = [stratum for stratum, held in zip(strata, held_out, strict=True) if held]
    has_calls = any(kind == "call" for kind, _ in strata)
    n, found = sum(kind == "call" or not has_calls for kind, _ in tested), []
    if n < _ENOUGH_CALLS:
        margin = min(100, 100 * _Z * 0.5 / sqrt(n)) if n else 100
        found.append(
            f"The test set is too small to tell ten points apart: with {n} "
            f"{'calls' if has_calls else 'examples'}, an accuracy is known to about ±{margin:.0f} "
            f"points. It takes {_ENOUGH_CALLS} or more. Add examples, or raise --test_size."
        )
    if not by_tool and (untested := sorted(set(strata) - set(tested))):
        found.append(f"The test set has no example of {some_of(list(map(_label, untested)))}.")
    return found


def _label(stratum: Stratum) -> str:
    kind, tools = stratum
    return printable(tools) if kind == "call" else f"({_LABELS[kind]})"
