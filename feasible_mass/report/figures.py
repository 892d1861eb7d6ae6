"""The report's figures, each as SVG."""

from collections.abc import Iterable
from itertools import pairwise
from math import exp
from statistics import fmean

import numpy as np

from feasible_mass.core.records import CONSTRAINED, FREE, Sample
from feasible_mass.evaluate.runs.results import JudgedFile
from feasible_mass.evaluate.scoring.diagnosis import PARTS, tax_by_part
from feasible_mass.evaluate.scoring.intervals import Estimate
from feasible_mass.evaluate.scoring.results import Cell, CellScores, Verdict
from feasible_mass.report.plot import Mark, Plot, Series

_LEAST_SHARE = 0.2  # a step that a smaller share of the outputs reaches is not plotted
_TAX_BOUNDS = (0.01, 0.1, 0.3, 1, 3, 10, 30)  # in nats
_TAX_CLASSES = [
    f"<{_TAX_BOUNDS[0]}",
    *(f"{low}\N{EN DASH}{high}" for low, high in pairwise(_TAX_BOUNDS)),
    f"≥{_TAX_BOUNDS[-1]}",
]


def _arms(verdict: Verdict) -> list[str]:
    return [FREE, verdict.decoding or CONSTRAINED]


def square_of(file: JudgedFile, verdict: Verdict) -> list[list[Cell]]:
    """Return the baseline's cells, free and constrained, and then the other model's."""
    return [
        [file.scores.where(model=model, decoding=each).cells[0] for each in _arms(verdict)]
        for model in (verdict.baseline, verdict.model)
    ]


def estimate_series(
    name: str, style: int, found: Iterable[Estimate | None], scale: int = 1
) -> Series:
    ends = [[scale * x for x in (each.estimate, each.low, each.high)] for each in found if each]
    return Series(name, style, [each[0] for each in ends], [each[1:] for each in ends])


def accuracy_series(name: str, style: int, cells: Iterable[CellScores]) -> Series:
    return estimate_series(name, style, (cell.rate("accuracy") for cell in cells), 100)


def interaction_figure(file: JudgedFile, verdict: Verdict) -> str:
    models = [diagnosis.model for diagnosis in file.diagnoses]
    base, tuned = (
        accuracy_series(cells[0].model, models.index(cells[0].model), cells)
        for cells in square_of(file, verdict)
    )
    added_up = [tuned.values[0], tuned.values[0] + base.values[1] - base.values[0]]
    series = [base, tuned, Series("if the gains added up", None, added_up)]
    title = "Accuracy with and without the grammar, against the additive prediction"
    return Plot(title, series, "Decoding", "Accuracy, %").lines_over(_arms(verdict))


def figures_of(file: JudgedFile) -> dict[str, str]:
    """Return the figures on the tax and on confidence that the run has data for, by file name."""
    along, spread, parts, risks, figures = [], [], [], [], {}
    for style, each in enumerate(file.diagnoses):
        kind = "calls" if each.replies_allowed else "outputs"
        name = f"{each.model}, {len(each.taxed)} {each.decoding} {kind}"
        if each.taxed:
            along.append(Series(name, style, _mean_z_by_step(each.taxed)))
            spread.append(Series(name, style, _tax_histogram(each.taxed)))
        if each.token_taxes:
            parts.append(Series(name, style, tax_by_part(each.token_taxes)))
        for found in file.scores.where(model=each.model).coverage:
            wrong = 100 * (1 - found.precision.estimate) if found.precision else 0
            mark = Mark("threshold", 100 * found.coverage.estimate, wrong)
            risks.append(Series(each.model, style, [100 * risk for risk in found.risks], mark=mark))
    if along:
        plot = Plot("Mean Z at each step of the output", along, "Step", "Mean Z")
        figures["z-by-step"] = plot.lines_over_steps()
        plot = Plot("The spread of the tax", spread, "Tax, in nats", "Outputs, %")
        figures["tax-spread"] = plot.bars_over(_TAX_CLASSES)
    if parts:
        plot = Plot("Where the tax is paid", parts, "Part of the output", "Nats per output")
        figures["tax-by-part"] = plot.bars_over(PARTS)
    if risks:
        plot = Plot("Risk against coverage", risks, "Answered, %", "Wrong, % of those")
        figures["risk-coverage"] = plot.lines_over_steps(100 / len(risks[0].values))
    return figures


def _mean_z_by_step(samples: list[Sample]) -> list[float]:
    paths = sorted((sample.output.log_z or () for sample in samples), key=len, reverse=True)
    length = len(paths[int(_LEAST_SHARE * len(paths))])
    return [fmean(exp(path[at]) for path in paths if at < len(path)) for at in range(length)]


def _tax_histogram(samples: list[Sample]) -> list[float]:
    """Return the percentage of the outputs in each of `_TAX_CLASSES`."""
    classes = np.digitize([sample.output.tax or 0.0 for sample in samples], _TAX_BOUNDS)
    return (np.bincount(classes, minlength=len(_TAX_CLASSES)) / len(samples) * 100).tolist()
