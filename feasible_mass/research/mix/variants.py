"""Derives new requests from one: with other values, with a list, or with repeated calls."""

import random
import re
from collections import defaultdict
from dataclasses import replace
from typing import Any

from feasible_mass.core.records import Json
from feasible_mass.data.synthetic.values import words_of
from feasible_mass.research.mix.requests import Request, Slot, is_number

EXAMPLES = re.compile(r" ?\(e\.g\.,? ([^()]*)\)")
_NUMBER_WORDS = ("two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")

_CALL_COUNTS = (2, 2, 2, 2, 3, 3, 4)
_JOINS = ("Also, ", "Then ", "After that, ", "And ", "Next, ", "In addition, ", "", "")
_AGAIN = (
    "Do the same for {}.",
    "Then repeat that with {}.",
    "I also need it for {}.",
    "What about {}?",
    "After that, try {}.",
    "Can you also do it with {}?",
    "Same again for {}, please.",
)
_CLAUSES = ("{key} {value}", "a {key} of {value}", "{value} as the {key}", "the {key} {value}")
_LEAD = re.compile(r"\b(?:for|of|with|in|at|from|on|about|to|between|by)\b(?: [\w'-]+){0,4} \W?$")
_UNIT = re.compile(
    r"%|['\"]| (?!(?:and|or|with|for|in|at|to|from|on|by|as|of|the|is|using)\b)[a-z][\w/]*"
)


def examples_in(schema: Any) -> list[str]:
    found = EXAMPLES.search(schema.get("description", ""))
    listed = (each.strip(" '\"") for each in found[1].split(", ")) if found else ()
    return [each for each in listed if each and not each.startswith("etc")]


class Values:
    """Draws other values for an argument, and writes them as people do."""

    def __init__(self, requests: list[Request], rng: random.Random) -> None:
        self._rng = rng
        self._seen: dict[str, list[str]] = defaultdict(list)  # by the words of the argument's name
        for request in requests:
            for slot in request.slots():
                if isinstance(value := request.calls[0][slot.key], str):
                    self._seen[words_of(slot.key)].append(value)

    def others(self, request: Request, key: str, count: int) -> list[Any]:
        """Return `count` distinct values that differ from the request's, or [] if too few exist."""
        value, schema = request.calls[0][key], request.properties[key]
        if "enum" in schema:
            pool = schema["enum"]
        elif is_number(value):
            low, high = schema.get("minimum", -1e300), schema.get("maximum", 1e300)
            pool = [n for n in (self._near(value) for _ in range(12)) if low <= n <= high]
        elif re.fullmatch(r"\d{4}-\d\d-\d\d", value):
            months = self._rng.sample(range(1, 13), 6)
            pool = [f"{value[:4]}-{month:02}-{self._rng.randint(1, 28):02}" for month in months]
        elif year := re.search(r"(?<!\d)(19|20)\d\d$", value):
            pool = [f"{value[:-4]}{self._near(int(year[0]))}" for _ in range(8)]
        elif re.fullmatch(r"[A-Za-z#_-]*\d{2,}[A-Za-z]*", value):
            pool = [re.sub(r"\d", lambda _: self._rng.choice("123456789"), value) for _ in range(6)]
        else:
            pool = examples_in(schema)
            if len(pool) <= count:
                pool += [v for v in self._seen[words_of(key)] if _looks_alike(v, value)]
        distinct = {str(each).lower(): each for each in pool}
        distinct.pop(str(value).lower(), None)
        return self._rng.sample([*distinct.values()], count) if len(distinct) >= count else []

    def written(self, value: Any, like: str) -> str:
        """Return the value as text, formatted like `like`, the request's own value."""
        if not is_number(value):
            return value
        if value in range(2, 11) and like.isdigit() and self._rng.random() < 0.15:
            return _NUMBER_WORDS[int(value) - 2]
        return f"{value:,}" if "," in like else str(value)

    def _near(self, value: float) -> float:
        if isinstance(value, int) and 1000 < value < 2040 and value % 100:
            return value + self._rng.randint(-12, 4)  # most likely a year
        scaled = (value or 1) * self._rng.uniform(0.3, 2.5)
        if isinstance(value, float):
            return round(scaled, min(4, len(f"{value:f}".rstrip("0").partition(".")[2]))) or value
        zeros = len(str(value)) - len(str(value).rstrip("0"))
        return int(round(scaled + self._rng.randint(0, 3), -max(0, zeros - 1))) or value


def _looks_alike(first: str, second: str) -> bool:
    return first[0].isupper() == second[0].isupper() and first[0].isdigit() == second[0].isdigit()


def _listed(parts: list[str], rng: random.Random) -> str:
    if len(parts) == 1:
        return parts[0]
    links = [" and "] if len(parts) == 2 else [" and ", ", and "]
    return ", ".join(parts[:-1]) + rng.choice(links) + parts[-1]


def joined(texts: list[str], rng: random.Random) -> str:
    """Join whole requests into one text."""
    whole = texts[0]
    for text in texts[1:]:
        join = rng.choice(_JOINS)
        lowers = join and not re.match(r"I\b|.[A-Z]", text)
        whole += f" {join}{text[0].lower() if lowers else text[0]}{text[1:]}"
    return whole


