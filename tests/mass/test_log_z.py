import math

import pytest
import torch
import xgrammar
from hypothesis import given
from hypothesis import strategies as st

from feasible_mass import log_feasible_mass


def pack(allowed, padding_bit=False):
    bits = [*allowed, *[padding_bit] * (-len(allowed) % 32)]
    words = [
        sum(bit << i for i, bit in enumerate(bits[w : w + 32])) for w in range(0, len(bits), 32)
    ]
    return torch.tensor(words).to(torch.int32)


def brute_force(logits, allowed):
    weights = [math.exp(logit) for logit in logits.double().tolist()]
    kept = math.fsum(w for w, ok in zip(weights, allowed, strict=True) if ok)
    lost = math.fsum(w for w, ok in zip(weights, allowed, strict=True) if not ok)
    return -math.log1p(lost / kept) if kept else -math.inf


@given(
    st.lists(st.tuples(st.floats(-40, 40), st.booleans()), min_size=1, max_size=100),
    st.booleans(),
    st.sampled_from([torch.float32, torch.float16, torch.float64]),
)
def test_agrees_with_a_float64_sum(tokens, padding_bit, dtype):
    values, allowed = zip(*tokens, strict=True)
    logits = torch.tensor(values, dtype=dtype)
    before = logits.clone()
    log_z = log_feasible_mass(logits, pack(allowed, padding_bit))
    assert log_z.item() == pytest.approx(brute_force(logits, allowed), rel=1e-4, abs=1e-36)
    assert log_z.dtype == (torch.float64 if dtype == torch.float64 else torch.float32)
    assert torch.equal(logits, before)


@pytest.mark.parametrize(("gap", "expected"), [(math.log(1e-9), -1e-9), (115.0, -115.0)])
def test_holds_at_both_extremes(gap, expected):
    log_z = log_feasible_mass(torch.tensor([0.0, gap]), pack([True, False]))
    assert log_z.item() == pytest.approx(expected, rel=1e-5, abs=0)


def test_logits_past_the_mask_are_forbidden():
    assert log_feasible_mass(torch.zeros(64), pack([True] * 32)).exp() == pytest.approx(0.5)


def test_reads_the_bits_as_xgrammar_does_in_any_leading_shape():
    torch.manual_seed(0)
    logits = torch.randn(6, 70)
    bitmask = torch.randint(-(2**31), 2**31, (6, 3)).to(torch.int32)
    masked = logits.clone()
    xgrammar.apply_token_bitmask_inplace(masked, bitmask)
    expected = masked.logsumexp(-1) - logits.logsumexp(-1)
    log_z = log_feasible_mass(logits.view(2, 3, 70), bitmask.view(2, 3, 3))
    torch.testing.assert_close(log_z, expected.view(2, 3))


def test_the_gradient_is_q_minus_p_and_stays_finite():
    torch.manual_seed(0)
    masks = [[True, False, True, False], [True] * 4, [False] * 4]
    logits = torch.randn(3, 4, dtype=torch.float64, requires_grad=True)
    log_z = log_feasible_mass(logits, torch.stack([pack(mask) for mask in masks]))
    log_z.sum().backward()
    q = logits[0].masked_fill(~torch.tensor(masks[0]), -torch.inf).softmax(-1)
    torch.testing.assert_close(logits.grad[0], q - logits[0].softmax(-1))
    assert log_z[1:].tolist() == [0.0, -math.inf]
    assert not logits.grad[1:].any()


def test_a_mask_of_booleans_is_refused():
    with pytest.raises(TypeError, match="int32"):
        log_feasible_mass(torch.zeros(4), torch.ones(4, dtype=torch.bool))


def test_it_can_be_mapped_over_a_batch():
    masks = [[True, False, True], [False, True, False]]
    logits = torch.tensor([[0.5, 2.0, -1.0], [3.0, 0.0, 1.0]])
    log_z = torch.vmap(log_feasible_mass)(logits, torch.stack([pack(mask) for mask in masks]))
    assert log_z.tolist() == pytest.approx(list(map(brute_force, logits, masks)))
