from math import acos, asin, sqrt

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from feasible_mass.research.study.geometry import fisher_rao, masked, path_length, slerp

LOGITS = st.lists(st.floats(-8, 8), min_size=4, max_size=4).map(
    lambda values: torch.tensor(values, dtype=torch.float64)
)


def test_the_worked_example():
    p, q = torch.tensor([0.5, 0.35, 0.15]), torch.tensor([0.2, 0.3, 0.5])
    allowed = torch.tensor([True, True, False])
    assert fisher_rao(p, q) == pytest.approx(0.83, abs=0.01)
    assert fisher_rao(p, q) == pytest.approx(2 * acos((p * q).sqrt().sum()), abs=1e-5)
    under_the_mask = fisher_rao(masked(p.log(), allowed), masked(q.log(), allowed))
    assert under_the_mask == pytest.approx(0.38, abs=0.01)


@given(LOGITS)
def test_a_mask_moves_a_model_by_what_z_says(logits):
    p, allowed = logits.softmax(-1), torch.tensor([True, False, True, False])
    expected = 2 * asin(sqrt(p[~allowed].sum()))
    assert fisher_rao(p, masked(logits, allowed)) == pytest.approx(expected, abs=1e-9)


@given(LOGITS, LOGITS, st.floats(0, 1))
def test_slerp_runs_along_the_shortest_path_at_an_even_pace(first, second, share):
    p, q = first.softmax(-1), second.softmax(-1)
    between, whole = slerp(p, q, share), float(fisher_rao(p, q))
    assert between.sum() == pytest.approx(1)
    assert fisher_rao(p, between) == pytest.approx(share * whole, abs=1e-9)
    assert path_length(torch.stack([p, between, q])) == pytest.approx(whole, abs=1e-9)
