"""Simulate how often 95% intervals for the interaction cover its true value.

python scripts/interval_coverage.py
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import logit, ndtri

from feasible_mass.evaluate.scoring.intervals import Floats, log_odds_contrast, rate_contrast
from feasible_mass.evaluate.scoring.summary import INTERACTION_SIGNS

SIGNS = np.array(INTERACTION_SIGNS)
RATES = {  # base free, base constrained, tuned free, tuned constrained
    "floor": (0.01, 0.45, 0.55, 0.58),
    "sparse": (0.01, 0.04, 0.50, 0.51),
    "middle": (0.30, 0.45, 0.50, 0.70),
}
DESIGNS = {  # the examples of each tool
    "30 tools × 1": [1] * 30,
    "50 tools × 1": [1] * 50,
    "400 tools × 1": [1] * 400,
    "36 tools × 3": [3] * 36,
    "10 tools × 20": [20] * 10,
    "12 uneven tools": [80, 40, 20, 15, 10, 10, 5, 5, 5, 4, 3, 3],
}


@dataclass(frozen=True)
class Coverage:
    ours: float
    bootstrap: float
    log_odds: float | None  # among the runs where it is estimable, if most are


def runs(rates: tuple[float, ...], sizes: list[int], count: int) -> Iterator[Floats]:
    """Outcomes `(cells, examples)`. A model's two cells share their luck, as greedy paths do."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        tool = np.repeat(rng.normal(size=(3, len(sizes))), sizes, axis=1)
        example = rng.normal(size=(3, sum(sizes)))
        shared, *own = np.sqrt(0.3) * tool + np.sqrt(0.7) * example
        difficulty = np.sqrt(0.5) * (shared + np.repeat(own, 2, axis=0))  # standard normal
        yield (difficulty < ndtri(rates)[:, None]).astype(float)


def coverage(rates: tuple[float, ...], sizes: list[int], count: int) -> Coverage:
    rng = np.random.default_rng(1)
    clusters = [str(tool) for tool in np.repeat(np.arange(len(sizes)), sizes)]
    truth, log_odds_truth = SIGNS @ rates, SIGNS @ logit(rates)
    picks = rng.integers(len(sizes), size=(500, len(sizes)))
    ours, bootstrap, log_odds = [], [], []
    for cells in runs(rates, sizes, count):
        interval = rate_contrast(cells, INTERACTION_SIGNS, clusters)
        ours.append(interval.low <= truth <= interval.high)
        totals = np.add.reduceat(SIGNS @ cells, np.cumsum([0, *sizes[:-1]]))
        resampled = totals[picks].sum(axis=1) / np.array(sizes)[picks].sum(axis=1)
        low, high = np.quantile(resampled, [0.025, 0.975])
        bootstrap.append(low <= truth <= high)
        if odds := log_odds_contrast(cells, INTERACTION_SIGNS, clusters):
            log_odds.append(odds.low <= log_odds_truth <= odds.high)
    return Coverage(
        float(np.mean(ours)),
        float(np.mean(bootstrap)),
        float(np.mean(log_odds)) if len(log_odds) > count / 2 else None,
    )


def main() -> None:
    print("| Examples | " + " | ".join(RATES) + " | middle, log-odds |")
    print("|---" * (len(RATES) + 2) + "|")
    for design, sizes in DESIGNS.items():
        found = {name: coverage(rates, sizes, 2000) for name, rates in RATES.items()}
        row = [f"{100 * each.ours:.1f} ({100 * each.bootstrap:.1f})" for each in found.values()]
        odds = found["middle"].log_odds
        print(f"| {design} | {' | '.join(row)} | {f'{100 * odds:.1f}' if odds else '-'} |")


if __name__ == "__main__":
    main()
