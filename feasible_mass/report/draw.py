"""Sections as terminal text and as Markdown. Names that users chose stay text in both."""

import re
from dataclasses import replace

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from feasible_mass.core.errors import printable
from feasible_mass.report.table import Section, Table

WIDTH = 100
_BREAK = "\N{LINE SEPARATOR}"
# Brackets matter only before a link's target, and an underscore only at the edge of a word.
_MARKUP = re.compile(r"[\\`*|<>&~$]|\](?=[(\[])|(?<![^\W_])_|_(?![^\W_])")


def print_sections(sections: list[Section]) -> None:
    console = Console(width=WIDTH)
    for section in sections:
        console.print(Text(f"\n{printable(section.title)}", style="bold"))
        for part in section.parts:
            console.print(Text(printable(part)) if isinstance(part, str) else _rich_table(part))


def _rich_table(table: Table) -> RichTable:
    drawn = RichTable(box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0), pad_edge=False)
    columns = zip(table.header, *table.texts, strict=True)
    if sum(max(map(len, column)) + 2 for column in columns) > WIDTH:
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
    """Return the table with its figures and headings on two lines, which leaves the names room."""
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
