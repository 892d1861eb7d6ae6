"""Accuracy by what is due, and by argument."""

from feasible_mass.records import Json
from feasible_mass.report.table import Table, rate_text
from feasible_mass.scoring.verdict import calls_right

_KINDS = {"call": "Call due %", "no_call": "None due %", "after_result": "After result %"}
_SCORES = {"precision": "Precision %", "recall": "Recall %", "f1": "F1 %"}


def kinds_table(cells: list[Json]) -> list[Table]:
    """Only where some reference is a reply, since a model then scores without ever calling."""
    counts = {kind: each["n"] for kind, each in cells[0].get("by_kind", {}).items() if each["n"]}
    if not (replies := sum(counts.values()) - counts.get("call", 0)):
        return []
    due = "call" in counts
    rows = [
        [
            *(cell["model"], cell["decoding"], *[calls_right(cell)] * due),
            *(rate_text(cell["by_kind"][kind], "accuracy") for kind in counts),
            rate_text(cell, "accuracy"),
        ]
        for cell in cells
    ]
    never = ["0.0" if kind == "call" else "100.0" for kind in counts]
    overall = f"{100 * replies / sum(counts.values()):.1f}"
    rows.append(["never calls", "", *[f"0 of {counts.get('call')}"] * due, *never, overall])
    header = [
        "Model",
        "Decoding",
        *["Calls right"] * due,
        *(_KINDS[kind] for kind in counts),
        "All %",
    ]
    return [Table(header, rows, 2 + due, "kinds")]


def arguments_table(cells: list[Json]) -> list[Table]:
    if not cells[0].get("by_kind", {}).get("call", {}).get("n"):
        return []
    rows = [
        [
            *(cell["model"], cell["decoding"], rate_text(cell["by_kind"]["call"], "accuracy")),
            *_percentages(cell["arguments"]),
        ]
        for cell in cells
    ]
    header = ["Arguments", "Decoding", "Whole call %", *_SCORES.values()]
    return [Table(header, rows, 2, "arguments")]


def each_argument_table(cells: list[Json]) -> Table:
    """Of the arguments that some reference has."""
    rows = [
        [c["model"], c["decoding"], each["tool"], each["argument"], str(due), *_percentages(each)]
        for c in cells
        for each in c["arguments"]["by_argument"]
        if (due := each["right"] + each["missed"])
    ]
    return Table(["Model", "Decoding", "Tool", "Argument", "n", *_SCORES.values()], rows, 4)


def _percentages(scores: Json) -> list[str]:
    return ["-" if scores[key] is None else f"{100 * scores[key]:.1f}" for key in _SCORES]
