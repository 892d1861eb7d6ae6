"""Holds values to a catalogue or to spans, on top of the grammar of the schema.

A grammar with a rule for each name takes seconds to compile. Here the names stay a sorted list,
and a mask is the walk that the vocabulary shares with them from the value's beginning.
"""

from collections.abc import Hashable
from functools import cached_property, lru_cache
from weakref import WeakKeyDictionary

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from feasible_mass.core.catalog import Catalog
from feasible_mass.grammar.any_order import TokenBytes
from feasible_mass.grammar.grounding.cursor import Cursor
from feasible_mass.grammar.grounding.texts import Names, Texts
from feasible_mass.grammar.matcher import Matcher, Narrowed

Ids = NDArray[np.intp]
_MASKS_KEPT = 4096


class Vocabulary:
    """The tokens by what they spell. Only one with a quote can begin or end a value."""

    def __init__(self, tokens: TokenBytes) -> None:
        self.texts = tokens.texts
        self._masks: WeakKeyDictionary[Catalog, LRUCache[Hashable, Ids]] = WeakKeyDictionary()
        self._by_text = lru_cache(2)(self._tokens_by_text)

    @cached_property
    def with_a_quote(self) -> Ids:
        return np.flatnonzero([b'"' in text for text in self.texts])

    @cached_property
    def with_text_after_quotes(self) -> list[Ids]:
        """Those that go on after one quote, and those that go on after two."""
        counts = np.array([text[:-1].count(b'"') for text in self.texts])
        return [np.flatnonzero(counts >= least) for least in (1, 2)]

    def inside(self, texts: Texts, state: Hashable) -> Ids:
        """Return the tokens without a quote that lead on from the state."""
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
        """Every beginning of a token is a key too."""
        by_text: dict[bytes, tuple[int, ...]] = {}
        for token, text in enumerate(self.texts):
            if text and b'"' not in text:
                text = text.lower() if folds_case else text
                by_text[text] = (*by_text.get(text, ()), token)
                while (text := text[:-1]) and text not in by_text:
                    by_text[text] = ()
        return by_text


class GroundedMatcher(Narrowed[Cursor]):
    def __init__(self, matcher: Matcher, cursor: Cursor, vocabulary: Vocabulary) -> None:
        super().__init__(matcher, cursor)
        self._vocabulary = vocabulary

    @property
    def cursor(self) -> Cursor:
        return self._states[-1]

    def _after(self, token: int) -> Cursor | None:
        return self.cursor.after(self._vocabulary.texts[token])

    def _clear_forbidden(self, words: NDArray[np.int32]) -> None:
        cursor, vocabulary = self.cursor, self._vocabulary
        if cursor.opening is None:
            return
        judged = vocabulary.with_text_after_quotes[cursor.string is not None]
        judged = vocabulary.with_a_quote if cursor.texts else judged
        judged = judged[words[judged // 32] >> judged % 32 & 1 == 1]
        fits = np.array([cursor.after(vocabulary.texts[t]) is not None for t in judged], bool)
        if cursor.texts:
            inside = vocabulary.inside(cursor.texts, cursor.state)
            words &= _packed(np.concatenate([inside, judged[fits]]), words)
        elif not fits.all():
            words &= ~_packed(judged[~fits], words)


def _packed(tokens: Ids, like: NDArray[np.int32]) -> NDArray[np.int32]:
    bits = np.zeros(32 * len(like), bool)
    bits[tokens] = True
    return np.packbits(bits, bitorder="little").view("<i4")
