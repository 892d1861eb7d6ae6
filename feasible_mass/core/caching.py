"""A cache for functions of a list or a dict, which `functools` cannot hash."""

import pickle
from collections.abc import Callable
from copy import deepcopy
from threading import Lock
from typing import TypeVar

from cachetools import LRUCache, cached

Key = TypeVar("Key")
Value = TypeVar("Value")


def cached_by_value(size: int) -> Callable[[Callable[[Key], Value]], Callable[[Key], Value]]:
    """Cache by the argument's content. The function gets a copy, so later edits spoil no entry."""

    def decorate(function: Callable[[Key], Value]) -> Callable[[Key], Value]:
        # Pickling is the fastest exact fingerprint, and the bytes are never loaded.
        memoize = cached(LRUCache(size), key=pickle.dumps, lock=Lock())
        return memoize(lambda value: function(deepcopy(value)))

    return decorate
