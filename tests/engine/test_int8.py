import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from feasible_mass.engine import attention, products
from feasible_mass.engine.cpu_layers import FAMILIES
from feasible_mass.engine.engines import engine_factory
from feasible_mass.engine.job import Continuation, Prompt
from feasible_mass.engine.products import Int8Product, int8_is_exact
from tests.engine.test_fused import SETTINGS
from tests.tiny import tiny_model, tiny_tokenizer

pytestmark = pytest.mark.skipif(not int8_is_exact(), reason="this processor has no int8 kernel")


@settings(max_examples=25)
@given(st.integers(0, 40), st.sampled_from([32, 48, 576]), st.sampled_from([1e-12, 1, 1e6]))
def test_a_product_is_near_float64_despite_outliers_and_ignores_other_rows(count, width, scale):
    torch.manual_seed(count)
    weight, bias, rows = (
        torch.randn(70, width),
        scale * torch.randn(70),
        torch.randn(count + 1, width),
    )
    rows[:, 3] *= 100
    rows[1:] *= 10 ** torch.randint(0, 6, (count, 1))
    found = (product := Int8Product(weight, bias))(rows := scale * rows)
    expected = rows.double() @ weight.double().T + bias
    assert ((found - expected).norm(dim=1) < 0.03 * expected.norm(dim=1)).all()
    assert product(rows[:1]).equal(found[:1])
    assert product(torch.zeros(1, width)).equal(bias[None])


def test_the_check_at_load_notices_sums_that_overflow(monkeypatch):
    def saturating(rows, packed):
        return exact(rows, packed).clamp(max=4000)

    exact = products._int8_product
    monkeypatch.setattr(products, "_int8_product", saturating)
    assert not int8_is_exact.__wrapped__()


@pytest.mark.parametrize("family", [*FAMILIES, "phi3"])  # the last is not fused
@torch.inference_mode()
def test_logits_are_near_float32(family):
    options = SETTINGS.get(family, {}) | {"initializer_range": 0.1}
    model = tiny_model(family, tiny_tokenizer("smollm2"), **options)
    expected = model(torch.tensor([[7, 8, 9, 11, 12]])).logits[0, -3:]
    engine = engine_factory(model, may_fuse=True, int8=True)(8, 1000)
    logits, _ = engine.logits([Continuation(Prompt([7, 8, 9], 2), speculated=[11, 12])])
    assert 1e-3 < (logits - expected).norm() / expected.norm() < 0.06


@torch.inference_mode()
def test_neither_the_batch_nor_a_cached_prefix_nor_a_guess_changes_a_logit(monkeypatch):
    """Rounding to int8 would blow the last bit of a float32 sum up to a percent."""
    shape = {"hidden_size": 288, "intermediate_size": 768, "head_dim": 64, "num_hidden_layers": 6}
    model = tiny_model("llama", tiny_tokenizer("smollm2"), initializer_range=0.05, **shape)
    new_engine, tokens = engine_factory(model, may_fuse=True, int8=True), list(range(5, 155))
    alone, _ = new_engine(8, 9999).logits([Continuation(Prompt(tokens))])

    monkeypatch.setattr(attention, "_WORTH_A_THREAD", 100)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    others = [Continuation(Prompt([*tokens[:70], *range(n, 3 * n)])) for n in (9, 40)]
    own = Continuation(Prompt(tokens[:-5], 5), speculated=tokens[-5:])
    logits, rows = new_engine(8, 9999).logits([*others, own])
    assert logits[rows[-1][-1]].equal(alone[0])

    engine, path = new_engine(8, 9999), Continuation(Prompt(tokens[:-5], 5))
    for count in range(6):
        path.token_ids = tokens[-5:][:count]
        logits, _ = engine.logits([path])
    assert logits.equal(alone)
