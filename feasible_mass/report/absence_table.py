"""Requests for what a catalogue lacks: who calls all the same, and which signal warns of them."""

from feasible_mass.evaluate.scoring.results import Cell, DataSummary
from feasible_mass.report.table import Rows, Table, estimate

_SIGNALS = {"tax": "AUROC of tax", "log_p": "of log p", "distance": "of distance"}
_NOTE = (
    "Absent requests ask for no entry of the catalogue, so any valid call is wrong. An AUROC is "
    "the chance that such a request's value scores higher than a present one's."
)


def absence_table(cells: list[Cell], data: DataSummary) -> list[Table | str]:
    rows: Rows = [
        [
            *(cell.model, cell.decoding, f"{own.absent_called} of {own.absent}"),
            f"{own.present_abstained} of {own.present}",
            *(estimate(own.auroc.get(key), 1, ".2f") for key in _SIGNALS),
        ]
        for cell in cells
        if (own := cell.absence)
    ]
    header = ["Model", "Decoding", "Absent, called", "Present, refused", *_SIGNALS.values()]
    chosen = [
        f"On the development data, {model} gets {'no ' * (value is None)}{key}"
        + ("." if value is None else f" {value:g}.")
        for model, own in data.thresholds.items()
        for key, value in own.items()
    ]
    return [Table(header, rows, 2, "absence"), _NOTE, *chosen] if rows else [*chosen]
