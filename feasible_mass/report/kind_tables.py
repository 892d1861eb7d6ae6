"""Accuracy by what is due, by tool and by argument."""

from feasible_mass.core.records import Kind
from feasible_mass.evaluate.scoring.results import ArgumentScores, Cell
from feasible_mass.evaluate.scoring.verdict import calls_right
from feasible_mass.report.table import Entry, Rows, Table, percent, rate

KIND_TITLES: dict[Kind, str] = {
    "call": "Call due %",
    "no_call": "None due %",
    "after_result": "After result %",
}
_SCORES = ["Precision %", "Recall %", "F1 %"]
_MOST_TOOLS = 100  # with more, most have one example. results.json has them all


def kinds_table(cells: list[Cell]) -> list[Table]:
    """Return accuracy by kind, or no table where every reference is a call."""
    counts = {kind: each.n for kind, each in cells[0].by_kind.items() if each.n}
    if counts.keys() <= {"call"}:
        return []
    due = "call" in counts
    rows: Rows = [
        [
            *(cell.model, cell.decoding, *[calls_right(cell)] * due),
            *(rate(each, "accuracy") for each in (*(cell.by_kind[kind] for kind in counts), cell)),
        ]
        for cell in cells
    ]
    overall = 1 - counts.get("call", 0) / cells[0].n_referenced if cells[0].n_referenced else None
    never = [*(float(kind != "call") for kind in counts), overall]
    rows.append(["never calls", "", *[f"0 of {counts.get('call')}"] * due, *map(percent, never)])
    titles = [*["Calls right"] * due, *(KIND_TITLES[kind] for kind in counts), "All %"]
    return [Table(["Model", "Decoding", *titles], rows, 2 + due, "kinds")]


def arguments_table(cells: list[Cell]) -> list[Table]:
    rows: Rows = [
        [cell.model, cell.decoding, rate(due, "accuracy"), *_percentages(cell.arguments)]
        for cell in cells
        if (due := cell.by_kind["call"]).n
    ]
    header = ["Arguments", "Decoding", "Whole call %", *_SCORES]
    return [Table(header, rows, 2, "arguments")] if rows else []


def each_tool_table(cells: list[Cell]) -> list[Table]:
    """Return accuracy by the tool that is due, the last cell's weakest first."""
    tools = cells[-1].by_tool
    if not 1 < len(tools) <= _MOST_TOOLS:
        return []
    rows: Rows = [
        [name, own.n, *(percent(cell.by_tool[name].right / own.n) for cell in cells)]
        for name, own in sorted(tools.items(), key=lambda pair: pair[1].right / pair[1].n)
    ]
    header = ["Right %, by tool", "n", *(f"{cell.model} {cell.decoding}" for cell in cells)]
    return [Table(header, rows, name="each-tool")]


def each_argument_table(cells: list[Cell]) -> Table:
    """List the arguments that some reference has."""
    rows: Rows = [
        [cell.model, cell.decoding, str(each.tool), str(each.argument), due, *_percentages(each)]
        for cell in cells
        for each in cell.arguments.by_argument
        if (due := each.right + each.missed)
    ]
    return Table(["Model", "Decoding", "Tool", "Argument", "n", *_SCORES], rows, 4)


def _percentages(scores: ArgumentScores) -> list[Entry]:
    return [percent(scores.precision), percent(scores.recall), percent(scores.f1)]
