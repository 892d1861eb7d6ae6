"""Finds the arguments whose values are copied from the conversation.

The guards use this to withhold invented values, and `check` to say whether spans would help.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any

from feasible_mass.core.catalog import folded
from feasible_mass.core.records import Call, Example
from feasible_mass.grammar.grounding.arguments import Place, values_of
from feasible_mass.grammar.grounding.sources import EVERY_ARGUMENT, Grounding, Spans, is_named

SUPPORTED = (
    0.99  # the share of values that must be copies; below it, spans lose more than they gain
)
_FEWEST_VALUES = 10  # needed to conclude that an argument is always copied
_SHOWN = 40  # arguments in a report
_NUMBER = re.compile(r"\d[\d.,]{0,30}|\.\d{1,30}")
ONES = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
fifteen sixteen seventeen eighteen nineteen""".split()  # noqa: SIM905
_TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety", "hundred"]
NUMBER_WORDS = {word: at for at, word in enumerate(ONES)} | {"dozen": 12}
NUMBER_WORDS |= {word: 10 * at for at, word in enumerate(_TENS, 2)}


class Said:
    """Tests whether a value occurs in some texts, ignoring case, spacing and how numbers are
    written."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._texts = list(map(folded, texts))

    @classmethod
    def in_all_of(cls, example: Example) -> "Said":
        earlier = (str(value) for _, value in values_of(example.earlier_calls()))
        return cls([*(message["content"] for message in example.messages), *earlier])

    def __contains__(self, value: Any) -> bool:
        if not isinstance(value, str):
            return not isinstance(value, bool) and abs(value) in self.numbers
        if value != value.strip():  # a small model may copy a word with the space before it
            return False
        value = folded(value)
        return any(value in Spans((text,)) for text in self._texts if value and value in text)

    @cached_property
    def numbers(self) -> set[float]:
        numbers: set[float] = set()
        for text in self._texts:
            for found in (each.rstrip(".,") for each in _NUMBER.findall(text)):
                with_point, with_comma = found.replace(",", ""), found.replace(".", "")
                for reading in (with_point, with_comma.replace(",", "."), *found.split(",")):
                    with suppress(ValueError):
                        numbers.add(int(reading) if reading.isdecimal() else float(reading))
            before = 0
            for word in re.findall(r"[a-z]+", text):
                if (number := NUMBER_WORDS.get(word)) is not None:
                    numbers |= {number, before + number if before >= 20 else number}
                before = number or 0
        return numbers


def copied_arguments(examples: Iterable[Example]) -> list[str]:
    """Return the arguments, as `tool.path`, whose references are always in the conversation."""
    copied = ((example, Said.in_all_of(example)) for example in examples)
    return _nearly_always(
        (place, value in said)
        for example, said in copied
        for place, value in _free_values(example.calls, example)
    )


def _nearly_always(outcomes: Iterable[tuple[Place, bool]]) -> list[str]:
    """Return the arguments that have enough values, and whose outcome is nearly always true."""
    values, passed = Counter[str](), Counter[str]()
    for place, outcome in outcomes:
        values[str(place)] += 1
        passed[str(place)] += outcome
    frequent = (name for name, count in values.items() if count >= _FEWEST_VALUES)
    return sorted(name for name in frequent if passed[name] >= SUPPORTED * values[name])


def invented(call: Call, example: Example, copied: list[str], said: Said) -> list[Place]:
    """Return the call's places that are always copied, but whose value was never said."""
    own = _free_values([call], example)
    return [place for place, value in own if str(place) in copied and value not in said]


def _free_values(calls: list[Call], example: Example) -> list[tuple[Place, Any]]:
    return [(at, value) for at, value in values_of(calls) if not at.entry_in(example.catalogs)]


def span_arguments(examples: Iterable[Example]) -> list[str]:
    """Return the strings, as `tool.path`, whose references are always spans, in their very case."""
    groundings = (Grounding(example, [EVERY_ARGUMENT]) for example in examples)
    return _nearly_always(
        (place, isinstance(value, str) and _outcome(value, place, each) == "span")
        for each in groundings
        for place, value in _free_values(each.example.calls, each.example)
    )


def _report_line(place: Place, outcomes: Counter[str], first_lost: str | None) -> str:
    if outcomes["ruled"]:
        return f"  {place}: not copied, since its schema has an enum, a pattern or a length"
    text = f"  {place}: {outcomes['span']} of {outcomes.total()} values are spans"
    if outcomes["span"] >= SUPPORTED * outcomes.total():
        text += ", so the data supports it"
    if outcomes["case"]:
        text += f". {outcomes['case']} differ only in case"
    return f"{text}. The first that is not a span: {first_lost}" if first_lost else text


def span_report(examples: Iterable[Example], names: Collection[str]) -> list[str]:
    """Report how many values of each named argument are spans. Without names, cover every
    string."""
    tallies: dict[Place, Counter[str]] = defaultdict(Counter)
    first_lost: dict[Place, str] = {}
    called = lost = 0
    for example in examples:
        grounding, outcomes = Grounding(example, [EVERY_ARGUMENT]), set()
        for place, value in values_of(example.calls):
            is_meant = is_named(place, names) if names else grounding.is_copied(place)
            if isinstance(value, str) and is_meant and not place.entry_in(example.catalogs):
                outcomes.add(outcome := _outcome(value, place, grounding))
                tallies[place][outcome] += 1
                if outcome in ("lost", "case"):
                    first_lost.setdefault(place, f"{value[:40]!r}, at {example.source}")
        called, lost = called + bool(example.calls), lost + bool(outcomes & {"lost", "case"})
    if not tallies:
        return []
    which = "`copy_arguments`" if names else "`copy_arguments` on every string"
    ranked = sorted(tallies, key=lambda place: -tallies[place].total())
    shown = ranked if names else ranked[:_SHOWN]
    lines = [_report_line(place, tallies[place], first_lost.get(place)) for place in sorted(shown)]
    if shown != ranked:
        lines.append(f"  and {len(ranked) - len(shown)} more. For all, pass --copy_arguments '*'")
    return [f"{which} would lose {lost} of the {called} references that call.", *lines]


def _outcome(value: str, place: Place, grounding: Grounding) -> str:
    if not grounding.is_copied(place):
        return "ruled"
    near = tuple(text for text in grounding.spans.texts if value.lower() in text.lower())
    if any(value in Spans((text,)) for text in near):
        return "span"
    return "case" if value.lower() in Spans(tuple(map(str.lower, near))) else "lost"
