"""Tests for a threshold: a change point must fit better than a smooth curve, and the drop must be
sharper for longer outputs.
"""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression

from feasible_mass.core.files import Stored
from feasible_mass.evaluate.scoring.intervals import Estimate, Floats, mean_with_interval
from feasible_mass.report.table import Rows, Table, estimate, quantity

_FOLDS, _RESAMPLES = 5, 1000
_SMOOTH_DEGREE = 4  # five parameters, the same as two lines and their change point
_ROUNDING = 1e-9


class ThresholdTest(Stored):
    change_point: float | None
    gain: Estimate | None
    sharpening: Estimate | None
    holds_at_first: bool
    threshold: bool


def threshold_test(
    doses: Floats, outcomes: Floats, is_long: NDArray[np.bool_], clusters: Sequence[str]
) -> ThresholdTest:
    """`outcomes` is `(examples, doses)`, between 0 and 1, and should fall as the dose rises. The
    doses must be evenly spaced.
    """
    groups = np.unique(clusters, return_inverse=True)[1]
    long = outcomes[is_long]  # pooled with the short ones, a threshold would be smeared
    gain = _held_out_gain(doses, long, list(compress(clusters, is_long)))
    sharpening = _sharpening(doses, outcomes, is_long, groups)
    # If the drop starts before the first dose, the grid is too coarse to measure its width.
    holds_at_first = bool(gain and _quarters(doses, long.mean(0))[0] > doses[1])
    passes = all(each and each.low > _ROUNDING for each in (gain, sharpening))
    return ThresholdTest(
        change_point=_two_lines(doses, long.mean(0))[1] if gain else None,
        gain=gain,
        sharpening=sharpening,
        holds_at_first=holds_at_first,
        threshold=holds_at_first and passes,
    )


def threshold_table(tests: dict[str, ThresholdTest]) -> Table:
    rows: Rows = []
    for name, t in tests.items():
        figures = quantity(t.change_point), estimate(t.gain, 1000, "+.1f"), estimate(t.sharpening)
        answers = ("yes" if holds else "no" for holds in (t.holds_at_first, t.threshold))
        rows.append([name, *figures, *answers])
    header = ["Test", "Change point", "Its gain, x1000", "Sharpening", "Plateau", "Threshold"]
    return Table(header, rows)


def _held_out_gain(doses: Floats, outcomes: Floats, clusters: Sequence[str]) -> Estimate | None:
    """Return how much the change point lowers the cross-validated squared error."""
    folds = np.unique(clusters, return_inverse=True)[1] % _FOLDS
    if not folds.any():
        return None
    gains = np.empty(len(outcomes))
    for fold in set(folds):
        held, means = folds == fold, outcomes[folds != fold].mean(0)
        fits = _fit(np.vander(doses, _SMOOTH_DEGREE + 1), means), _two_lines(doses, means)[0]
        smooth, broken = (((outcomes[held] - fit) ** 2).mean(1) for fit in fits)
        gains[held] = smooth - broken
    return mean_with_interval(gains, clusters, -1, 1, flip_size=0)


def _two_lines(doses: Floats, means: Floats) -> tuple[Floats, float]:
    """Return the best fit of two lines with a jump between them, and the jump's position.

    The jump is one dose step wide, so a dose may fall inside it.
    """
    step, fits = doses[1] - doses[0], {}
    for place in np.arange(doses[1] + step / 2, doses[-2] - step / 2 + _ROUNDING, step / 10):
        after = np.clip((doses - place) / step + 0.5, 0, 1)
        terms = [side * doses**power for side in (1 - after, after) for power in (0, 1)]
        fits[float(place)] = _fit(np.transpose(terms), means)
    best = min(fits, key=lambda each: ((fits[each] - means) ** 2).sum())
    return fits[best], best


def _fit(terms: Floats, means: Floats) -> Floats:
    return terms @ np.linalg.lstsq(terms, means)[0]


def _sharpening(
    doses: Floats, outcomes: Floats, is_long: NDArray[np.bool_], groups: NDArray[np.intp]
) -> Estimate | None:
    """Return the width of the drop for short outputs minus that for long ones, with a cluster
    bootstrap interval.
    """

    def difference(weights: Floats) -> float:
        sides = [weights * ~is_long, weights * is_long]
        if not all(side.any() for side in sides):
            return np.nan
        short, long = (_relative_width(doses, side @ outcomes / side.sum()) for side in sides)
        return short - long

    count = groups.max() + 1
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    resampled = np.array([difference(draw[groups]) for draw in draws])
    observed = difference(np.ones(len(outcomes)))
    if np.isnan(observed) or np.isnan(resampled).mean() > 0.025:
        return None
    low, high = np.nanquantile(resampled, (0.025, 0.975))
    return Estimate(estimate=observed, low=low, high=high)


def _relative_width(doses: Floats, means: Floats) -> float:
    """Return the dose range from 25% to 75% of the drop, divided by the dose at 50%.

    Independent per-step risks also make long outputs fail sooner, but leave this ratio unchanged.
    """
    first, half, third = _quarters(doses, means)
    return float((third - first) / half)


def _quarters(doses: Floats, means: Floats) -> Floats:
    """Return the doses at which 25%, 50% and 75% of the drop are reached."""
    falling = isotonic_regression(means, increasing=False).x
    if (fall := falling[0] - falling[-1]) < _ROUNDING:
        return np.full(3, np.nan)
    return np.interp((0.25, 0.5, 0.75), (falling[0] - falling) / fall, doses)
