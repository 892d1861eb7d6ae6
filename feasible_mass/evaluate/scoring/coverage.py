"""What a confidence is worth on a test set: coverage, precision and calibration error."""

from math import ceil

import numpy as np

from feasible_mass.core.records import Sample
from feasible_mass.evaluate.scoring.confidence import Calibration
from feasible_mass.evaluate.scoring.intervals import MIN_COUNT, Estimate, mean_with_interval, wilson
from feasible_mass.evaluate.scoring.results import Coverage
from feasible_mass.evaluate.scoring.routing import auroc_terms

CURVE_POINTS, BINS = 20, 10


def coverage_of(cell: list[Sample], calibration: Calibration, data: str) -> list[Coverage]:
    """Return the cell's figures, or none where it has no confidence or no reference."""
    samples = [s for s in cell if s.example.has_reference and s.output.confidence is not None]
    if not samples:
        return []
    scores = np.array([sample.output.confidence for sample in samples], float)
    right = np.array([sample.judgement.accurate for sample in samples])
    answered = scores >= calibration.least_confidence
    order = np.argsort(-scores, kind="stable")
    counts = (ceil(len(order) * point / CURVE_POINTS) for point in range(1, CURVE_POINTS + 1))
    gaps = [abs((scores - right)[own].sum()) for own in np.array_split(order, BINS)]
    auroc = None
    if min(right.sum(), (~right).sum()) >= MIN_COUNT:
        clusters = [sample.example.cluster for sample in samples]
        auroc = mean_with_interval(auroc_terms(-scores, ~right), clusters, 0, 1)
    found = Coverage(
        data=data,
        model=samples[0].output.model,
        decoding=samples[0].output.decoding,
        n=len(samples),
        coverage=_share(answered.tolist()),
        precision=_share(right[answered].tolist()) if answered.any() else None,
        calibration_error=float(sum(gaps) / len(samples)),
        auroc=auroc,
        risks=[float((~right)[scores >= scores[order[count - 1]]].mean()) for count in counts],
    )
    return [found]


def _share(outcomes: list[bool]) -> Estimate:
    low, high = wilson(sum(outcomes), len(outcomes))
    return Estimate(estimate=sum(outcomes) / len(outcomes), low=low, high=high)
