"""JSON as the standard defines it: no NaN, no infinity, and no key given twice."""

import json
import math
import pickle
from array import array
from collections import Counter
from collections.abc import Callable
from copy import deepcopy
from functools import cache
from hashlib import sha256
from operator import itemgetter
from threading import Lock
from typing import Any, TypeVar

from cachetools import LRUCache, cached

MAX_DEPTH = 64
_CONTAINERS = (dict, list)


class TooDeepError(ValueError):
    def __init__(self) -> None:
        super().__init__(f"nested deeper than the limit of {MAX_DEPTH} levels")


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a number that JSON can hold")
    return number


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(merged := dict(pairs)) < len(pairs):
        (key, _), *_ = Counter(key for key, _ in pairs).most_common()
        raise ValueError(f"the key {key!r} is given twice in one object")
    return merged


_DECODER = json.JSONDecoder(
    parse_float=_finite, parse_constant=_finite, object_pairs_hook=_unique_keys
)


def _is_too_deep(value: Any) -> bool:
    level = [value] if type(value) in _CONTAINERS else []
    for _ in range(MAX_DEPTH):
        if not level:
            break
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) in _CONTAINERS
        ]
    return bool(level)


def decode_at(text: str, start: int) -> tuple[Any, int]:
    """Return the value that begins at `start`, and where it ends. Raises ValueError."""
    try:
        value, end = _DECODER.raw_decode(text, start)
    except RecursionError:
        raise TooDeepError from None
    brackets = text.count("{", start, end) + text.count("[", start, end)
    if brackets > MAX_DEPTH and _is_too_deep(value):
        raise TooDeepError
    return value, end


def loads(text: str) -> Any:
    text = text.strip()
    value, end = decode_at(text, 0)
    if end < len(text):
        raise ValueError("text follows the value")
    return value


def dumps(value: Any, indent: int | None = None) -> str:
    """Return JSON, spaced and escaped as chat templates' `tojson` and the grammar write it."""
    return _encoder(indent).encode(value)


@cache
def _encoder(indent: int | None) -> json.JSONEncoder:
    return json.JSONEncoder(
        ensure_ascii=False, allow_nan=False, indent=indent, default=array.tolist
    )


def digest(value: Any) -> str:
    return sha256(dumps(value).encode(errors="backslashreplace")).hexdigest()


Key = TypeVar("Key")
Value = TypeVar("Value")
MOST_BYTES = 8 * 2**20  # in one cache's arguments, since a server's clients choose their size


def cached_by_value(size: int) -> Callable[[Callable[[Key], Value]], Callable[[Key], Value]]:
    """Cache a function of one JSON value, which `functools` cannot hash. The function gets a copy,
    so that later edits to the argument do not change the cached result."""

    def decorate(function: Callable[[Key], Value]) -> Callable[[Key], Value]:
        cache: LRUCache[bytes, tuple[int, Value]] = LRUCache(MOST_BYTES, itemgetter(0))

        # Pickling is the fastest exact fingerprint, and the bytes are never loaded.
        @cached(cache, key=pickle.dumps, lock=Lock())
        def weighed(value: Key) -> tuple[int, Value]:
            return max(len(pickle.dumps(value)), MOST_BYTES // size), function(deepcopy(value))

        return lambda value: weighed(value)[1]

    return decorate
