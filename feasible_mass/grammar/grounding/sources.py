"""The texts that a grounded value may be: a catalogue's names, or spans of the conversation.

Both are walked like a trie over the texts' JSON-escaped bytes, but no trie is built.
"""

from bisect import bisect_left
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any, Protocol
from unicodedata import category

from feasible_mass.core import strict_json
from feasible_mass.core.catalog import Catalog, spelled
from feasible_mass.core.records import Example
from feasible_mass.grammar.grounding.arguments import Place, shapes_at, takes_any_text, values_of
from feasible_mass.grammar.grounding.names import request_of
from feasible_mass.grammar.grounding.nearest import nearest

EVERY_ARGUMENT = "*"
_MEASURED = 32  # the nearest entries get their real distance, and the others 1
_BETWEEN_TEXTS = b"\xff"  # never occurs in UTF-8
# Thai, Lao, Myanmar, Khmer, kana and Han are written without spaces.
_UNSPACED = (
    (0xE00, 0xEFF),
    (0x1000, 0x109F),
    (0x1780, 0x17FF),
    (0x2E80, 0x9FFF),
    (0x20000, 0x3FFFF),
)


class Texts(Protocol):
    """A set of texts, read byte by byte. A state stands for a prefix of some of them."""

    @property
    def folds_case(self) -> bool:
        """Whether ASCII letters match in either case."""

    @property
    def start(self) -> Hashable: ...

    def after(self, state: Any, byte: int) -> Hashable | None: ...

    def children(self, state: Any) -> Iterable[tuple[int, Hashable]]: ...

    def ends(self, state: Any) -> bool: ...


@dataclass(frozen=True)
class Names:
    """A catalogue's names. A state is the prefix itself, which is looked up in a sorted list."""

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
    """The spans of some texts that begin and end on a word boundary, in their exact case.

    A word is a run of letters, digits and accents; in scripts without spaces, each character is a
    word. A state holds the positions at which the prefix ends, or is `()` before its first byte.
    """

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
        onward = (at + 1 for at in state or starts if text[at] == byte != _BETWEEN_TEXTS[0])
        return tuple(onward) or None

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
        """All the texts as one byte string, and the offsets where a span may start and end."""
        whole, starts, ends = b"", [], set()
        for text in map(str.strip, self.texts):
            offsets = list(accumulate(map(len, map(spelled, text)), initial=len(whole)))
            for at, (before, after) in enumerate(zip(" " + text, text + " ", strict=True)):
                if _is_a_boundary(before, after):
                    if not after.isspace():
                        starts.append(offsets[at])
                    if not before.isspace():
                        ends.add(offsets[at])
            whole += spelled(text) + _BETWEEN_TEXTS
        return whole, starts, ends


def _is_a_boundary(before: str, after: str) -> bool:
    if category(after)[0] == "M":  # an accent stays with its letter
        return False
    return not (_is_in_a_word(before) and _is_in_a_word(after))


@lru_cache(4096)
def _is_in_a_word(character: str) -> bool:
    is_unspaced = any(low <= ord(character) <= high for low, high in _UNSPACED)
    return category(character)[0] in "LMN" and not is_unspaced


@dataclass(frozen=True, eq=False)
class Grounding:
    """Says where each value of one example's calls must come from. A catalogue wins over spans."""

    example: Example  # as the user wrote it, with no shots
    copy_arguments: Collection[str] = ()
    nearness: float = 0.0  # the search's penalty, in nats, for an entry unlike the request
    beams: int = 1  # the width of the search within a value
    freed: frozenset[str] = frozenset()  # places that are decoded without spans after all

    def texts_at(self, place: Place) -> Texts | None:
        """Return the texts that a string may be here, or None for any."""
        if place not in self._known:
            catalog = place.entry_in(self.example.catalogs)
            is_span = not catalog and self.is_copied(place) and str(place) not in self.freed
            self._known[place] = Names(catalog) if catalog else self.spans if is_span else None
        return self._known[place]

    def is_copied(self, place: Place) -> bool:
        """A string with an enum, a pattern or a length is never copied, since no span may fit
        it."""
        return (
            is_named(place, self.copy_arguments)
            and bool(self.spans.texts)
            and takes_any_text(shapes_at(place, self.example.schemas))
        )

    def penalty(self, place: Place, name: str) -> float:
        """Return `nearness` times the distance between the request and the name's entry."""
        if not self.nearness or not (catalog := place.entry_in(self.example.catalogs)):
            return 0.0
        if catalog not in self._distances:
            near = nearest(catalog, request_of(self.example), _MEASURED)
            self._distances[catalog] = {each.value: each.distance for each in near}
        known = self._distances[catalog]
        return self.nearness * min((known.get(v, 1) for v in catalog.values_named(name)), default=1)

    @cached_property
    def _distances(self) -> dict[Catalog, dict[str, float]]:
        return {}

    @cached_property
    def spans(self) -> Spans:
        texts = [message["content"] for message in self.example.messages]
        texts += [v for _, v in values_of(self.example.earlier_calls()) if isinstance(v, str)]
        return Spans(tuple(text for text in texts if text.strip()))

    @cached_property
    def digest(self) -> str:
        catalogs = {name: each.digest for name, each in self.example.catalogs.items()}
        settings = [sorted(self.copy_arguments), sorted(self.freed), self.nearness]
        return strict_json.digest([catalogs, *settings, self.example.turns])

    @cached_property
    def _known(self) -> dict[Place, Texts | None]:
        return {}


def is_named(place: Place, names: Collection[str]) -> bool:
    return EVERY_ARGUMENT in names or place.is_within(names)
