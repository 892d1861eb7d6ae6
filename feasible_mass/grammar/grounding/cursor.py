"""Follows a JSON output byte by byte, to find its grounded values and what each one cost.

The cursor assumes valid JSON, which the grammar has already enforced.
"""

import json
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from math import exp
from typing import NamedTuple

import numpy as np

from feasible_mass.core.records import Candidate, Example, GroundedValue, Trace
from feasible_mass.grammar.grounding.arguments import Place
from feasible_mass.grammar.grounding.names import typed
from feasible_mass.grammar.grounding.sources import Grounding, Texts

_QUOTE, _BACKSLASH, _COMMA = b'"\\,'
_OBJECT, _LIST = b"{["
_KEY_IS_DUE, _IN_A_LIST = 0, 1  # entries of `Cursor.keys` where there is no key


class Written(NamedTuple):
    place: Place
    text: str


class Cursor(NamedTuple):
    grounding: Grounding
    opening: bytes | None  # the unread part of the text that opens a call; None in a plain reply
    keys: tuple[str | int, ...] = ()  # one for each open object or list
    tool: str = ""
    string: bytes | None = None  # None outside a string; else its text so far, if that is needed
    is_escaped: bool = False
    texts: Texts | None = None  # inside a grounded value: what it may be
    state: Hashable = None  # the position in `texts`
    written: tuple[Written, ...] = ()  # the grounded values that have ended

    @classmethod
    def start(cls, grounding: Grounding, open_tag: str) -> "Cursor":
        return cls(grounding, (open_tag or "{").encode())

    @property
    def place(self) -> Place:
        return Place(self.tool, tuple(key for key in self.keys[1:] if isinstance(key, str)))

    def after(self, text: bytes) -> "Cursor | None":
        """Return the cursor after the text, or None if a grounded value becomes impossible."""
        cursor: Cursor | None = self
        for byte in text:
            if cursor is None or cursor.opening is None:
                break
            cursor = cursor._outside(byte) if cursor.string is None else cursor._inside(byte)
        return cursor

    def _outside(self, byte: int) -> "Cursor":
        if self.opening:
            if byte != self.opening[0]:
                return self._replace(opening=None)
            keys = (_KEY_IS_DUE,) if byte == _OBJECT else ()
            return self._replace(opening=self.opening[1:], keys=keys)
        if byte in (_OBJECT, _LIST):
            return self._replace(keys=(*self.keys, _IN_A_LIST if byte == _LIST else _KEY_IS_DUE))
        if not self.keys:
            return self
        if byte in b"}]":
            return self._replace(keys=self.keys[:-1])
        if byte == _COMMA and self.keys[-1] != _IN_A_LIST:
            return self._replace(keys=(*self.keys[:-1], _KEY_IS_DUE))
        if byte != _QUOTE:
            return self
        is_argument = len(self.keys) > 1 and self.keys[-1] != _KEY_IS_DUE
        texts = self.grounding.texts_at(self.place) if is_argument else None
        return self._replace(string=b"", texts=texts, state=texts.start if texts else None)

    def _inside(self, byte: int) -> "Cursor | None":
        if byte == _QUOTE and not self.is_escaped:
            return self._closed()
        state, string = None, self.string or b""
        if self.texts and (state := self.texts.after(self.state, byte)) is None:
            return None
        if self.texts or len(self.keys) == 1 or self.keys[-1] == _KEY_IS_DUE:
            string += bytes([byte])
        is_escaped = byte == _BACKSLASH and not self.is_escaped
        return self._replace(string=string, state=state, is_escaped=is_escaped)

    def _closed(self) -> "Cursor | None":
        if self.texts and not self.texts.ends(self.state):
            return None
        text = json.loads((b'"%s"' % self.string).decode(errors="replace"))
        closed = self._replace(string=None, texts=None, state=None)
        if self.texts:
            return closed._replace(written=(*self.written, Written(self.place, text)))
        if self.keys[-1] == _KEY_IS_DUE:
            return closed._replace(keys=(*self.keys[:-1], text))
        return closed._replace(tool=text) if self.keys == ("name",) else closed


def values_along(
    start: Cursor, pieces: Sequence[str], trace: Trace, searched: Sequence[dict[str, float]] = ()
) -> list[GroundedValue]:
    """Return an output's grounded values.

    `pieces` has each token's text. `searched` has the log-probabilities of the candidates that the
    search found for each value.
    """
    steps, cursor, example = defaultdict(list), start, start.grounding.example
    for step, piece in enumerate(pieces):
        before, cursor = cursor, cursor.after(piece.encode()) or cursor
        has_begun_another = bool(cursor.texts and (cursor.string or (before.texts and not piece)))
        for at in range(len(before.written), len(cursor.written) + has_begun_another):
            steps[at].append(step)
    values = []
    for at, (place, text) in enumerate(cursor.written):
        found = searched[at] if at < len(searched) else {}
        masses = [log_p - start.grounding.penalty(place, name) for name, log_p in found.items()]
        values.append(
            GroundedValue(
                str(place),
                text,
                "catalog" if place.entry_in(example.catalogs) else "span",
                matches(text, place, example),
                _tax(masses or [sum((trace.log_z or ())[step] for step in steps[at])]),
                sum(trace.log_p[step] for step in steps[at]) if trace.log_p else None,
                tuple(
                    Candidate(value, exp(log_p))
                    for name, log_p in found.items()
                    for value in matches(name, place, example)
                ),
            )
        )
    return values


def _tax(log_masses: Iterable[float]) -> float:
    """Return -log of the summed masses.

    After a search, a value's Z is the total probability of the allowed values that were found. The
    product of the steps' Z would miss an absent entry, because at each step some other entry may
    still be allowed.
    """
    return abs(min(0.0, float(np.logaddexp.reduce(list(log_masses)))))


def matches(text: str, place: Place, example: Example) -> tuple[str | int, ...]:
    """Return the ids that a written value stands for. An ambiguous name has several."""
    if not (catalog := place.entry_in(example.catalogs)):
        return (text,)
    return tuple(typed(value, place, example) for value in catalog.values_named(text))
