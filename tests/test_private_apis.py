"""Each private part of a dependency that is used, in one place, under a bound in pyproject.toml.

Before raising a bound, run these and the test that each one names.
"""

import pytest
import torch
from transformers import Trainer
from uvicorn.protocols.http.h11_impl import H11Protocol

from feasible_mass.engine.products import PackedProduct, int8_is_exact
from feasible_mass.engine.weights import attention_of
from feasible_mass.grammar.ebnf import ROOT, Recogniser
from feasible_mass.grammar.schema.patterns import whole_texts
from tests.tiny import tiny_model, tiny_tokenizer


def test_python_parses_a_regex_into_the_tree_that_patterns_py_reads():
    """`re._parser`; see schema/test_agreement.py."""
    recognise = Recogniser({ROOT: whole_texts(r"(?:[^b]|bb){2,3}\d")}).accepts
    assert list(map(recognise, ["abb1", "a1", "ab1", "aaaa1"])) == [True, False, False, False]


def test_transformers_names_the_attention_that_was_set():
    """`config._attn_implementation`; see engine/test_loop.py."""
    model = tiny_model("llama", tiny_tokenizer("smollm2"))
    for name in ("eager", "sdpa"):
        model.set_attn_implementation(name)
        assert attention_of(model) == name


def test_the_trainer_still_asks_for_its_sampler():
    """`Trainer._get_train_sampler`; see training/test_resume.py."""
    assert "_get_train_sampler" in Trainer.get_train_dataloader.__code__.co_names


def test_uvicorn_tells_its_protocol_when_a_response_has_ended():
    """`H11Protocol.on_response_complete` and its `cycle`; see serving/test_server.py."""
    assert "on_response_complete" in H11Protocol.handle_events.__code__.co_names
    assert "cycle" in H11Protocol.__init__.__code__.co_names


def test_torch_has_fbgemms_int8_product():
    """`quantized.linear_with_input_q_dq_qweight_dq_output_fp32` and its `linear_prepack`, which
    torch means to remove; see engine/test_int8.py. Without them everything runs in float32."""
    if "fbgemm" not in torch.backends.quantized.supported_engines:
        pytest.skip("this build of torch has no FBGEMM")
    assert int8_is_exact()


def test_bitsandbytes_has_the_switch_of_its_bfloat16_kernel():
    """`Linear4bit.support_avx512bf16_for_cpu`; see cli/test_quantized.py."""
    layer = pytest.importorskip("bitsandbytes.nn").Linear4bit(8, 8)
    assert "support_avx512bf16_for_cpu" in vars(layer)


@pytest.mark.parametrize("onednn", [False, True])
def test_packed_weights_serve_any_number_of_rows(onednn, monkeypatch):
    """`mkl._mkl_linear`, `mkldnn._linear_pointwise` and their `_reorder_linear_weight`; see
    engine/test_fused.py."""
    monkeypatch.setattr("feasible_mass.engine.products.prefers_onednn", lambda: onednn)
    if not torch.backends.mkl.is_available():
        pytest.skip("this build of torch has no MKL")
    layer = torch.nn.Linear(96, 200)
    packed = PackedProduct(layer.weight.data, layer.bias.data)
    for count in (0, 1, 17, 128, 300):
        rows = torch.randn(1, count, 96)
        torch.testing.assert_close(packed(rows), layer(rows))
