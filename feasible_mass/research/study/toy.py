"""Calibrates the threshold test on a toy decoder, with and without feedback."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from feasible_mass.core.files import Stored
from feasible_mass.evaluate.scoring.intervals import Floats, wilson
from feasible_mass.report.plot import Plot, Series
from feasible_mass.report.table import Table
from feasible_mass.research.study.experiment import ExperimentResult
from feasible_mass.research.study.threshold import ThresholdTest, threshold_test

VOCABULARY, LONG, SHORT, RUNS = 1000, 50, 12, 100
FRACTIONS = np.linspace(0.1, 0.9, 9)  # of the tokens that are masked
_MEMORY = 0.2  # the weight of the latest step in the running share of forbidden mass
_NEUTRAL = 0.3  # the share at which feedback has no effect. It puts the fold in mid-range
_KNEE_RANGES, _KNEE_POINTS, _KNEE_RUNS = (0.99, 0.999), 120, 20


@dataclass(frozen=True)
class Toy:
    """Zipf's law, under a mask that is drawn anew at each step."""

    coupling: float = 0.0  # the spread of what the previous token adds to each logit
    feedback: float = 0.0  # how far the recent forbidden mass draws the model to forbidden tokens

    def log_z(self, fraction: float, runs: int, rng: np.random.Generator) -> Floats:
        """Return log Z for `(runs, steps)`."""
        zipf = -np.log(np.arange(1, VOCABULARY + 1, dtype=np.float32))
        pulls = self.coupling * rng.standard_normal((VOCABULARY, VOCABULARY), np.float32)
        previous, recent, steps = rng.integers(VOCABULARY, size=runs), np.zeros(runs), []
        for _ in range(LONG):
            allowed = rng.random((runs, VOCABULARY), np.float32) >= fraction
            allowed[np.arange(runs), rng.integers(VOCABULARY, size=runs)] |= ~allowed.any(1)
            weights = np.exp(zipf + pulls[previous])
            kept = np.cumsum(weights * allowed, axis=1)
            lost = (weights * ~allowed).sum(1) * np.exp(self.feedback * (recent - _NEUTRAL))
            steps.append(z := kept[:, -1] / (kept[:, -1] + lost))
            recent += _MEMORY * (1 - z - recent)
            previous = (kept < rng.random((runs, 1)) * kept[:, -1:]).sum(1)
        return np.log(steps).T


class Calibration(Stored):
    claims: int
    tests: list[ThresholdTest]
    mean_z: list[float]
    knees: dict[str, float]


TOYS = {"independent": Toy(), "coupled": Toy(coupling=0.3), "feedback": Toy(0.3, 8.0)}


def mean_field(feedback: float, fractions: Floats, start: float) -> Floats:
    """Return where x -> sigmoid(logit(f) + g (x - 0.3)) settles, for the forbidden mass x.

    Above g = 4 the map folds: where it settles then depends on where it starts.
    """
    mass = np.full(len(fractions), start)
    for _ in range(2000):
        mass = expit(logit(fractions) + feedback * (mass - _NEUTRAL))
    return mass


def knee(x: Floats, y: Floats) -> float:
    """Return where a convex curve lies furthest under its chord."""
    return float(x[np.argmax(np.interp(x, x[[0, -1]], y[[0, -1]]) - y)])


def run(repeats: int, seed: int) -> ExperimentResult:
    rng = np.random.default_rng(seed)
    found = {name: _calibration(toy, repeats, rng) for name, toy in TOYS.items()}
    rows = []
    for name, each in found.items():
        low, high = wilson(each.claims, repeats)
        knees = (f"{each.knees[str(end)]:.3f}" for end in _KNEE_RANGES)
        rows.append([name, f"{each.claims} of {repeats} [{low:.0%}, {high:.0%}]", *knees])
    header = ["Toy", "Threshold claimed", *(f"Knee of the tax, to {end}" for end in _KNEE_RANGES)]

    labels, across = [f"{each:.1f}" for each in FRACTIONS], "Fraction masked"
    curves = [Series(name, n, each.mean_z) for n, (name, each) in enumerate(found.items())]
    feedback = TOYS["feedback"].feedback
    branches = [
        Series(name, n, (1 - mean_field(gain, FRACTIONS, start)).tolist())
        for n, (name, gain, start) in enumerate(
            [("no feedback", 0, 0), ("from Z = 1", feedback, 0), ("from Z = 0", feedback, 1)]
        )
    ]
    return ExperimentResult(
        {"repeats": repeats, "fractions": FRACTIONS.tolist(), "toys": found},
        [Table(header, rows)],
        {
            "toy": Plot("The toys' mean Z", curves, across, "Z").lines_over(labels),
            "mean-field": Plot("The map's fixed points", branches, across, "Z").lines_over(labels),
        },
    )


def _calibration(toy: Toy, repeats: int, rng: np.random.Generator) -> Calibration:
    """Test the toy `repeats` times. An output's quality is its mean Z."""
    is_long, clusters = np.arange(RUNS) % 2 == 0, list(map(str, range(RUNS)))
    tests, curves = [], []
    for _ in range(repeats):
        z = np.exp([toy.log_z(fraction, RUNS, rng) for fraction in FRACTIONS])
        quality = np.where(is_long, z.mean(-1), z[..., :SHORT].mean(-1)).T
        tests.append(threshold_test(FRACTIONS, quality, is_long, clusters))
        curves.append(z.mean((1, 2)))
    claims, mean_z = sum(test.threshold for test in tests), np.mean(curves, 0).tolist()
    knees = {str(end): _knee_of_the_tax(toy, end, rng) for end in _KNEE_RANGES}
    return Calibration(claims=claims, tests=tests, mean_z=mean_z, knees=knees)


def _knee_of_the_tax(toy: Toy, end: float, rng: np.random.Generator) -> float:
    """Return the knee's fraction. One seed serves all fractions, which keeps the curve smooth."""
    fractions, seed = np.linspace(0, end, _KNEE_POINTS), rng.integers(2**32)
    taxes = [-toy.log_z(f, _KNEE_RUNS, np.random.default_rng(seed)).mean() for f in fractions]
    return knee(fractions, np.array(taxes))
