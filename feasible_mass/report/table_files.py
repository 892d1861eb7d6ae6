"""A table as CSV and as LaTeX. Names that users chose, and models' text, stay text in both."""

import csv
import io
import re

from feasible_mass.errors import printable
from feasible_mass.report.table import Table

_NUMBER = r"[+-]?\d+(?:\.\d+)?(?:e[+-]\d+)?"
_WITH_INTERVAL = re.compile(rf"(?:({_NUMBER}) )?\[({_NUMBER}), ({_NUMBER})\]")
_LATEX = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\textasciigrave{}"},
    **{'"': r"\textquotedbl{}", "…": r"\ldots{}"},
    # At the start of a row, these would be read as options of the line break before it.
    **{"[": "{[}", "]": "{]}", "*": "{*}"},
}


def as_csv(table: Table) -> str:
    """An interval's ends get columns of their own, and a figure that is undefined is empty."""
    columns: list[list[str]] = []
    for index, title in enumerate(table.header):
        cells = [row[index] for row in table.rows]
        if index < table.label_columns:
            columns.append([_inert(cell) for cell in (title, *cells)])
        elif any(found := list(map(_WITH_INTERVAL.fullmatch, cells))):
            for group, end in enumerate(("", " low", " high"), 1):
                if any(values := [each[group] if each else None for each in found]):
                    columns.append([title + end, *(value or "" for value in values)])
        else:
            columns.append([title, *(c if re.fullmatch(_NUMBER, c) else "" for c in cells)])
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(zip(*columns, strict=True))
    return text.getvalue()


def _inert(cell: str) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    cell = printable(cell)
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def as_latex(table: Table) -> str:
    def line(row: list[str]) -> str:
        cells = ("".join(_LATEX.get(c, c) for c in printable(cell)) for cell in row)
        return " & ".join(cells) + r" \\"

    alignment = "l" * table.label_columns + "r" * (len(table.header) - table.label_columns)
    lines = [
        r"% Needs \usepackage{booktabs} and \usepackage[T1]{fontenc}.",
        rf"\begin{{tabular}}{{{alignment}}}",
        *(r"\toprule", line(table.header), r"\midrule", *map(line, table.rows), r"\bottomrule"),
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"
