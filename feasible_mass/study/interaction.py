"""Is tuning plus constraining super-additive? The 2×2 of each checkpoint, under four grammars."""

import re
from dataclasses import replace
from itertools import product

from feasible_mass.decode.comparison import Comparison
from feasible_mass.records import CONSTRAINED, FREE, Json
from feasible_mass.report.figures import accuracy_series
from feasible_mass.report.plot import Plot
from feasible_mass.report.table import Table, number_text, points_text, rate_text
from feasible_mass.scoring.results import build_results
from feasible_mass.study.answer import Answer, estimate_series
from feasible_mass.study.lab import Lab


def run(lab: Lab) -> Answer:
    runner, names, grammars = lab.runner(), list(lab.sources), {}
    for is_parallel, whitespace in product(_call_settings(lab), ("fixed", "bounded")):
        data = replace(lab.data, rules=replace(lab.data.rules, parallel_tool_calls=is_parallel))
        comparison = Comparison(runner, [data], lab.plan(whitespace=whitespace))
        results = build_results(comparison.run(lab.progress), {})
        calls = "many-calls" if is_parallel else "one-call"
        grammars[f"{calls}-{whitespace}"] = [_row(results, name) for name in names]

    labels = _labels(names)
    figures = {f"cells-{name}": _cells_plot(name, rows, labels) for name, rows in grammars.items()}
    series = [
        estimate_series(name, style, (row["interaction"] for row in rows[1:]), 100)
        for style, (name, rows) in enumerate(grammars.items())
    ]
    plot = Plot("The interaction over checkpoints", series, "Checkpoint", "Interaction, points")
    note = (
        "The interaction is a model's gain from the grammar, which is those rescued less those "
        f"broken, less the same gain of {names[0]}."
    )
    parts: list[Table | str] = [_table(name, rows) for name, rows in grammars.items()]
    figures["interaction"] = plot.lines_over(labels[1:])
    models = runner.provenance()["models"]
    results = {"models": models, "grammars": grammars}
    return Answer(results, [*parts, note], figures)


def _call_settings(lab: Lab) -> list[bool]:
    if lab.data.examples[0].form:
        return [False]
    return [True] if any(len(each.calls) > 1 for each in lab.data.examples) else [False, True]


def _row(results: Json, name: str) -> Json:
    cells = {cell["decoding"]: cell for cell in results["cells"] if cell["model"] == name}
    primary = next((each for each in results["interaction"] if each["model"] == name), None)
    return {"model": name, **cells, "interaction": primary}


def _labels(names: list[str]) -> list[str]:
    """A checkpoint's step. Other models go by their place on the command line."""
    steps = [re.search(r"checkpoint-(\d+)/?$", name) for name in names[1:]]
    return ["0", *(step[1] if step else f"#{n}" for n, step in enumerate(steps, 2))]


def _table(grammar: str, rows: list[Json]) -> Table:
    header = ["Free %", "Constrained %", "Rescued", "Broken", "Tax", "Interaction"]
    lines = [
        [
            row["model"],
            *(rate_text(row[decoding], "accuracy") for decoding in (FREE, CONSTRAINED)),
            *(number_text(row[CONSTRAINED][key]) for key in ("rescued", "broken", "tax")),
            points_text(row["interaction"]),
        ]
        for row in rows
    ]
    return Table([grammar, *header], lines)


def _cells_plot(grammar: str, rows: list[Json], labels: list[str]) -> str:
    """Checkpoint 0 is the base, and so holds its two cells."""
    series = [
        accuracy_series(decoding, style, (row[decoding] for row in rows))
        for style, decoding in enumerate((FREE, CONSTRAINED))
    ]
    return Plot(f"Accuracy, {grammar}", series, "Checkpoint", "Accuracy, %").lines_over(labels)
