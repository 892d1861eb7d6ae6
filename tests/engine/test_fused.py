import pytest
import torch

from feasible_mass.engine import products
from feasible_mass.engine.cpu_layers import FAMILIES
from feasible_mass.engine.engines import engine_factory
from feasible_mass.engine.job import Continuation, Prompt
from tests.tiny import DENSE_GRANITE_4, tiny_model, tiny_tokenizer

SETTINGS = {
    "llama": {"attention_bias": True, "mlp_bias": True},
    "mistral": {"sliding_window": None},
    "qwen3": {"head_dim": 16},
    "granite": {"attention_multiplier": 0.2, "residual_multiplier": 0.5, "logits_scaling": 2.0},
    "granitemoehybrid": DENSE_GRANITE_4,
}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("kernel", ["mkl", "onednn", "portable"])
@torch.inference_mode()
def test_fused_layers_give_the_logits_of_the_models_own(family, kernel, monkeypatch):
    if kernel == "portable":  # as on Arm, where torch has no MKL
        monkeypatch.setattr(products, "_can_pack", lambda *_: False)
    elif not torch.backends.mkl.is_available():
        pytest.skip("this torch has no MKL")
    monkeypatch.setattr(products, "prefers_onednn", lambda: kernel == "onednn")
    model = tiny_model(family, tiny_tokenizer("smollm2"), **SETTINGS.get(family, {}))
    for weight in model.parameters():
        if weight.ndim == 1:  # biases and norms start out neutral
            weight += 0.2 * torch.randn_like(weight)
    prompts, guess = [list(range(5, 205)), [7, 8, 9]], [11, 12]
    expected = [model(torch.tensor([each + guess])).logits[0, -3:] for each in prompts]
    engine = engine_factory(model, may_fuse=True)(8, 1000)
    assert not any(isinstance(each, torch.nn.Linear) for each in model.modules())
    logits, rows = engine.logits([Continuation(Prompt(p, 2), speculated=guess) for p in prompts])
    torch.testing.assert_close(logits[torch.tensor(rows)], torch.stack(expected), atol=1e-3, rtol=0)
