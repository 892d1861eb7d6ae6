"""95% confidence intervals.

A single rate gets a Wilson interval, which treats the examples as independent. A contrast is paired
over examples and clustered by tool, because the examples of one tool succeed or fail together. It
gets a t interval with a leave-one-cluster-out jackknife for its variance. No interval covers the
variation between training seeds.

That interval was chosen by simulation, which `tests/scoring/test_intervals.py` repeats. It covered
the true interaction in at least 94% of the runs of every design. A percentile bootstrap over
clusters fell to 84% with 12 uneven tools, and to 58% with 30 examples of which few differ.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit, ndtri, stdtrit

from feasible_mass.core.files import Stored

Floats = NDArray[np.float64]

MIN_CLUSTERS = 5  # with fewer tools, each example counts as its own cluster
MIN_COUNT = 5  # log-odds and an AUROC need this many successes, and this many failures
_QUANTILE = 0.975
_PSEUDO_EXAMPLES = 1.5  # keeps the width above 0 when few examples, or none, differ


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


def proportion(outcomes: Sequence[bool]) -> Estimate | None:
    """Return the share of true outcomes with its Wilson interval, or None if there are none."""
    if not outcomes:
        return None
    low, high = wilson(sum(outcomes), len(outcomes))
    return Estimate(estimate=sum(outcomes) / len(outcomes), low=low, high=high)


def rate_contrast(cells: Floats, signs: Sequence[int], clusters: Sequence[str]) -> Estimate:
    """Return Σ sign · rate, for 0/1 outcomes `(cells, examples)` on the same examples."""
    bound = len(signs) / 2
    return mean_with_interval(np.asarray(signs) @ cells, clusters, -bound, bound)


def mean_with_interval(
    values: Floats, clusters: Sequence[str], least: float, most: float, flip_size: float = 1.0
) -> Estimate:
    """Return the mean. `flip_size` is how much one value would change if its outcome flipped."""
    estimate, half = float(values.mean()), _half_width(values, clusters, flip_size)
    return Estimate(
        estimate=estimate, low=max(least, estimate - half), high=min(most, estimate + half)
    )


def unbounded_mean(
    values: Sequence[float], clusters: Sequence[str], flip_size: float = 0
) -> Mean | None:
    """Return the mean of a measured quantity, or None for fewer than two values."""
    if len(values) < 2:
        return None
    found = mean_with_interval(np.array(values, float), clusters, -np.inf, np.inf, flip_size)
    return Mean(**dict(found), n=len(values))


def log_odds_contrast(
    cells: Floats, signs: Sequence[int], clusters: Sequence[str]
) -> Estimate | None:
    """Return Σ sign · logit(rate) by the delta method, or None if a rate is too near 0 or 1."""
    successes, n = cells.sum(axis=1), cells.shape[1]
    if min(successes.min(), n - successes.max()) < MIN_COUNT:
        return None
    rates = successes / n
    slopes = 1 / (rates * (1 - rates))  # d logit(p) / dp
    estimate = float(np.asarray(signs) @ logit(rates))
    half = _half_width((np.asarray(signs) * slopes) @ cells, clusters, float(slopes.min()))
    return Estimate(estimate=estimate, low=estimate - half, high=estimate + half)


def auroc(scores: Floats, positive: NDArray[np.bool_], clusters: Sequence[str]) -> Estimate | None:
    """Return the chance that a positive case outscores a negative one, or None for too few."""
    if min(positive.sum(), (~positive).sum()) < MIN_COUNT:
        return None
    return mean_with_interval(auroc_terms(scores, positive), clusters, 0, 1)


def auroc_terms(scores: Floats, positive: NDArray[np.bool_]) -> Floats:
    """Return one term for each case. Their mean is the AUROC, and has DeLong's variance."""
    terms = np.empty(len(scores))
    wins = _share_below(scores[positive], scores[~positive])
    losses = 1 - _share_below(scores[~positive], scores[positive])
    terms[positive] = (wins - wins.mean()) / positive.mean()
    terms[~positive] = (losses - wins.mean()) / (~positive).mean()
    return terms + wins.mean()


def _share_below(scores: Floats, others: Floats) -> Floats:
    """Return for each score the share of the others that are lower. A tie counts half."""
    others = np.sort(others)
    return (others.searchsorted(scores) + others.searchsorted(scores, "right")) / 2 / len(others)


def _half_width(values: Floats, clusters: Sequence[str], flip_size: float) -> float:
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
