"""Tables of values, from which every form is drawn: terminal, Markdown, page, CSV and LaTeX."""

from collections.abc import Sequence
from dataclasses import dataclass

from feasible_mass.evaluate.scoring.intervals import Estimate
from feasible_mass.evaluate.scoring.results import RateName, Rates


@dataclass(frozen=True)
class Number:
    """A figure as it is shown, with its exact value and interval, which `scale` multiplies."""

    text: str
    value: float | None = None
    interval: tuple[float, float] | None = None
    scale: int = 1

    def __str__(self) -> str:
        return self.text


Entry = str | int | Number
Rows = list[list[Entry]]


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: Sequence[Sequence[Entry]]
    label_columns: int = 1
    name: str = ""  # of its files in a report

    @property
    def texts(self) -> list[list[str]]:
        return [list(map(str, row)) for row in self.rows]


@dataclass(frozen=True)
class Section:
    title: str
    parts: list[Table | str]


def number(value: float | None, form: str = ".2f", scale: int = 1) -> Number:
    return Number("-" if value is None else f"{scale * value + 0:{form}}", value, None, scale)


def percent(share: float | None) -> Number:
    return number(share, ".1f", 100)


def quantity(value: float | None) -> Number:
    """Show a count as it is, and anything else with as many digits as its size calls for."""
    if value is None or isinstance(value, int):
        return number(value, "d")
    return number(value, ".1e" if 0 < value < 0.001 else ".3f" if value <= 1 else ".2f")


def estimate(found: Estimate | None, scale: int = 1, form: str = "+.2f", ends: str = "") -> Number:
    """Show a value and its interval, whose `ends` may have a form of their own."""
    if not found:
        return Number("-")
    low, high = (f"{scale * end:{ends or form}}" for end in (found.low, found.high))
    text = f"{scale * found.estimate:{form}} [{low}, {high}]"
    return Number(text, found.estimate, (found.low, found.high), scale)


def rate(cell: Rates, name: RateName) -> Number:
    return estimate(cell.rate(name), 100, ".1f", ".0f")


def points(found: Estimate | None) -> Number:
    return estimate(found, 100, "+.1f")
