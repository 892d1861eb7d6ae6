"""Remembers what was worked out from a list or a dict that many rows share and none changes."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


def identity_cache(size: int) -> Callable[[Callable[[Key], Value]], Callable[[Key], Value]]:
    def decorate(function: Callable[[Key], Value]) -> Callable[[Key], Value]:
        known: dict[int, tuple[Key, Value]] = {}  # each key is kept, so that its id stays its own

        @wraps(function)
        def cached(key: Key) -> Value:
            if (found := known.get(id(key))) is None:
                if len(known) >= size:
                    known.clear()
                found = known[id(key)] = key, function(key)
            return found[1]

        return cached

    return decorate