class Variants:
    """Each method returns None if none of the request's values can be varied."""

    def __init__(self, requests: list[Request], rng: random.Random) -> None:
        self._values, self._rng = Values(requests, rng), rng

    def with_other_values(self, request: Request) -> Request | None:
        if not (drawn := self._draw(request, 1, most_slots=4)):
            return None
        slots, calls = drawn
        text = self._with_values(request, slots, calls[1], 0, len(request.text))
        return replace(request, text=text, calls=calls[1:])

    def with_a_list(self, request: Request) -> Request | None:
        """Return a request for several values in one call, with a schema that takes an array."""
        if not (drawn := self._draw(request, self._rng.choice((1, 1, 2, 2, 3, 4)), most_slots=1)):
            return None
        (slot,), calls = drawn
        schema, values = request.properties[slot.key], [call[slot.key] for call in calls]
        about = schema.get("description", "")
        array = {
            "type": "array",
            "items": {key: value for key, value in schema.items() if key in ("type", "enum")},
            "description": re.sub(r"^(The |A |An )?", "A list of ", about, count=1),
        }
        key = slot.key
        if key[-1] not in "sy" and self._rng.random() < 0.7:
            key += "s"
        parameters = request.tool["parameters"] | {
            "properties": _renamed_key(request.properties, slot.key, key, array),
            "required": [
                key if each == slot.key else each
                for each in request.tool["parameters"].get("required", [])
            ],
        }
        text = self._listing(request, [slot], calls)
        if is_number(values[0]) and self._rng.random() < 0.4:
            text = f"{request.text[: slot.start]}{values}{request.text[slot.end :]}"
        tool = request.tool | {"parameters": parameters}
        call = _renamed_key(calls[0], slot.key, key, values)
        return replace(request, tool=tool, text=text, calls=[call])

    def repeated(self, request: Request) -> Request | None:
        if request.earlier:
            return None
        form = self._rng.choice(
            [self._listing] * 4 + [self._in_clauses] * 4 + [self._again] * 2 + [self._restated] * 2
        )
        most_slots = self._rng.choice((1, 1, 1, 2)) if form == self._listing else 3
        count = 2 if form == self._restated else self._rng.choice(_CALL_COUNTS)
        drawn = self._draw(request, count - 1, most_slots) or self._draw(request, 1, most_slots)
        return drawn and replace(request, text=form(request, *drawn), calls=drawn[1])

    def _draw(
        self, request: Request, count: int, most_slots: int
    ) -> tuple[list[Slot], list[Json]] | None:
        """Return the slots that vary, and the request's own call followed by `count` others."""
        others = {slot: self._values.others(request, slot.key, count) for slot in request.slots()}
        if not (usable := [slot for slot in others if others[slot]]):
            return None
        size = min(len(usable), max(self._rng.randint(1, most_slots) for _ in range(2)))
        slots, own = sorted(self._rng.sample(usable, size)), request.calls[0]
        return slots, [own, *(own | {s.key: others[s][n] for s in slots} for n in range(count))]

    def _with_values(
        self, request: Request, slots: list[Slot], call: Json, start: int, end: int
    ) -> str:
        """Return `text[start:end]` with the call's values in its slots."""
        text = ""
        for slot in slots:
            own = request.text[slot.start : slot.end]
            text += request.text[start : slot.start] + self._values.written(call[slot.key], own)
            start = slot.end
        return text + request.text[start:end]

    def _listing(self, request: Request, slots: list[Slot], calls: list[Json]) -> str:
        """Word the calls as a list: "in Oslo and Quito"."""
        text = request.text
        for slot in reversed(slots):
            start = slot.start - (text[slot.start - 1 : slot.start] in ("'", '"', "$"))
            end = slot.end + (text[slot.end : slot.end + 1] in ("'", '"', "%"))
            if is_number(calls[0][slot.key]) and self._rng.random() < 0.5:
                end = _past_the_unit(text, slot)
            parts = [self._with_values(request, [slot], call, start, end) for call in calls]
            closing = " respectively" if slot == slots[-1] != slots[0] else ""
            text = text[:start] + _listed(parts, self._rng) + closing + text[end:]
        return text

    def _in_clauses(self, request: Request, slots: list[Slot], calls: list[Json]) -> str:
        """Word the calls as clauses: "in Oslo for 3 days, and in Quito for 5 days"."""
        text = request.text
        lead = _LEAD.search(text[: slots[0].start])
        if not lead or re.search(r"[.?!] ", text[lead.start() : slots[-1].end]):
            return self._again(request, slots, calls)
        start, last = lead.start(), slots[-1]
        end = last.end + (text[last.end : last.end + 1] in ("'", '"'))
        if is_number(calls[0][last.key]):
            end = _past_the_unit(text, last)
        *first, final = (self._with_values(request, slots, call, start, end) for call in calls)
        link = self._rng.choice((" and ", ", and ", ", and also ", ", then ", " as well as "))
        return text[:start] + ", ".join(first) + link + final + text[end:]

    def _again(self, request: Request, slots: list[Slot], calls: list[Json]) -> str:
        """Word the calls as a follow-up: "Do the same for Quito"."""
        is_plain = len(slots) == 1 and not is_number(calls[0][slots[0].key])
        clause = "{value}" if is_plain else self._rng.choice(_CLAUSES)
        parts = [
            " and ".join(clause.format(key=words_of(s.key), value=call[s.key]) for s in slots)
            for call in calls[1:]
        ]
        if len(slots) == 1:
            parts = [_listed(parts, self._rng)]
        return " ".join([request.text, *(self._rng.choice(_AGAIN).format(p) for p in parts)])

    def _restated(self, request: Request, slots: list[Slot], calls: list[Json]) -> str:
        texts = [self._with_values(request, slots, call, 0, len(request.text)) for call in calls]
        return joined(texts, self._rng)


def _past_the_unit(text: str, slot: Slot) -> int:
    unit = _UNIT.match(text, slot.end)
    return unit.end() if unit else slot.end


def _renamed_key(mapping: Json, old_key: str, key: str, value: Any) -> Json:
    return dict((key, value) if k == old_key else (k, v) for k, v in mapping.items())
