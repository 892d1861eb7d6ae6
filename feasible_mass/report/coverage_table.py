"""How much a model answers if it passes on what it is unsure of, and how often it is then right."""

from feasible_mass.evaluate.scoring.confidence import Calibration
from feasible_mass.evaluate.scoring.results import Coverage, ModelRecord
from feasible_mass.report.table import Rows, Table, estimate, percent


def coverage_table(found: list[Coverage], models: list[ModelRecord]) -> list[Table | str]:
    calibrations = {each.name: each.calibration for each in models if each.calibration}
    rows: Rows = [
        [
            each.model,
            *(estimate(share, 100, ".1f", ".0f") for share in (each.coverage, each.precision)),
            percent(each.calibration_error),
            estimate(each.auroc, 1, ".2f"),
        ]
        for each in found
    ]
    header = ["Confidence", "Answered %", "Right % of those", "Calibration error %", "AUROC"]
    sentences = [_sentence(each, calibrations[each.model]) for each in found]
    return [Table(header, rows, name="coverage"), *sentences] if rows else []


def risk_table(found: list[Coverage]) -> Table:
    points = len(found[0].risks) if found else 0
    rows: Rows = [
        [percent((at + 1) / points), *(percent(each.risks[at]) for each in found)]
        for at in range(points)
    ]
    return Table(["Answered %", *(f"{each.model}: wrong %" for each in found)], rows, 0)


def _sentence(found: Coverage, calibration: Calibration) -> str:
    where = f"{calibration.n} development examples"
    if calibration.precision is None:
        return (
            f"{found.model}: {found.coverage.estimate:.0%} of its outputs reach the threshold, "
            f"{calibration.least_confidence:.3f}. It was set on {where}."
        )
    aim = f"{100 * calibration.precision:g}%"
    if calibration.threshold is None:
        return f"{found.model}: no threshold gave {aim} precision on {where}, so it is {aim}."
    sentence = (
        f"{found.model}: at {aim} precision it answers {found.coverage.estimate:.0%} of requests. "
        f"The threshold, {calibration.threshold:.3f}, was chosen on {where}"
    )
    if not found.precision:
        return f"{sentence}."
    reached = estimate(found.precision, 100, ".1f").text.replace(" ", "% ", 1)
    missed = ", which misses the aim" * (found.precision.high < calibration.precision)
    return f"{sentence}, and here it reaches {reached}{missed}."
