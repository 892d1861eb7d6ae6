"""Makes a new conversation from an old one, by swapping its values everywhere at once.

A value is swapped for another of the same argument or field, and a number gets new digits. A model
that meets "Oslo" in every epoch learns Oslo, and one that meets a new city learns to copy it.

A wrong label costs more than a missed swap, so a value stays as it is if:

- it is short, a date or a part of a tool's name, and so may also stand for something else;
- it also occurs in another spelling, such as "checkin" beside "checking";
- its call holds a value that nobody had said, which may depend on it, as a country on its city;
- it is an amount, and a result has numbers that it may be added to or compared with.
"""

import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from feasible_mass.core.records import Call, Example, Message
from feasible_mass.data.checks import reference_problem
from feasible_mass.data.conversations import whole
from feasible_mass.data.results import fields_of
from feasible_mass.grammar.grounding.arguments import values_of, with_values
from feasible_mass.grammar.grounding.copies import ONES, Said

Value = str | int | float
_DATE_OR_TIME = re.compile(r"\d{4}-\d\d-\d\d.*|\d\d?:\d\d.*|(?i:true|false|\w+day|tomorrow)")
_LONGEST = 80  # characters
_ALIKE = 0.7  # "dead it" is this like "debit"
_TRIES = 5


class Swaps:
    """The values that can be swapped in each conversation, and those that they can become."""

    def __init__(self, conversations: Sequence[Sequence[Example]]) -> None:
        self._conversations = conversations
        self._keys = [_swappable(turns[-1]) for turns in conversations]
        self._pools: dict[str, dict[Value, None]] = defaultdict(dict)
        for own in self._keys:
            for value, keys in own.items():
                for key in keys:
                    self._pools[key][value] = None

    def draw(self, number: int, rng: random.Random) -> list[Example] | None:
        """Return a conversation's turns with other values, or None if none can be swapped."""
        turns, own = self._conversations[number], self._keys[number]
        text = "\n".join(message["content"] for message in whole(turns[-1]))
        for _ in range(_TRIES if own else 0):
            new = {old: self._other(old, keys, rng) for old, keys in own.items()}
            clashes = (each not in own and _mentions([each]).search(text) for each in new.values())
            if len({str(each).casefold() for each in new.values()}) == len(new) and not any(
                clashes
            ):
                swapped = list(map(_Swap(new).example, turns))
                if not any(map(reference_problem, swapped)):
                    return swapped
        return None

    def _other(self, old: Value, keys: list[str], rng: random.Random) -> Value:
        if isinstance(old, int):  # a round amount stays round, and within its argument's range
            new = int(re.sub("[1-9]", lambda _: rng.choice("123456789"), str(old)))
            known = [each for each in self._pools[keys[0]] if isinstance(each, int)]
            if min(known) <= new <= max(known):
                return new
        if isinstance(old, str) and re.fullmatch(r"[0-9 ()+-]+", old):
            return re.sub("[0-9]", lambda _: rng.choice("0123456789"), old)
        first, *others = (self._pools[key] for key in keys)
        fitting = (each for each in first if all(each in pool for pool in others))
        return rng.choice([each for each in fitting if type(each) is type(old)])


def _swappable(last_turn: Example) -> dict[Value, list[str]]:
    """Return the values that can be swapped, each with its arguments, or else its field."""
    keys: dict[Value, list[str]] = defaultdict(list)
    fields: dict[Value, list[str]] = {}
    fixed: set[Any] = set()
    messages = whole(last_turn)
    for at, message in enumerate(messages):
        if message["role"] == "tool":
            fields |= {value: [key] for key, value in fields_of(message["content"])}
        for call in message.get("tool_calls", ()):
            texts = [each["content"] for each in messages[:at]]
            values = values_of([Call(**call["function"])])
            is_derived = any(_may_be_derived(value, texts) for _, value in values)
            for place, value in values:
                keys[value].append(place.keys[-1])
                is_said = any(map(_mentions([value]).search, texts))
                catalog = place.entry_in(last_turn.catalogs)
                if is_derived or catalog or not is_said:
                    fixed.add(value)
    spoken = "\n".join(each["content"] for each in messages if each["role"] != "tool")
    has_escapes = any("\\u" in each["content"] for each in messages)
    amounts = [each for each in fields | keys if not isinstance(each, str | bool)]
    if any(each not in keys for each in amounts):
        fixed.update(amounts)
    names = " ".join(last_turn.schemas).casefold()
    return {
        value: list(dict.fromkeys(own))
        for value, own in (fields | keys).items()
        if value not in fixed
        and _is_distinctive(value)
        and str(value).casefold() not in names
        and (str(value).isascii() or not has_escapes)
        and _has_one_spelling(value, spoken)
    }


