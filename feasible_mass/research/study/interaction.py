"""Is tuning plus constraining super-additive? The 2×2 of each checkpoint, under four grammars."""

import re
from dataclasses import replace
from itertools import product

from feasible_mass.core.files import Stored
from feasible_mass.core.records import CONSTRAINED, FREE
from feasible_mass.evaluate.scoring.intervals import Estimate
from feasible_mass.evaluate.scoring.results import Cell, Interaction, Scores
from feasible_mass.evaluate.scoring.summary import summarise
from feasible_mass.report.figures import accuracy_series, estimate_series
from feasible_mass.report.plot import Plot
from feasible_mass.report.table import Rows, Table, points, quantity, rate
from feasible_mass.research.study.experiment import Experiment, ExperimentResult


class Checkpoint(Stored):
    model: str
    free: Cell
    constrained: Cell
    interaction: Interaction | None

    @property
    def found(self) -> Estimate | None:
        return self.interaction.found if self.interaction else None


def run(experiment: Experiment) -> ExperimentResult:
    runner, names, grammars = experiment.runner(), list(experiment.sources), {}
    for is_parallel, whitespace in product(_call_settings(experiment), ("fixed", "bounded")):
        data = replace(
            experiment.data, rules=replace(experiment.data.rules, parallel_tool_calls=is_parallel)
        )
        scores = summarise([replace(experiment, data=data).compare(runner, whitespace=whitespace)])
        calls = "many-calls" if is_parallel else "one-call"
        grammars[f"{calls}-{whitespace}"] = [_row(scores, name) for name in names]

    labels = _labels(names)
    figures = {f"cells-{name}": _cells_plot(name, rows, labels) for name, rows in grammars.items()}
    series = [
        estimate_series(name, style, (row.found for row in rows[1:]), 100)
        for style, (name, rows) in enumerate(grammars.items())
    ]
    plot = Plot("The interaction over checkpoints", series, "Checkpoint", "Interaction, points")
    note = (
        "A model's gain from the grammar is rescued minus broken. The interaction is that gain "
        f"minus the gain of {names[0]}."
    )
    parts: list[Table | str] = [_table(name, rows) for name, rows in grammars.items()]
    figures["interaction"] = plot.lines_over(labels[1:])
    findings = {"models": runner.model_records(), "grammars": grammars}
    return ExperimentResult(findings, [*parts, note], figures)


def _call_settings(experiment: Experiment) -> list[bool]:
    """Return the values of `parallel_tool_calls` that the data allows."""
    if experiment.data.examples[0].form:
        return [False]
    needs_several = any(len(each.calls) > 1 for each in experiment.data.examples)
    return [True] if needs_several else [False, True]


def _row(scores: Scores, name: str) -> Checkpoint:
    own = scores.where(model=name)
    (free, constrained), primary = own.cells, next(iter(own.interaction), None)
    return Checkpoint(model=name, free=free, constrained=constrained, interaction=primary)


def _labels(names: list[str]) -> list[str]:
    """Return each checkpoint's step. Other models are numbered by position."""
    steps = [re.search(r"checkpoint-(\d+)/?$", name) for name in names[1:]]
    return ["0", *(step[1] if step else f"#{n}" for n, step in enumerate(steps, 2))]


def _table(grammar: str, rows: list[Checkpoint]) -> Table:
    header = ["Free %", "Constrained %", "Rescued", "Broken", "Tax", "Interaction"]
    lines: Rows = [
        [
            *(row.model, rate(row.free, "accuracy"), rate(cell := row.constrained, "accuracy")),
            *(*map(quantity, (cell.rescued, cell.broken, cell.tax)), points(row.found)),
        ]
        for row in rows
    ]
    return Table([grammar, *header], lines)


def _cells_plot(grammar: str, rows: list[Checkpoint], labels: list[str]) -> str:
    """Plot both cells by checkpoint, of which 0 is the base."""
    series = [
        accuracy_series(decoding, style, (getattr(row, decoding) for row in rows))
        for style, decoding in enumerate((FREE, CONSTRAINED))
    ]
    return Plot(f"Accuracy, {grammar}", series, "Checkpoint", "Accuracy, %").lines_over(labels)
