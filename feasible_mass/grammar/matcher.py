"""Matchers that narrow xgrammar's masks by a rule of our own, such as a catalogue or spans.

A grammar with a rule for each name would take seconds to compile. Here the schema's grammar sees
only a string, and inside it the vocabulary is walked together with the allowed texts. A token with
a quote may cross the value's edge, so each of those is run through the cursor.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Sequence
from copy import copy
from functools import cache, cached_property
from typing import Generic, Protocol, Self, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray
from torch import Tensor

from feasible_mass.core.catalog import Catalog
from feasible_mass.grammar.grounding.cursor import Cursor
from feasible_mass.grammar.grounding.sources import Names, Texts

State = TypeVar("State")
Ids = NDArray[np.intp]
Words = NDArray[np.int32]  # one mask, with a bit for each token
BITS_PER_WORD = 32
_MASKS_KEPT = 4096  # for each catalogue


class Matcher(Protocol):
    """What decoding needs from a matcher. xgrammar's own has these methods."""

    def accept_token(self, token: int, /) -> bool: ...

    def fill_next_token_bitmask(self, bitmask: Tensor, row: int, /) -> object: ...

    def rollback(self, count: int, /) -> None: ...

    def fork(self) -> Self: ...

    def is_terminated(self) -> bool: ...

    def find_jump_forward_string(self) -> str: ...


class Vocabulary:
    """The tokens by the bytes that they spell. A stop token spells nothing."""

    def __init__(self, texts: Sequence[bytes], stop_ids: Collection[int]) -> None:
        self.texts = [b"" if at in stop_ids else text for at, text in enumerate(texts)]
        self.containing = cache(self._containing)
        self._masks: WeakKeyDictionary[Catalog, LRUCache[Hashable, Ids]] = WeakKeyDictionary()
        self._by_text = cache(self._tokens_by_text)

    def _containing(self, some_of: frozenset[int]) -> Ids:
        return np.flatnonzero([not some_of.isdisjoint(text) for text in self.texts])

    @cached_property
    def first_bytes(self) -> NDArray[np.intp]:
        return np.array([text[0] if text else 0 for text in self.texts])

    @cached_property
    def with_text_after_quotes(self) -> list[Ids]:
        """The tokens that continue after one quote, and those that continue after two."""
        counts = np.array([text[:-1].count(b'"') for text in self.texts])
        return [np.flatnonzero(counts >= least) for least in (1, 2)]

    def inside(self, texts: Texts, state: Hashable) -> Ids:
        """Return the tokens without a quote that can follow the state."""
        if not isinstance(texts, Names):
            return self._walk(texts, state)
        kept = self._masks.setdefault(texts.catalog, LRUCache(_MASKS_KEPT))
        if state not in kept:
            kept[state] = self._walk(texts, state)
        return kept[state]

    def _walk(self, texts: Texts, state: Hashable) -> Ids:
        by_text, open_ends = self._by_text(texts.folds_case), [(b"", state)]
        found: list[int] = []
        while open_ends:
            text, state = open_ends.pop()
            for byte, child in texts.children(state):
                if (tokens := by_text.get(longer := text + bytes([byte]))) is not None:
                    found += tokens
                    open_ends.append((longer, child))
        return np.array(found, np.intp)

    def _tokens_by_text(self, folds_case: bool) -> dict[bytes, tuple[int, ...]]:
        """Every prefix of a token is a key too, so that a walk knows when to stop."""
        by_text: dict[bytes, tuple[int, ...]] = {}
        for token, text in enumerate(self.texts):
            if text and b'"' not in text:
                text = text.lower() if folds_case else text
                by_text[text] = (*by_text.get(text, ()), token)
                while (text := text[:-1]) and text not in by_text:
                    by_text[text] = ()
        return by_text


class Narrowed(ABC, Generic[State]):
    """Wraps a matcher with one more rule, and keeps that rule's state after each token."""

    def __init__(self, matcher: Matcher, start: State, vocabulary: Vocabulary) -> None:
        self._matcher, self._states, self._vocabulary = matcher, [start], vocabulary

    @abstractmethod
    def _after(self, text: bytes) -> State | None:
        """Return the state after a token's text, or None if that breaks the rule."""

    @abstractmethod
    def _clear_forbidden(self, words: Words) -> None:
        """Clear the tokens that break the rule, in a mask that the inner matcher has filled."""

    @property
    def innermost(self) -> Matcher:
        return self._matcher.innermost if isinstance(self._matcher, Narrowed) else self._matcher

    def narrow(self, words: Words) -> None:
        """Apply our rules to the mask of the innermost matcher."""
        if isinstance(self._matcher, Narrowed):
            self._matcher.narrow(words)
        self._clear_forbidden(words)

    def fill_next_token_bitmask(self, bitmask: Tensor, row: int) -> None:
        self.innermost.fill_next_token_bitmask(bitmask, row)
        self.narrow(bitmask[row].numpy())

    def accept_token(self, token: int) -> bool:
        if not self._matcher.accept_token(token):
            return False
        if (state := self._after(self._vocabulary.texts[token])) is None:
            self._matcher.rollback(1)
        else:
            self._states.append(state)
        return state is not None

    def rollback(self, count: int) -> None:
        self._matcher.rollback(count)
        del self._states[len(self._states) - count :]

    def fork(self) -> Self:
        fork = copy(self)
        fork._matcher, fork._states = self._matcher.fork(), list(self._states)
        return fork

    def is_terminated(self) -> bool:
        return self._matcher.is_terminated()

    def find_jump_forward_string(self) -> str:
        return self._matcher.find_jump_forward_string()


class GroundedMatcher(Narrowed[Cursor]):
    @property
    def cursor(self) -> Cursor:
        return self._states[-1]

    def _after(self, text: bytes) -> Cursor | None:
        return self.cursor.after(text)

    def _clear_forbidden(self, words: Words) -> None:
        cursor, vocabulary = self.cursor, self._vocabulary
        if cursor.opening is None:
            return
        if cursor.texts:
            judged = vocabulary.containing(frozenset(b'"'))
        else:
            judged = vocabulary.with_text_after_quotes[cursor.string is not None]
        forbidden = [
            t for t in allowed_among(judged, words) if not cursor.after(vocabulary.texts[t])
        ]
        clear(forbidden, words)
        if cursor.texts:
            bits = np.zeros(BITS_PER_WORD * len(words), bool)
            bits[judged] = bits[vocabulary.inside(cursor.texts, cursor.state)] = True
            words &= np.packbits(bits, bitorder="little").view("<i4")


def allowed_among(tokens: Ids, words: Words) -> list[int]:
    return tokens[words[tokens // BITS_PER_WORD] >> tokens % BITS_PER_WORD & 1 == 1].tolist()


def clear(tokens: Sequence[int], words: Words) -> None:
    if tokens:
        ids = np.array(tokens, np.int32)
        np.bitwise_and.at(words, ids // BITS_PER_WORD, ~(1 << ids % BITS_PER_WORD))
