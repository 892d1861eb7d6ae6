"""Finds requests that are the same but for punctuation, courtesies or one word."""

import re
from collections.abc import Hashable

from feasible_mass.records import Example

_COURTESIES = re.compile(
    r"\b(please|pls|plz|kindly|thanks|thank you|thx|hi|hey|hello|ok|okay"
    r"|(can|could|would|will) you|for me)\b"
)
_WORDS = range(5, 65)  # in a request that may differ by a word. A shorter one would be another


class NearDuplicates:
    """Requests that differ by a word count only if their references make the same calls. Those
    that fill one template with other values would otherwise chain into one large group."""

    def __init__(self) -> None:
        self._first: dict[int, Hashable] = {}

    def add(self, name: Hashable, request: str, example: Example) -> list[Hashable]:
        """Returns the names of earlier requests like this one. `request` is in lower case."""
        words = tuple(re.findall(r"\w+", _COURTESIES.sub(" ", request)) or [request])
        keys: list[Hashable] = [words]
        if example.calls and len(words) in _WORDS:
            calls = repr([(call.name, sorted(call.arguments.items())) for call in example.calls])
            shorter = (words[:at] + words[at + 1 :] for at in range(len(words)))
            keys += [(calls, each) for each in (words, *shorter)]
        found = (self._first.setdefault(hash(key), name) for key in keys)
        return [other for other in found if other != name]
