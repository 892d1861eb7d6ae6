"""The decoding strategies side by side: what each costs, and what it gains."""

from feasible_mass.records import Json
from feasible_mass.report.table import Table, estimate_text, number_text, points_text, rate_text


def costs_table(cells: list[Json], data: Json) -> list[Table | str]:
    rows = [
        [
            *(cell["model"], cell["decoding"]),
            *(rate_text(cell, "validity"), rate_text(cell, "accuracy"), number_text(cell["tax"])),
            *(f"{spent['prompt_tokens']:.0f}", f"{spent['new_tokens']:.0f}"),
            f"{spent['seconds']:.2f}",
        ]
        for cell in cells
        if (spent := cell.get("spent"))
    ]
    header = ["Model", "Strategy", "Valid %", "Accurate %", "Tax", "Read", "Written", "Seconds"]
    note = "Tokens read and written, and seconds, are for an example, with all its drafts or tries."
    note += f" {data['formatter']} formats the drafts." if "formatter" in data else ""
    return [Table(header, rows, 2, "strategies"), note] if rows else []


def gains_table(contrasts: list[Json]) -> list[Table | str]:
    rows = [
        [c["model"], c["decoding"], points_text(c["accuracy"]), estimate_text(c["tax"])]
        for c in contrasts
    ]
    if not rows:
        return []
    header = ["Model", f"Over {contrasts[0]['against']}", "Accuracy, points", "Tax, nats"]
    return [Table(header, rows, 2, "strategy-gains")]
