"""The texts that a value may be, as a tree of their bytes in JSON that is never built."""

from bisect import bisect_left
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, Protocol
from unicodedata import category

from feasible_mass.core.catalog import Catalog, spelled

_BETWEEN_TEXTS = b"\xff"  # no UTF-8 holds it
# Thai, Lao, Myanmar, Khmer, kana and Han are written without spaces.
_UNSPACED = (
    (0xE00, 0xEFF),
    (0x1000, 0x109F),
    (0x1780, 0x17FF),
    (0x2E80, 0x9FFF),
    (0x20000, 0x3FFFF),
)


class Texts(Protocol):
    """A state stands for a beginning that some text has."""

    @property
    def folds_case(self) -> bool:
        """If so, its bytes are those of `bytes.lower`."""

    @property
    def start(self) -> Hashable: ...

    def after(self, state: Any, byte: int) -> Hashable | None: ...

    def children(self, state: Any) -> Iterable[tuple[int, Hashable]]: ...

    def ends(self, state: Any) -> bool: ...


@dataclass(frozen=True)
class Names:
    """A catalogue's names. A state is the beginning itself, which a sorted list finds."""

    catalog: Catalog
    folds_case = True
    start = b""

    def after(self, state: bytes, byte: int) -> bytes | None:
        state += bytes([byte]).lower()
        return state if self._first_from(state).startswith(state) else None

    def children(self, state: bytes) -> Iterable[tuple[int, bytes]]:
        bound, depth = state + b"\0", len(state)
        while len(name := self._first_from(bound)) > depth and name.startswith(state):
            yield name[depth], name[: depth + 1]
            bound = state + bytes([name[depth] + 1])

    def ends(self, state: bytes) -> bool:
        return bool(state) and self._first_from(state) == state

    def _first_from(self, bound: bytes) -> bytes:
        names = self.catalog.spellings
        return names[at] if (at := bisect_left(names, bound)) < len(names) else b""


@dataclass(frozen=True)
class Spans:
    """The spans of some texts, from a word's start to a word's end. A state is the positions
    that the beginning reaches, or `()` before its first byte."""

    texts: tuple[str, ...]
    folds_case = False
    start = ()

    def __contains__(self, value: str) -> bool:
        state: tuple[int, ...] | None = self.start
        for byte in spelled(value):
            if (state := self.after(state or (), byte)) is None:
                return False
        return self.ends(state or ())

    def after(self, state: Sequence[int], byte: int) -> tuple[int, ...] | None:
        text, starts, _ = self._laid_out
        return (
            tuple(at + 1 for at in state or starts if text[at] == byte != _BETWEEN_TEXTS[0]) or None
        )

    def children(self, state: Sequence[int]) -> Iterable[tuple[int, tuple[int, ...]]]:
        text, starts, _ = self._laid_out
        onward: dict[int, list[int]] = {}
        for at in state or starts:
            onward.setdefault(text[at], []).append(at + 1)
        return ((byte, tuple(ats)) for byte, ats in onward.items() if byte != _BETWEEN_TEXTS[0])

    def ends(self, state: Sequence[int]) -> bool:
        return not self._laid_out[2].isdisjoint(state)

    @cached_property
    def _laid_out(self) -> tuple[bytes, list[int], set[int]]:
        whole, starts, ends = b"", [], set()
        for text in map(str.strip, self.texts):
            offsets = list(accumulate(map(len, map(spelled, text)), initial=len(whole)))
            for at, (before, after) in enumerate(zip(" " + text, text + " ", strict=True)):
                if _is_a_boundary(before, after):
                    starts += [offsets[at]] * (not after.isspace())
                    ends.update([offsets[at]] * (not before.isspace()))
            whole += spelled(text) + _BETWEEN_TEXTS
        return whole, starts, ends


def _is_a_boundary(before: str, after: str) -> bool:
    if category(after)[0] == "M":  # an accent stays with its letter
        return False
    return not (_is_in_a_word(before) and _is_in_a_word(after))


def _is_in_a_word(character: str) -> bool:
    is_unspaced = any(low <= ord(character) <= high for low, high in _UNSPACED)
    return category(character)[0] in "LMN" and not is_unspaced
