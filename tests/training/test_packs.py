from unittest.mock import patch

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from peft import LoraConfig, get_peft_model
from torch.nn.functional import cross_entropy
from transformers import AutoModelForCausalLM

from feasible_mass.engine import cpu_kernels, products
from feasible_mass.training import cpu_layers
from feasible_mass.training.loss import Row
from feasible_mass.training.packing import PACK_TOKENS, PackedStep, can_pack, plan_groups
from feasible_mass.training.rows import IGNORED
from tests.tiny import tiny_model, tiny_tokenizer

TOOLS = list(range(100, 220))
PREFIXES = [[], TOOLS[:20], TOOLS, TOOLS[:100] + TOOLS[::-1]]
ROWS = st.lists(
    st.tuples(
        st.sampled_from(PREFIXES),
        st.lists(st.integers(5, 6), min_size=1, max_size=5),
        st.lists(st.integers(5, 7), min_size=1, max_size=4),
    ),
    min_size=1,
    max_size=7,
)


def row(prompt, target):
    return Row(torch.tensor([*prompt, *target]), torch.tensor([IGNORED] * len(prompt) + target))


def adapted(architecture="qwen2", tied=False, **options):
    """Qwen2 has biases. B is not 0, so that A gets a gradient too."""
    base = tiny_model(
        architecture, tiny_tokenizer("smollm2"), initializer_range=0.1, tie_word_embeddings=tied
    )
    options = {"target_modules": "all-linear", "init_lora_weights": False} | options
    return get_peft_model(base, LoraConfig(lora_alpha=2, **options))


def loss(row, logits):
    return cross_entropy(logits, row.tokens, reduction="sum")[None]


def gradients(model):
    found = {name: p.grad.double() for name, p in model.named_parameters() if p.requires_grad}
    model.zero_grad()
    return found


def assert_equal_to_float64_rows(model, truth, rows):
    total = PackedStep(model).backward(rows, loss, torch.tensor([0.5]))
    expected = sum(
        loss(each, truth(input_ids=torch.tensor([each.inputs])).logits[0, each.supervised])
        for each in rows
    )
    (0.5 * expected).backward()
    assert total.item() == pytest.approx(expected.item(), rel=1e-5)
    torch.testing.assert_close(gradients(model), gradients(truth), atol=1e-4, rtol=1e-3)


@pytest.fixture(scope="module")
def models():
    cpu_layers.use_training_layers(fast := adapted())
    return fast, adapted().double()


@settings(max_examples=25)
@given(ROWS)
def test_loss_and_gradients_are_those_of_each_row_alone(models, drawn):
    rows = [row(prefix + asked, target) for prefix, asked, target in drawn]
    assert_equal_to_float64_rows(*models, rows)


@pytest.mark.parametrize("onednn", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_rslora": True},
        {"use_dora": True},
        {"target_modules": ["down_proj"]},
        {"trainable_token_indices": {"embed_tokens": [9, 6], "lm_head": [9, 6]}},
        {"trainable_token_indices": [9, 6], "tied": True},
    ],
)
def test_each_kind_of_adapter_gets_its_own_gradients(monkeypatch, onednn, options):
    if onednn and not torch.backends.mkldnn.is_available():
        pytest.skip("this build of torch has no oneDNN")
    monkeypatch.setattr(products, "prefers_onednn", lambda: onednn)
    cpu_layers.use_training_layers(fast := adapted(**options))
    rows = [row([*TOOLS, 5 + n], [8, 9 + n]) for n in range(3)]
    assert_equal_to_float64_rows(fast, adapted(**options).double(), rows)


def test_the_compiled_norm_outlasts_a_change_of_mode(tiny_folder):
    """`train` makes transformers choose its kernels again, which resets a layer's own `forward`."""
    model = AutoModelForCausalLM.from_pretrained(tiny_folder, dtype="float32")
    cpu_layers.use_training_layers(model := get_peft_model(model, LoraConfig()))
    with patch.object(cpu_kernels, "rms_norm", wraps=cpu_kernels.rms_norm) as norm:
        model.train()(input_ids=torch.tensor([[5, 6]]))
    assert norm.call_count == 2 * model.config.num_hidden_layers + 1


@pytest.mark.parametrize("family", ["llama", "qwen3", "granite", "phi3"])
def test_many_short_rows_attend_in_our_loop_and_get_their_own_gradients(family):
    rows = [row([5, 6, *range(10 + n, 13 + 2 * n)], [8, 9 + n]) for n in range(14)]
    cpu_layers.use_training_layers(fast := adapted(family))
    with patch.object(
        cpu_kernels, "attention_gradients", wraps=cpu_kernels.attention_gradients
    ) as f:
        assert_equal_to_float64_rows(fast, adapted(family).double(), rows)
    assert f.called


@pytest.mark.skipif(not products.int8_is_exact(), reason="this processor has no int8 kernel")
def test_an_int8_base_gives_nearly_the_float64_gradient():
    cpu_layers.use_training_layers(fast := adapted(), products.Int8Product)
    cpu_layers.drop_unpacked_weights(fast)
    assert fast.base_model.model.model.layers[0].mlp.up_proj.weight.untyped_storage().nbytes() == 4
    truth, rows = adapted().double(), [row([*TOOLS[:9], 5 + n], [8, 9 + n]) for n in range(3)]
    PackedStep(fast).backward(rows, loss, torch.ones(1))
    for each in rows:
        logits = truth(input_ids=torch.tensor([each.inputs])).logits[0, each.supervised]
        loss(each, logits).backward()
    found, expected = (
        torch.cat([g.flatten() for g in gradients(m).values()]) for m in (fast, truth)
    )
    assert 1e-3 < (found - expected).norm() / expected.norm() < 0.1


def test_the_tools_are_computed_once_however_many_rows_offer_them(models):
    (model, _), lengths = models, []
    rows = [row([*TOOLS, 300 + n], [7] * 30) for n in range(40)]
    with model.get_input_embeddings().register_forward_pre_hook(
        lambda _, ids: lengths.append(ids[0].numel())
    ):
        PackedStep(model).backward(rows, loss, torch.ones(1))
    model.zero_grad()
    assert sum(lengths) == len(TOOLS) + 40 * 30 and max(lengths) <= PACK_TOKENS


def test_short_rows_share_their_system_text_in_packs_of_equal_length():
    (group,) = plan_groups([row([*TOOLS[:24], n], [7] * 40) for n in range(8)], lanes=2)
    assert [len(pack.token_ids) for pack in group.packs] == [24 + 4 * 40] * 2


def test_a_sliding_window_is_not_packed(models):
    assert can_pack(models[0])
    assert not can_pack(tiny_model("mistral", tiny_tokenizer("smollm2"), sliding_window=64))
