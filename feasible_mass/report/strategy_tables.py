"""The decoding strategies side by side: what each costs, and what it gains."""

from feasible_mass.core.records import SPENT
from feasible_mass.evaluate.scoring.results import Cell, DataSummary, StrategyContrast
from feasible_mass.report.table import Rows, Table, estimate, number, points, quantity, rate


def costs_table(cells: list[Cell], data: DataSummary) -> list[Table | str]:
    rows: Rows = [
        [
            *(cell.model, cell.decoding, rate(cell, "validity"), rate(cell, "accuracy")),
            quantity(cell.tax),
            *(number(cell.spent[key], ".2f" if key == "seconds" else ".0f") for key in SPENT),
        ]
        for cell in cells
        if cell.spent and not cell.latency
    ]
    header = ["Model", "Strategy", "Valid %", "Accurate %", "Tax", "Read", "Written", "Seconds"]
    note = "Tokens read and written, and seconds, are for an example, with all its drafts or tries."
    note += f" {data.formatter} formats the drafts." if data.formatter else ""
    return [Table(header, rows, 2, "strategies"), note] if rows else []


def gains_table(contrasts: list[StrategyContrast]) -> list[Table]:
    if not contrasts:
        return []
    rows: Rows = [[c.model, c.decoding, points(c.accuracy), estimate(c.tax)] for c in contrasts]
    header = ["Model", f"Over {contrasts[0].against}", "Accuracy, points", "Tax, nats"]
    return [Table(header, rows, 2, "strategy-gains")]
