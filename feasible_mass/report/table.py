"""Tables of values, and how they are written for the terminal, Markdown, CSV and LaTeX.

Cells may hold names that users chose and text that models wrote, so every form escapes them.
"""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Self

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from feasible_mass.core.errors import printable
from feasible_mass.data.csv_records import no_formula
from feasible_mass.evaluate.scoring.intervals import Estimate
from feasible_mass.evaluate.scoring.results import RateName, Rates

_WIDTH = 100
_BREAK = "\N{LINE SEPARATOR}"
# Brackets matter only before a link's target, and an underscore only at the edge of a word.
_MARKUP = re.compile(r"[\\`*|<>&~$]|\](?=[(\[])|(?<![^\W_])_|_(?![^\W_])")
_LATEX = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\textasciigrave{}"},
    **{'"': r"\textquotedbl{}", "…": r"\ldots{}"},
    # At the start of a row, these would be read as options of the line break before it.
    **{"[": "{[}", "]": "{]}", "*": "{*}"},
}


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
Row = dict[str, Entry]  # by heading


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: Sequence[Sequence[Entry]]
    label_columns: int = 1  # the columns after these hold figures, and are aligned right
    name: str = ""  # of its files in a report

    @classmethod
    def of(cls, rows: list[Row], name: str = "", label_columns: int = 1) -> Self:
        """Build a table from rows that all have the same headings."""
        header = list(rows[0]) if rows else []
        return cls(header, [[row[title] for title in header] for row in rows], label_columns, name)

    @property
    def texts(self) -> list[list[str]]:
        return [list(map(str, row)) for row in self.rows]


Part = Table | str


@dataclass(frozen=True)
class Section:
    title: str
    parts: list[Part]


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
    """Show a value and its interval, in the format `form`. `ends` overrides it for the interval."""
    if not found:
        return Number("-")
    low, high = (f"{scale * end:{ends or form}}" for end in (found.low, found.high))
    text = f"{scale * found.estimate:{form}} [{low}, {high}]"
    return Number(text, found.estimate, (found.low, found.high), scale)


def rate(cell: Rates, name: RateName) -> Number:
    return estimate(cell.rate(name), 100, ".1f", ".0f")


def points(found: Estimate | None) -> Number:
    return estimate(found, 100, "+.1f")


def print_sections(sections: list[Section]) -> None:
    console = Console(width=_WIDTH)
    for section in sections:
        console.print(Text(f"\n{printable(section.title)}", style="bold"))
        for part in section.parts:
            console.print(Text(printable(part)) if isinstance(part, str) else _rich_table(part))


def _rich_table(table: Table) -> RichTable:
    drawn = RichTable(box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0), pad_edge=False)
    columns = zip(table.header, *table.texts, strict=True)
    if sum(max(map(len, column)) + 2 for column in columns) > _WIDTH:
        table = _narrowed(table)
    for index, title in enumerate(table.header):
        drawn.add_column(
            Text(_lines(title)),
            justify="left" if index < table.label_columns else "right",
            no_wrap=index >= table.label_columns,
            overflow="fold",
        )
    for row in table.texts:
        drawn.add_row(*(Text(_lines(cell)) for cell in row))
    return drawn


def _narrowed(table: Table) -> Table:
    """Put each figure and heading on two lines, to leave room for the names."""
    at = table.label_columns
    header = [re.sub(r" (?!%)", _BREAK, title, count=1) for title in table.header[at:]]
    rows = [[*row[:at], *(c.replace(" [", f"{_BREAK}[") for c in row[at:])] for row in table.texts]
    return replace(table, header=[*table.header[:at], *header], rows=rows)


def _lines(text: str) -> str:
    return "\n".join(map(printable, text.split(_BREAK)))


def markdown(sections: list[Section], level: int = 2) -> str:
    blocks = []
    for section in sections:
        blocks.append(f"{'#' * level} {escaped(section.title)}")
        blocks += [escaped(p) if isinstance(p, str) else markdown_table(p) for p in section.parts]
    return "\n\n".join(blocks) + "\n"


def markdown_table(table: Table) -> str:
    rule = ["---" if i < table.label_columns else "---:" for i in range(len(table.header))]
    header, *rows = ([escaped(cell) for cell in row] for row in (table.header, *table.texts))
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))


def as_csv(table: Table) -> str:
    """Return CSV with the figures in full precision, and a column for each end of an interval."""
    columns: list[list[str]] = []
    for at, title in enumerate(table.header):
        values, lows, highs = zip(*(_exact(row[at]) for row in table.rows), strict=True)
        if any(values) or not any(lows):
            columns.append([_no_formula(title), *values])
        if any(lows):
            columns += [
                [_no_formula(f"{title} low"), *lows],
                [_no_formula(f"{title} high"), *highs],
            ]
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(zip(*columns, strict=True))
    return text.getvalue()


def _exact(entry: Entry) -> list[str]:
    """Return the entry's value and its interval's ends. An undefined one is empty."""
    if not isinstance(entry, Number):
        return [_no_formula(entry) if isinstance(entry, str) else str(entry), "", ""]
    # In floats, 100 * 0.3424 is 34.239999999999995.
    figures = entry.value, *(entry.interval or (None, None))
    return [
        "" if x is None else f"{(Decimal(str(x + 0)) * entry.scale).normalize():f}" for x in figures
    ]


def _no_formula(cell: str) -> str:
    return no_formula(printable(cell))


def as_latex(table: Table) -> str:
    def line(row: list[str]) -> str:
        cells = ("".join(_LATEX.get(c, c) for c in printable(cell)) for cell in row)
        return " & ".join(cells) + r" \\"

    alignment = "l" * table.label_columns + "r" * (len(table.header) - table.label_columns)
    lines = [
        r"% Needs \usepackage{booktabs} and \usepackage[T1]{fontenc}.",
        rf"\begin{{tabular}}{{{alignment}}}",
        *(r"\toprule", line(table.header), r"\midrule", *map(line, table.texts), r"\bottomrule"),
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"
