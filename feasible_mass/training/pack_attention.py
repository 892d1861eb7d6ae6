"""Attention over a pack of short rows. torch's would score every pair of the pack's tokens, and
then mask most of them. This one visits only what each token sees."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface, PreTrainedModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from feasible_mass.engine.kv_cache import Indices
from feasible_mass.engine.products import array_of
from feasible_mass.engine.weights import attention_of

_NAME = "feasible_mass_pack"
_MOST_SEEN = 0.3  # the share of all pairs, above which torch's attention is faster


class Seen(NamedTuple):
    """Token t sees the positions `slots[ends[t]:ends[t + 1]]`."""

    slots: Indices
    ends: Indices

    @classmethod
    def of(cls, mask: Tensor | None) -> "Seen | None":
        """Take an additive mask `(1, 1, tokens, slots)`. Return None unless it hides most."""
        if mask is None or (visible := (mask[0, 0] == 0).numpy()).mean() > _MOST_SEEN:
            return None
        return cls(visible.nonzero()[1].copy(), np.cumsum([0, *visible.sum(1)]))


@contextmanager
def pack_attention(model: PreTrainedModel) -> Iterator[None]:
    """Meanwhile the model takes the keyword `seen`, beside its mask."""
    usual = attention_of(model)
    model.set_attn_implementation(_NAME)
    try:
        yield
    finally:
        model.set_attn_implementation(usual)


def _attention(
    module: Any, query: Tensor, *more: Any, seen: Seen | None = None, **options: Any
) -> tuple[Tensor, None]:
    if not seen or options.get("dropout") or query.dtype != torch.float32:
        return sdpa_attention_forward(module, query, *more, **options)
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    return _Looped.apply(query[0].transpose(0, 1), more[0][0], more[1][0], seen, scale)[None], None


class _Looped(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, query: Tensor, key: Tensor, value: Tensor, seen: Seen, scale: float
    ) -> Tensor:
        from feasible_mass.engine.cpu_kernels import attend

        ctx.constants = *seen, scale
        ctx.save_for_backward(query, key, value)
        arrays = array_of(query), array_of(key), array_of(value)
        return torch.from_numpy(attend(*arrays, *seen, scale))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        from feasible_mass.engine.cpu_kernels import attention_gradients

        given: Any = *map(array_of, ctx.saved_tensors), *ctx.constants, array_of(gradients[0])
        return *map(torch.from_numpy, attention_gradients(*given)), None, None


AttentionInterface.register(_NAME, _attention)
