"""Remembers what was worked out from a list or a dict that many rows share and none changes."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")
_SIZE = 256


def identity_cache(function: Callable[[Key], Value]) -> Callable[[Key], Value]:
    known: dict[int, tuple[Key, Value]] = {}  # each key is kept, so that its id stays its own

    @wraps(function)
    def cached(key: Key) -> Value:
        if id(key) not in known:
            if len(known) >= _SIZE:
                known.clear()
            known[id(key)] = key, function(key)
        return known[id(key)][1]

    return cached
