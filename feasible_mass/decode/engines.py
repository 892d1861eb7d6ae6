"""Which engine a model gets."""

from transformers import DynamicCache, PreTrainedModel
from transformers.cache_utils import DynamicLayer

from feasible_mass.decode.greedy import Engine
from feasible_mass.decode.packed import PackedEngine
from feasible_mass.decode.plain import PlainEngine


def engine_for(model: PreTrainedModel, batch_size: int, batch_tokens: int) -> Engine:
    kind = PackedEngine if _can_pack(model) else PlainEngine
    return kind(model, batch_size, batch_tokens)


def _can_pack(model: PreTrainedModel) -> bool:
    """Tokens must meet in full softmax attention alone, at positions that mean one thing."""
    rope_types = str([getattr(module, "rope_type", "") for module in model.modules()])
    return (
        model.is_backend_compatible()
        and model.config._attn_implementation == "sdpa"
        and all(type(layer) is DynamicLayer for layer in DynamicCache(config=model.config).layers)
        and not any(kind in rope_types for kind in ("dynamic", "longrope"))
    )
