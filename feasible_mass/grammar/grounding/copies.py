"""Whether a value stands in its conversation, and the arguments whose values always do."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any

from feasible_mass.core.catalog import folded
from feasible_mass.core.records import Call, Example
from feasible_mass.grammar.grounding.arguments import Place, values_of
from feasible_mass.grammar.grounding.span_support import SUPPORTED
from feasible_mass.grammar.grounding.texts import Spans

_FEWEST_VALUES = 10  # from which training can show that an argument is always copied
_NUMBER = re.compile(r"\d[\d.,]{0,30}|\.\d{1,30}")
_ONES = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
fifteen sixteen seventeen eighteen nineteen""".split()  # noqa: SIM905
_TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety", "hundred"]
_NUMBER_WORDS = {word: at for at, word in enumerate(_ONES)} | {"dozen": 12}
_NUMBER_WORDS |= {word: 10 * at for at, word in enumerate(_TENS, 2)}


class Said:
    """A conversation's texts. Case, inner spacing and the spelling of a number do not count."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._texts = list(map(folded, texts))

    @classmethod
    def in_all_of(cls, example: Example) -> "Said":
        earlier = (str(value) for _, value in values_of(example.earlier_calls()))
        return cls([*(message["content"] for message in example.messages), *earlier])

    def __contains__(self, value: Any) -> bool:
        if not isinstance(value, str):
            return not isinstance(value, bool) and abs(value) in self._numbers
        if value != value.strip():  # a small model may copy a word with the space before it
            return False
        value = folded(value)
        return any(value in Spans((text,)) for text in self._texts if value and value in text)

    @cached_property
    def _numbers(self) -> set[float]:
        numbers: set[float] = set()
        for text in self._texts:
            for found in (each.rstrip(".,") for each in _NUMBER.findall(text)):
                with_point, with_comma = found.replace(",", ""), found.replace(".", "")
                for reading in (with_point, with_comma.replace(",", "."), *found.split(",")):
                    with suppress(ValueError):
                        numbers.add(int(reading) if reading.isdecimal() else float(reading))
            before = 0
            for word in re.findall(r"[a-z]+", text):
                if (number := _NUMBER_WORDS.get(word)) is not None:
                    numbers |= {number, before + number if before >= 20 else number}
                before = number or 0
        return numbers


def copied_arguments(examples: Iterable[Example]) -> list[str]:
    """Return the arguments, as `tool.path`, whose references are always in the conversation."""
    values, copies = Counter[str](), Counter[str]()
    for example in examples:
        said = Said.in_all_of(example)
        for place, value in _free_values(example.calls, example):
            values[str(place)] += 1
            copies[str(place)] += value in said
    frequent = (name for name, count in values.items() if count >= _FEWEST_VALUES)
    return sorted(name for name in frequent if copies[name] >= SUPPORTED * values[name])


def invented(call: Call, example: Example, copied: list[str], said: Said) -> list[Place]:
    """Return the call's places that are always copied, and whose values were not said."""
    own = _free_values([call], example)
    return [place for place, value in own if str(place) in copied and value not in said]


def _free_values(calls: list[Call], example: Example) -> list[tuple[Place, Any]]:
    return [(at, value) for at, value in values_of(calls) if not at.entry_in(example.catalogs)]
