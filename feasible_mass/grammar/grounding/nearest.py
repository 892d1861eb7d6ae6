"""Finds the catalogue entries nearest to a text.

Nearness is the cosine of two texts' letter trigrams, weighted by inverse document frequency. An
inverted index in NumPy answers in milliseconds for 100,000 entries.
"""

from typing import NamedTuple
from unicodedata import category, normalize
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from feasible_mass.core.catalog import Catalog

_BITS = 20  # in a trigram's hash


class Near(NamedTuple):
    value: str
    name: str
    distance: float  # from 0 to 1


def nearest(catalog: Catalog, text: str, count: int = 1) -> list[Near]:
    """Return the `count` nearest entries, each with its nearest name. Word order is ignored."""
    return _index(catalog).nearest(text, count)


def nearest_of(names: list[str], text: str) -> str:
    return _Index([(name, name) for name in names]).nearest(text, 1)[0].name


class _Index:
    def __init__(self, names: list[tuple[str, str]]) -> None:
        self._names, size = names, len(names)
        pairs = np.sort(_trigrams([name for _, name in names]))
        pairs = pairs[np.diff(pairs, prepend=-1) > 0]
        self._trigrams, self._owners = (pairs >> 32).astype(np.int32), pairs.astype(np.int32)
        self._unseen = np.log(size + 1) + 1  # a rare trigram weighs more
        squares = (self._unseen - np.log(np.bincount(self._trigrams) + 1)) ** 2
        self._norms = np.sqrt(np.bincount(self._owners, squares[self._trigrams], size)) + 1e-12

    def nearest(self, text: str, count: int) -> list[Near]:
        trigrams = np.unique(_trigrams([text]) >> 32).astype(np.int32)
        starts, ends = (self._trigrams.searchsorted(trigrams, side) for side in ("left", "right"))
        squares = (self._unseen - np.log(ends - starts + 1)) ** 2
        cosines = np.zeros(len(self._names))
        for start, end, square in zip(starts, ends, squares, strict=True):
            cosines[self._owners[start:end]] += square
        cosines /= self._norms * (np.sqrt(squares.sum()) + 1e-12)
        found: dict[str, Near] = {}
        for at in np.argsort(-cosines, kind="stable"):
            value, name = self._names[at]
            found.setdefault(value, Near(value, name, max(0.0, round(1 - float(cosines[at]), 6))))
            if len(found) == count:
                break
        return list(found.values())


_INDEXES: WeakKeyDictionary[Catalog, _Index] = WeakKeyDictionary()


def _index(catalog: Catalog) -> _Index:
    if catalog not in _INDEXES:  # aliases come first, so that they win a tie with their own value
        _INDEXES[catalog] = _Index(sorted(catalog.names(), key=lambda pair: pair[0] == pair[1]))
    return _INDEXES[catalog]


def _trigrams(texts: list[str]) -> NDArray[np.int64]:
    """Return the trigrams of the space-padded words, each as `hash << 32 | index of its text`."""
    joined = " \n ".join([text.replace("\n", " ") for text in texts])
    joined = normalize("NFC", f" {joined}  ").casefold()
    codes = np.frombuffer(joined.encode("utf-32-le", "replace"), np.uint32)
    kept = np.arange(codes.max() + 1, dtype=np.uint32)
    kept[[at for at in np.flatnonzero(np.bincount(codes)) if _separates_words(chr(at))]] = ord(" ")
    codes = kept[codes]
    first, middle, last = codes[:-2], codes[1:-1], codes[2:]
    hashes = (first * 2654435761 + middle * 2246822519 + last * 3266489917) >> 32 - _BITS
    in_a_word = middle > ord(" ")
    return hashes[in_a_word].astype(np.int64) << 32 | np.cumsum(middle == ord("\n"))[in_a_word]


def _separates_words(character: str) -> bool:
    return character != "\n" and category(character)[0] not in "LMN"