def _may_be_derived(value: Any, texts: list[str]) -> bool:
    if _DATE_OR_TIME.fullmatch(str(value)) or any(map(_mentions([value]).search, texts)):
        return False
    return value not in Said(texts)


def _is_distinctive(value: Any) -> bool:
    text = str(value)
    if _DATE_OR_TIME.fullmatch(text) or re.search(r'["\\\n]', text) or text != text.strip():
        return False
    return (4 if isinstance(value, str) else 3) <= len(text) <= _LONGEST


def _has_one_spelling(value: Value, spoken: str) -> bool:
    rest, count = _mentions([value]).subn("\n", spoken)
    if not (count and isinstance(value, str)):
        return bool(count) and value not in Said([rest])
    words, bare = re.findall(r"\w+", rest.casefold()), re.sub(r"\W", "", value.casefold())
    lengths = range(1, len(value.split()) + 2)
    runs = {"".join(words[at : at + length]) for at in range(len(words)) for length in lengths}
    return not get_close_matches(bare, runs, 1, _ALIKE)


def _spellings(value: Any) -> Iterator[str]:
    """Yield the value as it is, with spaces for underscores, and read out digit by digit."""
    yield (text := str(value))
    yield text.replace("_", " ")
    is_a_code = isinstance(value, str) and text.isascii() and text.isdecimal()
    yield " ".join(ONES[int(digit)] for digit in text) if is_a_code else text


def _mentions(values: Sequence[Any]) -> re.Pattern[str]:
    """Match the values as whole words, but not inside a longer number or as a JSON key."""
    spelled = dict.fromkeys(each for value in values for each in _spellings(value))
    either = "|".join(map(re.escape, sorted(spelled, key=len, reverse=True)))
    return re.compile(rf'(?<!\w)(?<!\d[.,:-])(?:{either})(?!\w|[.,:-]\d|"\s*:)', re.IGNORECASE)


class _Swap:
    def __init__(self, new: dict[Value, Value]) -> None:
        self._new, self._pattern = new, _mentions(list(new))
        self._texts: dict[str, tuple[str, str]] = {}
        for pair in new.items():
            for old, other in zip(*map(_spellings, pair), strict=True):
                self._texts.setdefault(old.casefold(), (old, other))

    def example(self, turn: Example) -> Example:
        return replace(
            turn,
            messages=list(map(self._message, turn.messages)),
            calls=list(map(self._call, turn.calls)),
            text=self._text(turn.text),
        )

    def _message(self, message: Message) -> Message:
        calls: Any = [
            each | {"function": vars(self._call(Call(**each["function"])))}
            for each in message.get("tool_calls", ())
        ]
        message = message | {"content": self._text(message["content"])}
        return message | {"tool_calls": calls} if calls else message

    def _call(self, call: Call) -> Call:
        def swapped(_: object, value: Any) -> Any:
            return self._text(value) if isinstance(value, str) else self._new.get(value, value)

        return with_values(call, swapped)

    def _text(self, text: str) -> str:
        def in_the_same_case(found: re.Match[str]) -> str:
            old, new = self._texts.get(found[0].casefold(), (found[0], found[0]))
            if found[0] == old:
                return new
            return new.lower() if found[0].islower() else new[:1].upper() + new[1:]

        return self._pattern.sub(in_the_same_case, text)
