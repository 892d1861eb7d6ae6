import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logit, ndtri
from scipy.stats import binomtest

from feasible_mass.evaluate.scoring.intervals import log_odds_contrast, rate_contrast, wilson

SIGNS = (1, -1, -1, 1)
RUNS = 2000  # a coverage is then good to about one point
RATES = {  # base free, base constrained, tuned free, tuned constrained
    "floor": (0.01, 0.45, 0.55, 0.58),
    "sparse": (0.01, 0.04, 0.50, 0.51),
    "middle": (0.30, 0.45, 0.50, 0.70),
}
DESIGNS = {  # the number of examples of each tool
    "30 tools × 1": [1] * 30,
    "50 tools × 1": [1] * 50,
    "400 tools × 1": [1] * 400,
    "36 tools × 3": [3] * 36,
    "10 tools × 20": [20] * 10,
    "12 uneven tools": [80, 40, 20, 15, 10, 10, 5, 5, 5, 4, 3, 3],
}


def simulated(contrast, rates, sizes):
    """Yield the contrast of each run. A model's two cells share their luck, as greedy paths do."""
    rng, clusters = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    for _ in range(RUNS):
        tool = np.repeat(rng.normal(size=(3, len(sizes))), sizes, axis=1)
        example = rng.normal(size=(3, sum(sizes)))
        shared, *own = np.sqrt(0.3) * tool + np.sqrt(0.7) * example
        difficulty = np.sqrt(0.5) * (shared + np.repeat(own, 2, axis=0))  # standard normal
        yield contrast((difficulty < ndtri(rates)[:, None]).astype(float), SIGNS, clusters)


def coverage(intervals, truth):
    return np.mean([each.low <= truth <= each.high for each in intervals])


@given(st.integers(1, 500), st.floats(0, 1))
def test_wilson_is_scipys(n, share):
    successes = round(n * share)
    expected = binomtest(successes, n).proportion_ci(method="wilson")
    assert wilson(successes, n) == pytest.approx(tuple(expected))


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("rates", RATES)
def test_the_interaction_interval_covers_the_truth(rates, design):
    found = simulated(rate_contrast, RATES[rates], DESIGNS[design])
    share = coverage(found, np.dot(SIGNS, RATES[rates]))
    assert share >= 0.93
    if (rates, design) == ("middle", "400 tools × 1"):  # no wider than it needs to be
        assert share < 0.975


@pytest.mark.parametrize("design", DESIGNS)
def test_the_log_odds_interval_exists_and_covers_the_truth(design):
    """The other rates have a cell at 1%, whose log-odds can rarely be estimated."""
    found = list(filter(None, simulated(log_odds_contrast, RATES["middle"], DESIGNS[design])))
    assert len(found) > RUNS / 2
    assert coverage(found, np.dot(SIGNS, logit(RATES["middle"]))) >= 0.93


def test_copies_of_an_example_within_its_tool_add_no_certainty():
    cells = (np.random.default_rng(0).random((4, 40)) < 0.5).astype(float)
    tools = [str(tool) for tool in range(40)]
    once = rate_contrast(cells, SIGNS, tools)
    tenfold = rate_contrast(np.tile(cells, 10), SIGNS, tools * 10)
    assert tenfold.low == pytest.approx(once.low, abs=0.01)


def test_log_odds_need_five_of_each_outcome():
    def cells(first):
        return np.array([np.arange(20) < right for right in (first, 10, 10, 15)], dtype=float)

    tools = [str(tool) for tool in range(20)]
    assert log_odds_contrast(cells(5), SIGNS, tools).estimate == pytest.approx(0)
    assert log_odds_contrast(cells(10), SIGNS, tools).estimate == pytest.approx(np.log(3))
    assert log_odds_contrast(cells(4), SIGNS, tools) is None
    assert log_odds_contrast(cells(16), SIGNS, tools) is None
