"""Do smaller models have lower Z? Two sizes, before and after tuning, each with its own prompt."""

from feasible_mass.decode.comparison import Comparison
from feasible_mass.records import CONSTRAINED, Json, Sample
from feasible_mass.report.figures import accuracy_series
from feasible_mass.report.plot import Plot
from feasible_mass.report.table import Table, estimate_text, number_text, points_text, rate_text
from feasible_mass.scoring.cells import summarise_cell
from feasible_mass.scoring.strategies import accuracy_gain, tax_change
from feasible_mass.study.answer import Answer
from feasible_mass.study.lab import Lab, mean_of

_MASS = {"tax": "Tax", "mean_z": "Mean Z", "min_z": "Min Z", "reference_tax": "Reference tax"}


def run(lab: Lab) -> Answer:
    small, small_tuned, large, large_tuned = lab.sources
    replies = lab.data.rules.tool_choice == "auto"
    samples = {name: _cell(lab, name, CONSTRAINED) for name in lab.sources}
    drafted = f"{small}, dccd"
    samples[drafted] = _cell(lab, small, "dccd")
    cells = {name: summarise_cell(each, replies) for name, each in samples.items()}
    pairs = [(small, large), (small_tuned, large_tuned), (small_tuned, large), (drafted, large)]
    contrasts: list[Json] = [
        {"model": one, "against": other}
        | {"accuracy": accuracy_gain(samples[one], samples[other])}
        | {"tax": tax_change(samples[one], samples[other], replies)}
        | {"reference_tax": _reference_change(samples[one], samples[other])}
        for one, other in pairs
    ]

    cell_rows = [
        [name, rate_text(cell, "accuracy"), *(number_text(cell[key]) for key in _MASS)]
        for name, cell in cells.items()
    ]
    contrast_rows = [
        [
            *(each["model"], each["against"], points_text(each["accuracy"])),
            *(estimate_text(each[key]) for key in ("tax", "reference_tax")),
        ]
        for each in contrasts
    ]
    sides = {"untuned": (small, large), "tuned": (small_tuned, large_tuned)}
    series = [
        accuracy_series(side, style, (cells[name] for name in names))
        for style, (side, names) in enumerate(sides.items())
    ]
    plot = Plot("Constrained accuracy by size", series, "Model", "Accuracy, %")
    return Answer(
        {"cells": cells, "contrasts": contrasts},
        [
            Table(["Constrained", "Accurate %", *_MASS.values()], cell_rows),
            Table(["This", "less that", "Accuracy", "Tax", "Reference tax"], contrast_rows, 2),
        ],
        {"sizes": plot.lines_over(["smaller", "larger"])},
    )


def _cell(lab: Lab, name: str, decoding: str) -> list[Sample]:
    plan = lab.plan(decodings=[] if decoding == CONSTRAINED else [decoding])
    (scored,) = Comparison(lab.runner(name), [lab.data], plan).run(lab.progress)
    return [sample for sample in scored.samples if sample.output.decoding == decoding]


def _reference_change(cell: list[Sample], other: list[Sample]) -> Json | None:
    changes = [
        (sum(second) - sum(first), a.example.cluster)
        for a, b in zip(cell, other, strict=True)
        if (first := a.output.reference_log_z) and (second := b.output.reference_log_z)
    ]
    return mean_of([change for change, _ in changes], [cluster for _, cluster in changes])
