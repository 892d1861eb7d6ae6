"""95% intervals. scripts/interval_coverage.py holds the simulation that chose the paired one."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit, ndtri, stdtrit

from feasible_mass.core.files import Stored

Floats = NDArray[np.float64]

MIN_CLUSTERS = 5  # fewer tools say nothing of other tools, and the examples become the units
MIN_COUNT = 5  # successes, and failures, that a cell needs for its log-odds
_QUANTILE = 0.975
_PSEUDO_EXAMPLES = 1.5  # keep the interval open where few examples, or none, differ


class Estimate(Stored):
    estimate: float
    low: float
    high: float


class Mean(Estimate):
    n: int


def wilson(successes: int, n: int) -> tuple[float, float]:
    z = ndtri(_QUANTILE)
    centre = (successes + z**2 / 2) / (n + z**2)
    half = z * np.sqrt(successes * (n - successes) / n + z**2 / 4) / (n + z**2)
    return (
        0.0 if successes == 0 else float(centre - half),
        1.0 if successes == n else float(centre + half),
    )


def rate_contrast(cells: Floats, signs: Sequence[int], clusters: Sequence[str]) -> Estimate:
    """Return Σ sign · rate, for 0/1 outcomes `(cells, examples)` on the same examples."""
    bound = len(signs) / 2
    return mean_with_interval(np.asarray(signs) @ cells, clusters, -bound, bound)


def mean_with_interval(
    values: Floats, clusters: Sequence[str], least: float, most: float, flip_size: float = 1.0
) -> Estimate:
    """Return the mean. `flip_size` is how far one value could plausibly have differed."""
    estimate, half = float(values.mean()), _half_width(values, clusters, flip_size)
    return Estimate(
        estimate=estimate, low=max(least, estimate - half), high=min(most, estimate + half)
    )


def unbounded_mean(
    values: Sequence[float], clusters: Sequence[str], flip_size: float = 0
) -> Mean | None:
    """Return the mean of a measured quantity, or None for under two values."""
    if len(values) < 2:
        return None
    found = mean_with_interval(np.array(values, float), clusters, -np.inf, np.inf, flip_size)
    return Mean(**dict(found), n=len(values))


def log_odds_contrast(
    cells: Floats, signs: Sequence[int], clusters: Sequence[str]
) -> Estimate | None:
    """Return Σ sign · logit(rate) by the delta method, or None at the floor or the ceiling."""
    successes, n = cells.sum(axis=1), cells.shape[1]
    if min(successes.min(), n - successes.max()) < MIN_COUNT:
        return None
    rates = successes / n
    slopes = 1 / (rates * (1 - rates))  # d logit(p) / dp
    estimate = float(np.asarray(signs) @ logit(rates))
    half = _half_width((np.asarray(signs) * slopes) @ cells, clusters, float(slopes.min()))
    return Estimate(estimate=estimate, low=estimate - half, high=estimate + half)


def _half_width(values: Floats, clusters: Sequence[str], flip_size: float) -> float:
    """Return half of a t interval for the mean, with a jackknife over clusters for its variance."""
    n = len(values)
    if n < 2:
        return np.inf
    index = np.unique(clusters, return_inverse=True)[1]
    if index.max() + 1 < MIN_CLUSTERS:
        index = np.arange(n)
    sizes = np.bincount(index)
    # How far the mean moves when one cluster is left out.
    shifts = np.bincount(index, weights=values - values.mean()) / (n - sizes)
    variance = (len(sizes) - 1) / len(sizes) * (shifts**2).sum()
    variance += _PSEUDO_EXAMPLES * (flip_size / n) ** 2
    effective_clusters = n**2 / (sizes**2).sum()  # Kish: uneven clusters count as fewer
    return float(stdtrit(max(1.0, effective_clusters - 1), _QUANTILE) * np.sqrt(variance))
