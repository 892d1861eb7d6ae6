"""The fused kernel and its torch version. Without a GPU, the kernel runs in the interpreter."""

import os
import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from feasible_mass.engine import choice
from feasible_mass.engine.choice import choose_in_torch, choose_on_cpu, top_k
from tests.mass.test_log_z import brute_force, pack

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter's 0 / 0
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
each_version = pytest.mark.parametrize("version", ["cpu", "torch", "kernel"])


def chosen(version, logits, masks, padding_bit=False):
    choose, device = (choose_on_cpu, "cpu") if version == "cpu" else (choose_in_torch, DEVICE)
    if version == "kernel":
        pytest.importorskip("triton")
        from feasible_mass.engine.kernel import choose_fused as choose
    bitmask = torch.stack([pack(mask, padding_bit) for mask in masks])
    return [column.tolist() for column in choose(logits.to(device), bitmask.to(device))]


@each_version
@settings(max_examples=25)
@given(
    vocab=st.sampled_from([1, 33, 4096, 4097, 13_000]),
    dtype=st.sampled_from([torch.float32, torch.bfloat16, torch.float16]),
    spread=st.sampled_from([0.0, 1.0, 12.0]),
    padding_bit=st.booleans(),
    seed=st.integers(0, 99),
)
def test_agrees_with_float64_and_argmax(version, vocab, dtype, spread, padding_bit, seed):
    torch.manual_seed(seed)
    logits = (spread * torch.randn(4, vocab)).to(dtype)  # half precision and no spread make ties
    allowed = torch.rand(4, vocab) < torch.tensor([[0.0], [0.5], [0.999], [1.0]])
    allowed[:, seed * 131 % vocab] = True
    log_z, constrained, free, log_total = chosen(version, logits, allowed.tolist(), padding_bit)
    expected = list(map(brute_force, logits, allowed.tolist()))
    assert log_z == pytest.approx(expected, rel=1e-4, abs=1e-36)
    assert constrained == logits.float().masked_fill(~allowed, -torch.inf).argmax(-1).tolist()
    assert log_total == pytest.approx(logits.double().logsumexp(-1).tolist(), abs=1e-4)
    assert free == logits.float().argmax(-1).tolist()


@each_version
@pytest.mark.parametrize("gap", [-60.0, -20.7, -3.95, -3.85, 0.0, 3.9, 115.0])
def test_holds_from_a_mass_of_1e_minus_50_to_nearly_1(version, gap):
    logits = torch.tensor([[0.0, gap]])
    (log_z,), *_ = chosen(version, logits, [[True, False]])
    assert log_z == pytest.approx(brute_force(logits[0], [True, False]), rel=1e-5, abs=0)


@each_version
def test_an_empty_mask_infinite_logits_and_nan_are_not_hidden(version):
    logits = torch.tensor(
        [[1, 2], [-torch.inf, 2], [1, -torch.inf], [torch.nan, 2], [1, torch.nan]]
    )
    log_z, *_ = chosen(version, logits, [[False, False], *[[True, False]] * 4])
    assert log_z == pytest.approx([-torch.inf, -torch.inf, 0, torch.nan, torch.nan], nan_ok=True)


def test_the_kernel_compiles_for_an_h100(tmp_path):
    """The interpreter checks no types, and compiling needs no GPU."""
    pytest.importorskip("triton")
    program = """
import triton
from triton.backends.compiler import GPUTarget
from feasible_mass.engine import kernel
for dtype in ("fp32", "bf16", "fp16"):
    types = f"*{dtype} *i32 *fp32 *i32 *fp32 *fp32 *i32 *i32 i32 i32 constexpr constexpr".split()
    signature = dict(zip(kernel.choose_kernel.arg_names, types, strict=True))
    sizes = {"BLOCK": kernel.BLOCK, "BLOCKS": 64}
    source = triton.compiler.ASTSource(kernel.choose_kernel, signature, sizes)
    built = triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": kernel.WARPS})
    assert built.asm["cubin"] and "acq_rel" in built.asm["ptx"]
"""
    (tmp_path / "build.py").write_text(program)
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, tmp_path / "build.py"], env=environment, check=True)


def test_torch_takes_over_where_triton_cannot_build(monkeypatch, caplog):
    pytest.importorskip("triton")
    from feasible_mass.engine import kernel

    def no_compiler(*_):
        raise RuntimeError("Failed to find C compiler")

    monkeypatch.setattr(kernel, "choose_fused", no_compiler)
    assert choice._best_for.__wrapped__(torch.device("cpu")) is choose_in_torch
    assert "C compiler" in caplog.text


@pytest.mark.parametrize("vocab", [3, 700, 4096, 5001])
def test_the_top_tokens_are_torchs(vocab):
    logits = torch.randn(9, vocab, generator=torch.Generator().manual_seed(0))
    logits[0, -3:] += 9
    logits[1, 1:3] += 9
    bitmask = torch.stack([pack([token % 2 == 0 for token in range(vocab)], False)] * 9)
    tokens, log_p, allowed = top_k(logits, bitmask, logits.logsumexp(-1))
    expected = logits.log_softmax(-1).topk(min(5, vocab))
    assert torch.equal(tokens, expected.indices) and torch.equal(allowed, 1 - tokens % 2)
    torch.testing.assert_close(log_p, expected.values)
