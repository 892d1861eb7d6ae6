"""The report's figures, each as SVG."""

from collections.abc import Callable, Iterable
from itertools import pairwise

from feasible_mass.core.records import CONSTRAINED, FREE
from feasible_mass.evaluate.runs.results import JudgedFile
from feasible_mass.evaluate.scoring.diagnosis import Diagnosis
from feasible_mass.evaluate.scoring.intervals import Estimate
from feasible_mass.evaluate.scoring.results import Cell, CellScores, Verdict
from feasible_mass.evaluate.scoring.tax_profile import (
    PARTS,
    TAX_BOUNDS,
    mean_z_by_step,
    spread,
    tax_by_part,
)
from feasible_mass.report.plot import Plot, Series

_TAX_CLASSES = [
    f"<{TAX_BOUNDS[0]}",
    *(f"{low}\N{EN DASH}{high}" for low, high in pairwise(TAX_BOUNDS)),
    f"≥{TAX_BOUNDS[-1]}",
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


def risk_figure(file: JudgedFile) -> str:
    models = [diagnosis.model for diagnosis in file.diagnoses]
    series = [
        Series(each.model, models.index(each.model), [100 * risk for risk in each.risks])
        for each in file.scores.coverage
    ]
    plot = Plot("Risk against coverage", series, "Answered, %", "Wrong, % of those")
    return plot.lines_over_steps(100 / len(series[0].values))


def tax_figures(file: JudgedFile) -> dict[str, str]:
    """Return the figures that the run's traces allow, by their files' names."""

    def series(values: Callable[[Diagnosis], list[float]], needs: str) -> list[Series]:
        numbered = enumerate(file.diagnoses)
        return [Series(d.model, n, values(d)) for n, d in numbered if getattr(d, needs)]

    figures = {}
    if along := series(lambda d: mean_z_by_step([s.output for s in d.taxed]), "taxed"):
        plot = Plot("Mean Z at each step of the output", along, "Step", "Mean Z")
        figures["z-by-step"] = plot.lines_over_steps()
        shares = series(lambda d: [100 * x for x in spread([s.output for s in d.taxed])], "taxed")
        plot = Plot("The spread of the tax", shares, "Tax, in nats", "Outputs, %")
        figures["tax-spread"] = plot.bars_over(_TAX_CLASSES)
    if parts := series(lambda d: tax_by_part(d.token_taxes), "token_taxes"):
        plot = Plot("Where the tax is paid", parts, "Part of the output", "Nats an output")
        figures["tax-by-part"] = plot.bars_over(PARTS)
    return figures
