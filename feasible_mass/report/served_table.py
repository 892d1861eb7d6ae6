"""Models behind a URL: their accuracy beside the others', and their latency."""

from feasible_mass.core.records import SERVED
from feasible_mass.evaluate.scoring.results import ModelRecord, Scores
from feasible_mass.report.table import Rows, Table, number, points, rate


def served_tables(scores: Scores, models: list[ModelRecord]) -> list[Table | str]:
    rows: Rows = [
        [
            cell.model,
            rate(cell, "accuracy"),
            *(number(each, ".3f") for each in cell.latency.values()),
        ]
        for cell in scores.cells
        if cell.decoding == SERVED and cell.latency
    ]
    if not rows:
        return []
    clients = next((each.clients for each in models if each.clients), None)
    parts: list[Table | str] = [
        Table(["Served", "Accurate %", "Seconds, p50", "Seconds, p95"], rows, name="served")
    ]
    parts += [f"Times are to a whole reply, with {clients} sent at once."] if clients else []
    gains: Rows = [[g.model, f"{g.baseline} {g.against}", points(g)] for g in scores.served_gains]
    header = ["Served", "Over", "Accuracy, points"]
    return parts + [Table(header, gains, 2, "served-gains")] * bool(gains)
