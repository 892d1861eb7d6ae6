"""Each compiled loop against torch in float64, with torch's own gradients."""

import subprocess
import sys

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import rms_norm, scaled_dot_product_attention, silu

from feasible_mass.engine import cpu_kernels

WIDTHS = st.sampled_from([1, 7, 16, 48, 67, 576])  # with and without a rest after the vectors
SCALES = st.sampled_from([1e-6, 1, 300])


def drawn(*shape, scale=1):
    single = scale * torch.randn(*shape)
    return single.numpy(), single.double().requires_grad_()


def assert_near(found, expected, error=1e-5):
    assert np.abs(found - expected.detach().numpy()).max() <= error * expected.abs().max() + 1e-30


@settings(max_examples=20, deadline=None)
@given(WIDTHS, SCALES)
def test_the_gate_and_the_norm_with_their_gradients(width, scale):
    torch.manual_seed(width)
    (gate, gate64), (up, up64) = drawn(5, width, scale=scale), drawn(5, width)
    (weight, weight64), (pull, pull64) = drawn(width), drawn(5, width)

    assert_near(cpu_kernels.gated(gate, up, width), gated := silu(gate64) * up64)
    expected = torch.autograd.grad(gated, (gate64, up64), pull64)
    for found, own in zip(cpu_kernels.gated_gradients(gate, up, pull), expected, strict=True):
        assert_near(found, own)

    epsilon = 0.1 * scale**2
    assert_near(
        cpu_kernels.rms_norm(gate, weight, epsilon),
        normed := rms_norm(gate64, [width], weight64, epsilon),
    )
    found = cpu_kernels.rms_norm_gradient(gate, weight, epsilon, pull)
    assert_near(found, torch.autograd.grad(normed, gate64, pull64)[0], 1e-4)


@settings(max_examples=20, deadline=None)
@given(st.integers(2, 40), st.sampled_from([1, 3]), st.sampled_from([6, 64]))
def test_attention_to_any_slots_with_its_gradients(slots, group, size):
    torch.manual_seed(slots)
    visible = torch.rand(9, slots) < 0.5
    visible[:, -2:] = True
    shapes = (9, 2 * group, size), (2, slots, size), (2, slots, size), (9, 2 * group, size)
    (*single, pull), (query, key, value, pull64) = zip(*(drawn(*s) for s in shapes), strict=True)
    seen = visible.nonzero()[:, 1].contiguous().numpy(), np.cumsum([0, *visible.sum(1).tolist()])
    expected = scaled_dot_product_attention(
        query.transpose(0, 1), key, value, visible, scale=0.4, enable_gqa=True
    ).transpose(0, 1)
    assert_near(cpu_kernels.attend(*single, *seen, 0.4), expected)
    gradients = torch.autograd.grad(expected, (query, key, value), pull64)
    found = cpu_kernels.attention_gradients(*single, *seen, 0.4, pull)
    for each, own in zip(found, gradients, strict=True):
        assert_near(each, own, 1e-4)


def test_the_trainer_and_the_server_import_without_numba_as_a_gpu_needs_none():
    program = "import sys; sys.modules['numba'] = None\n"
    program += "import feasible_mass.training.run, feasible_mass.serving.server"
    subprocess.run([sys.executable, "-c", program], check=True)
