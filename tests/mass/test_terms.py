import torch
from hypothesis import given
from hypothesis import strategies as st

from feasible_mass.engine.log_z import log_mass
from feasible_mass.training.loss import choice_drift, choice_loss

CASES = given(st.integers(0, 10**6), st.sampled_from([0.1, 3, 30]), st.sampled_from([0, 0.3, 1]))


def case(seed, scale, share):
    generator = torch.Generator().manual_seed(seed)
    logits, anchor = scale * torch.randn(2, 5, 70, generator=generator)
    allowed = torch.rand(5, 70, generator=generator) < share
    target = torch.randint(70, (5,), generator=generator)
    allowed[range(5), target] = True
    return logits.requires_grad_(), anchor, allowed, target


def q(logits, allowed):
    weights = logits.double().exp() * allowed
    return weights / weights.sum(-1, keepdim=True)


def assert_same_with_gradient(ours, truth, logits):
    torch.testing.assert_close(ours, truth.float(), rtol=1e-4, atol=1e-4)
    gradients = (torch.autograd.grad(each.sum(), logits) for each in (ours, truth))
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


@CASES
def test_the_choice_term_is_a_float64_sum(seed, scale, share):
    logits, _, allowed, target = case(seed, scale, share)
    truth = -q(logits, allowed)[range(5), target].log()
    assert_same_with_gradient(choice_loss(logits, allowed, target), truth, logits)


@CASES
def test_choice_and_mass_add_up_to_cross_entropy(seed, scale, share):
    logits, _, allowed, target = case(seed, scale, share)
    ours = choice_loss(logits, allowed, target) - log_mass(logits, allowed)
    truth = torch.nn.functional.cross_entropy(logits.double(), target, reduction="none")
    assert_same_with_gradient(ours, truth, logits)


@CASES
def test_guard_and_mass_add_up_to_the_divergence_from_the_masked_anchor(seed, scale, share):
    logits, anchor, allowed, _ = case(seed, scale, share)
    ours = choice_drift(logits, allowed, anchor) - log_mass(logits, allowed)
    log_p = logits.double().log_softmax(-1)
    truth = torch.nn.functional.kl_div(log_p, q(anchor, allowed), reduction="none").sum(-1)
    assert_same_with_gradient(ours, truth, logits)
