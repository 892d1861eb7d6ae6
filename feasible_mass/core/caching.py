"""A cache for functions of a list or a dict, which `functools` cannot hash."""

import pickle
from collections.abc import Callable
from copy import deepcopy
from operator import itemgetter
from threading import Lock
from typing import TypeVar

from cachetools import LRUCache, cached

Key = TypeVar("Key")
Value = TypeVar("Value")
MOST_BYTES = 8 * 2**20  # of one cache's arguments, since a server's clients choose their size


def cached_by_value(size: int) -> Callable[[Callable[[Key], Value]], Callable[[Key], Value]]:
    """Cache by the argument's content. The function gets a copy, so later edits spoil no entry."""

    def decorate(function: Callable[[Key], Value]) -> Callable[[Key], Value]:
        cache: LRUCache[bytes, tuple[int, Value]] = LRUCache(MOST_BYTES, itemgetter(0))

        # Pickling is the fastest exact fingerprint, and the bytes are never loaded.
        @cached(cache, key=pickle.dumps, lock=Lock())
        def weighed(value: Key) -> tuple[int, Value]:
            return max(len(pickle.dumps(value)), MOST_BYTES // size), function(deepcopy(value))

        return lambda value: weighed(value)[1]

    return decorate
