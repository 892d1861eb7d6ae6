"""A table as CSV and as LaTeX. Names that users chose, and models' text, stay text in both."""

import csv
import io
from decimal import Decimal

from feasible_mass.core.errors import printable
from feasible_mass.report.table import Entry, Number, Table

_LATEX = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\textasciigrave{}"},
    **{'"': r"\textquotedbl{}", "…": r"\ldots{}"},
    # At the start of a row, these would be read as options of the line break before it.
    **{"[": "{[}", "]": "{]}", "*": "{*}"},
}


def as_csv(table: Table) -> str:
    """Return CSV with the figures in full precision, and a column for each end of an interval."""
    columns: list[list[str]] = []
    for at, title in enumerate(table.header):
        values, lows, highs = zip(*(_exact(row[at]) for row in table.rows), strict=True)
        if any(values) or not any(lows):
            columns.append([_inert(title), *values])
        if any(lows):
            columns += [[_inert(f"{title} low"), *lows], [_inert(f"{title} high"), *highs]]
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(zip(*columns, strict=True))
    return text.getvalue()


def _exact(entry: Entry) -> list[str]:
    """Return the entry's value and its interval's ends. One that is undefined is empty."""
    if not isinstance(entry, Number):
        return [_inert(entry) if isinstance(entry, str) else str(entry), "", ""]
    # In floats, 100 * 0.3424 is 34.239999999999995.
    figures = entry.value, *(entry.interval or (None, None))
    return [
        "" if x is None else f"{(Decimal(str(x + 0)) * entry.scale).normalize():f}" for x in figures
    ]


def _inert(cell: str) -> str:
    """Quote a cell that begins like a formula, which a spreadsheet would run."""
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
        *(r"\toprule", line(table.header), r"\midrule", *map(line, table.texts), r"\bottomrule"),
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"
