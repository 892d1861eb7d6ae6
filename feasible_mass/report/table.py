"""What the terminal, Markdown and the page draw, and how its figures are written."""

from dataclasses import dataclass

from feasible_mass.records import Json


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    label_columns: int = 1
    name: str = ""  # of its files in a report


@dataclass(frozen=True)
class Section:
    title: str
    parts: list[Table | str]


def rate_text(cell: Json, key: str) -> str:
    if cell[key] is None:
        return "-"
    low, high = cell[f"{key}_interval"]
    return f"{100 * cell[key]:.1f} [{100 * low:.0f}, {100 * high:.0f}]"


def estimate_text(found: Json | None, scale: float = 1, form: str = "+.2f") -> str:
    if not found or found["estimate"] is None:
        return "-"
    estimate, low, high = (f"{scale * found[key]:{form}}" for key in ("estimate", "low", "high"))
    return f"{estimate} [{low}, {high}]"


def points_text(found: Json | None) -> str:
    return estimate_text(found, 100, "+.1f")


def number_text(value: float | None) -> str:
    if value is None or isinstance(value, int):
        return "-" if value is None else str(value)
    return f"{value:.1e}" if 0 < value < 0.001 else f"{value:.{3 if value <= 1 else 2}f}"
