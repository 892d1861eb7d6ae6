"""Which engine a model gets."""

from collections.abc import Callable
from functools import partial

import torch
from transformers import DynamicCache, PreTrainedModel
from transformers.cache_utils import DynamicLayer

from feasible_mass.core.errors import is_out_of_memory, notice
from feasible_mass.engine.fused_layers import fuse_layers
from feasible_mass.engine.interface import Continuation, Engine, Prompt
from feasible_mass.engine.packed import PackedEngine
from feasible_mass.engine.plain import PlainEngine
from feasible_mass.engine.weights import attention_of


def engine_for(model: PreTrainedModel, batch_size: int, batch_tokens: int) -> Engine:
    return engine_factory(model)(batch_size, batch_tokens)


def engine_factory(model: PreTrainedModel, may_fuse: bool = False) -> Callable[..., Engine]:
    """Return what makes this model's engines. Make a new one whenever its weights change.
    With `may_fuse`, the model may be left fit for nothing else."""
    if has_only_full_attention(model) and _packing_changes_nothing(model):
        if may_fuse:
            fuse_layers(model)
        return partial(PackedEngine, model)
    notice(f"A {model.config.model_type} model is decoded in padded batches, which is slower.")
    return partial(PlainEngine, model)


def has_only_full_attention(model: PreTrainedModel) -> bool:
    """Say whether every layer has full attention, with positions that ignore the pass's length."""
    rope_types = str([getattr(module, "rope_type", "") for module in model.modules()])
    return (
        model.is_backend_compatible()
        and attention_of(model) == "sdpa"
        and all(type(layer) is DynamicLayer for layer in DynamicCache(config=model.config).layers)
        and not any(kind in rope_types for kind in ("dynamic", "longrope"))
    )


@torch.inference_mode()
def _packing_changes_nothing(model: PreTrainedModel) -> bool:
    """Test the packed engine on a fork. A config does not show every way of mixing tokens."""
    prompt, guesses = [11, 12, 13], [[14, 15], [16, 17]]
    sequences = torch.tensor([prompt + guess for guess in guesses], device=model.device)
    expected = model(input_ids=sequences, use_cache=False).logits[:, len(prompt) - 1 :].float()
    shared = Prompt(prompt, len(guesses[0]))
    try:
        paths = [Continuation(shared, speculated=guess) for guess in guesses]
        logits, rows = PackedEngine(model, 1, 1).logits(paths)
        error = (logits[torch.tensor(rows)].float() - expected).norm() / expected.norm()
    except (TypeError, ValueError, RuntimeError, AttributeError, IndexError) as failure:
        if is_out_of_memory(failure):
            raise
        return False
    finally:
        model.set_attn_implementation("sdpa")
    return bool(error < (1e-4 if model.dtype == torch.float32 else 0.05))
