"""What the seeds show of one argument: how open it is, and which pool its values resemble."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from feasible_mass.core.records import Schema
from feasible_mass.data.seeds.templates import (
    PREPOSITIONS,
)
from feasible_mass.data.synthetic.pools import hinted, kinds, pool, words_of
from feasible_mass.data.synthetic.values import examples_in
from feasible_mass.grammar.grounding.copies import NUMBER_WORDS

_RECOGNISED = 0.5  # the share of the seeds' words that a pool must hold, with a hint's bonus
_HINT = 0.2
_FORMATS = ("date", "time", "instant", "email", "url", "file")
_PROPER_NAMES = ("person", "city", "venue", "landmark", "company", "street", "title")
_WORD_POOLS = ("first", "last", "noun", "adjective")
SMALL_WORDS = re.compile(rf"{PREPOSITIONS}|an?|the|of|and|my|me|i|is|it|s", re.IGNORECASE)
WORD = re.compile(r"[^\W\d_]+|\d+")


@dataclass
class Argument:
    name: str
    shapes: list[Schema]
    seen: list[Any]  # in the seeds, with repeats
    is_among_cased: bool  # some label of the seeds has a capital

    @cached_property
    def listed(self) -> list[Any]:
        return [v for shape in self.shapes for v in shape.get("enum", ()) if v is not None]

    @cached_property
    def texts(self) -> list[str]:
        return [each for each in self.seen if isinstance(each, str)]

    @cached_property
    def novelty(self) -> float:
        counts = Counter(str(each).casefold() for each in self.seen)
        return sum(count == 1 for count in counts.values()) / max(len(self.seen), 1)

    @cached_property
    def numbers(self) -> list[float]:
        """The values as numbers, if nearly all are. A label may hold one as text."""
        found: list[Any] = [NUMBER_WORDS.get(v, v) if isinstance(v, str) else v for v in self.seen]
        found = [
            int(v)
            if isinstance(v, str) and re.fullmatch(r"0|[1-9][0-9]{0,2}|(19|20)[0-9]{2}", str(v))
            else v
            for v in found
        ]
        numbers = [each for each in found if type(each) in (int, float)]
        return numbers if 2 * len(numbers) > len(found) else []

    @cached_property
    def kind(self) -> str | None:
        """The model-written pool that the values resemble most."""
        if not self.texts or self.listed or self.numbers:
            return None
        name = words_of(self.name)
        hint = None if name.endswith(("type", "kind")) else hinted([name], "strings")
        if all(re.fullmatch(r"\S*[\d_@]\S*", each) for each in self.texts):
            alike = (k for k in _FORMATS if _outline(self.texts[0]) in map(_outline, pool(k)))
            if found := next(alike, None):
                return found
            are_times = all(re.search(r"\d([ap]m|[:/]\d)", each.lower()) for each in self.texts)
            return "when" if are_times and self.share("when") > _RECOGNISED else None
        fitting = [kind for kind in kinds() if kind not in _FORMATS and self._may_be(kind)]
        scores = {kind: self.share(kind) + _HINT * (kind == hint) for kind in fitting}
        best = max(scores, key=lambda kind: (scores[kind], -len(_vocabulary(kind))))
        if scores[best] >= _RECOGNISED and (best == hint or len({*self.texts}) > 1):
            return best
        # No pool knows the values. A `music_item` is no product, so a longer name says too little.
        if self.novelty <= 0.5 or (" " in name and not self.are_names):
            return None
        return hint if hint in scores else "title" if self.are_names else None

    def _may_be(self, kind: str) -> bool:
        """Labels in lower case are no proper names, if other labels have capitals."""
        is_lower = self.is_among_cased and all(map(str.islower, self.texts))
        return not (kind in _PROPER_NAMES and (is_lower or self.novelty < 0.3))

    @cached_property
    def are_names(self) -> bool:
        return 3 * sum(each[:1].isupper() for each in self.texts) >= max(len(self.texts), 1)

    def share(self, kind: str) -> float:
        """Return how much of the values the pool knows: mostly by their words."""
        words, whole, shares = _vocabulary(kind), _whole_values(kind), []
        for text in dict.fromkeys(self.texts):
            own = stems(text)
            known = sum(each in words for each in own) / max(len(own), 1)
            shares.append((3 * known + (text.casefold() in whole)) / 4)
        return sum(shares) / len(shares)

    @cached_property
    def pool(self) -> list[str]:
        """Its kind's values. One opens with a preposition only if a seed's label does."""
        openings = {each.partition(" ")[0] for each in self.texts}
        shown = [v for shape in self.shapes for v in examples_in(shape) if isinstance(v, str)]
        return shown + [
            each
            for each in (pool(self.kind) if self.kind else ())
            if not re.match(rf"(?:{PREPOSITIONS}) ", each) or each.partition(" ")[0] in openings
        ]

    @cached_property
    def unlike_its_pool(self) -> float:
        """The chance that a seed's own value is varied, in place of a draw from the pool."""
        if self.kind not in (None, "sentence", "task", "topic", *_PROPER_NAMES):
            return 0.0
        return 1.0 if self.kind is None else max(0.2, 0.6 - self.share(self.kind))

    @cached_property
    def word_pools(self) -> list[str]:
        """A pool for each of the values' words that one holds, and some for any word."""
        words = [word for text in dict.fromkeys(self.texts) for word in stems(text)]
        known = [name for word in words for name in _WORD_POOLS if word in _vocabulary(name)]
        return [*known, *(["made_up", "noun"] if self.are_names else ["noun"])]

    @cached_property
    def common_words(self) -> set[str]:
        counts = Counter(word for text in {*self.texts} for word in {*stems(text)})
        return {word for word, count in counts.items() if count > 1}


def stems(text: str) -> list[str]:
    words = WORD.findall(re.sub(r"\d+", "0", text.casefold()))
    words = [each for each in words if not SMALL_WORDS.fullmatch(each)] or words
    return [each.removesuffix("s") if len(each) > 3 else each for each in words]


def _outline(text: str) -> str:
    """Return the text's punctuation and digits, such as "0000-00-00" for a date."""
    return re.sub(r"[\w.]*@.*", "@", re.sub(r"[^\W\d]+", "a", re.sub(r"\d", "0", text)))


@cache
def _vocabulary(kind: str) -> set[str]:
    return {word for each in pool(kind) for word in stems(each)}


@cache
def _whole_values(kind: str) -> set[str]:
    return set(map(str.casefold, pool(kind)))
