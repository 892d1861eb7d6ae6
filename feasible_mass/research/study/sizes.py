"""Do smaller models have lower Z?

Compares two sizes before and after tuning, each with its own prompt. Any further models are
compared with the larger one.
"""

from feasible_mass.core.files import Stored
from feasible_mass.core.records import CONSTRAINED, Sample
from feasible_mass.evaluate.scoring.cells import summarise_cell
from feasible_mass.evaluate.scoring.intervals import Mean, unbounded_mean
from feasible_mass.evaluate.scoring.summary import accuracy_gain, tax_change
from feasible_mass.report.figures import accuracy_series
from feasible_mass.report.plot import Plot
from feasible_mass.report.table import Rows, Table, estimate, points, quantity, rate
from feasible_mass.research.study.experiment import Experiment, ExperimentResult

_MASS = {"tax": "Tax", "mean_z": "Mean Z", "min_z": "Min Z", "reference_tax": "Reference tax"}


class SizeContrast(Stored):
    model: str
    against: str
    accuracy: Mean | None
    tax: Mean | None
    reference_tax: Mean | None


def run(experiment: Experiment) -> ExperimentResult:
    small, small_tuned, large, large_tuned, *others = experiment.sources
    replies = experiment.data.rules.tool_choice == "auto"
    samples = {name: _cell(experiment, name, CONSTRAINED) for name in experiment.sources}
    drafted = f"{small}, dccd"
    samples[drafted] = _cell(experiment, small, "dccd")
    cells = {name: summarise_cell(each, replies) for name, each in samples.items()}
    pairs = [(small, large), (small_tuned, large_tuned), (small_tuned, large), (drafted, large)]
    pairs += [(other, large) for other in others]
    contrasts = [
        SizeContrast(
            model=one,
            against=other,
            accuracy=accuracy_gain(samples[one], samples[other]),
            tax=tax_change(samples[one], samples[other], replies),
            reference_tax=_reference_change(samples[one], samples[other]),
        )
        for one, other in pairs
    ]
    cell_rows: Rows = [
        [name, rate(cell, "accuracy"), *(quantity(getattr(cell, key)) for key in _MASS)]
        for name, cell in cells.items()
    ]
    contrast_rows: Rows = [
        [c.model, c.against, points(c.accuracy), estimate(c.tax), estimate(c.reference_tax)]
        for c in contrasts
    ]
    sides = {"untuned": (small, large), "tuned": (small_tuned, large_tuned)}
    series = [
        accuracy_series(side, style, (cells[name] for name in names))
        for style, (side, names) in enumerate(sides.items())
    ]
    plot = Plot("Constrained accuracy by size", series, "Model", "Accuracy, %")
    return ExperimentResult(
        {"cells": cells, "contrasts": contrasts},
        [
            Table(["Constrained", "Accurate %", *_MASS.values()], cell_rows),
            Table(["This", "minus that", "Accuracy", "Tax", "Reference tax"], contrast_rows, 2),
        ],
        {"sizes": plot.lines_over(["smaller", "larger"])},
    )


def _cell(experiment: Experiment, name: str, decoding: str) -> list[Sample]:
    decodings = [] if decoding == CONSTRAINED else [decoding]
    scored = experiment.compare(experiment.runner(name), decodings=decodings)
    return [sample for sample in scored.samples if sample.output.decoding == decoding]


def _reference_change(cell: list[Sample], other: list[Sample]) -> Mean | None:
    changes = [
        (sum(second) - sum(first), a.example.cluster)
        for a, b in zip(cell, other, strict=True)
        if (first := a.output.reference_log_z) and (second := b.output.reference_log_z)
    ]
    return unbounded_mean([change for change, _ in changes], [cluster for _, cluster in changes])
