"""Other values for an argument, and the ways in which people write them."""

import random
import re
from collections import defaultdict
from typing import Any

from feasible_mass.data.synthetic.schema_values import words_of
from feasible_mass.research.mix.requests import Request, is_number

EXAMPLES = re.compile(r" ?\(e\.g\.,? ([^()]*)\)")
_NUMBER_WORDS = ("two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")


def examples_in(schema: Any) -> list[str]:
    found = EXAMPLES.search(schema.get("description", ""))
    listed = (each.strip(" '\"") for each in found[1].split(", ")) if found else ()
    return [each for each in listed if each and not each.startswith("etc")]


class Values:
    def __init__(self, requests: list[Request], rng: random.Random) -> None:
        self._rng = rng
        self._seen: dict[str, list[str]] = defaultdict(list)  # by the words of the argument's name
        for request in requests:
            for slot in request.slots():
                if isinstance(value := request.calls[0][slot.key], str):
                    self._seen[words_of(slot.key)].append(value)

    def others(self, request: Request, key: str, count: int) -> list[Any]:
        """Return that many values that differ from the request's and from each other, or none."""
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
        """Return the value as text, in the manner of `like`, the request's own value."""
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
