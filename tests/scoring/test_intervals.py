import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from feasible_mass.evaluate.scoring.intervals import log_odds_contrast, rate_contrast, wilson
from scripts.interval_coverage import DESIGNS, RATES, coverage

SIGNS = (1, -1, -1, 1)
RUNS = 2000  # a coverage is then good to about one point


@given(st.integers(1, 500), st.floats(0, 1))
def test_wilson_is_scipys(n, share):
    successes = round(n * share)
    expected = binomtest(successes, n).proportion_ci(method="wilson")
    assert wilson(successes, n) == pytest.approx(tuple(expected))


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("rates", RATES)
def test_the_interaction_interval_covers_the_truth(rates, design):
    found = coverage(RATES[rates], DESIGNS[design], RUNS)
    assert found.ours >= 0.93
    assert found.log_odds is None or found.log_odds >= 0.93


def test_the_interval_is_no_wider_than_it_needs_to_be_on_a_large_set():
    assert coverage(RATES["middle"], DESIGNS["400 tools × 1"], RUNS).ours < 0.975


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
