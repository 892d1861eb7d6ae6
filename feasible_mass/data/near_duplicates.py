"""Finds requests that are the same but for punctuation, courtesies or one word."""

import re
from collections.abc import Hashable

from feasible_mass.core.records import Example

_COURTESIES = re.compile(
    r"\b(please|pls|plz|kindly|thanks|thank you|thx|hi|hey|hello|ok|okay"
    r"|(can|could|would|will) you|for me)\b"
)
_MOST_ALIKE = 5  # requests that differ in one place. More are a template
_WORDS = range(5, 65)  # in a request that may differ by a word. A shorter one would be another


class NearDuplicates:
    """Requests that differ by a word count only if their references make the same calls, and the
    word is no number. Those that fill one template would otherwise chain into one large group."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[Hashable, ...]] = {}

    def add(self, name: Hashable, request: str, example: Example) -> list[Hashable]:
        """Return the names of earlier requests like this one. `request` is in lower case."""
        words = tuple(re.findall(r"\w+", _COURTESIES.sub(" ", request)) or [request])
        found = list(self._seen.setdefault(hash(words), (name,)))
        is_first_turn = all(message["role"] in ("system", "user") for message in example.messages)
        if is_first_turn and len(words) in _WORDS:
            calls = repr([(call.name, sorted(call.arguments.items())) for call in example.calls])
            shorter = (words[:at] + words[at + 1 :] for at, w in enumerate(words) if w.isalpha())
            for key in (hash((calls, each)) for each in (words, *shorter)):
                if name not in (alike := self._seen.get(key, ())) and len(alike) < _MOST_ALIKE:
                    self._seen[key] = (*alike, name)
                    found += alike
        return [other for other in found if other != name]
