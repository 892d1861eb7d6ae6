"""Decoder layers for decoding on CPU: packed weights, and fewer operations.

In a pass of a few tokens, calling the operations takes about as long as their arithmetic.
"""

from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from feasible_mass.engine.packed_weights import PackedLinear, can_pack
from feasible_mass.engine.tree_attention import Layout

FAMILIES = ("llama", "mistral", "qwen2", "qwen3", "granite", "granitemoehybrid")


def fuse_layers(model: PreTrainedModel) -> None:
    """Replace the layers where the model is one of these. Only the packed engine then runs it."""
    config = model.config
    if _is_known(config) and can_pack(model):
        for at in range(len(layers := model.model.layers)):
            layers[at] = _FusedLayer(layers[at], config.rms_norm_eps, at == len(layers) - 1)
        model.lm_head = PackedLinear(model.lm_head)


def _is_known(config: Any) -> bool:
    """Granite 4 also comes with experts, and without rotary positions."""
    return (
        config.model_type in FAMILIES
        and config.hidden_act == "silu"
        and not getattr(config, "num_local_experts", 0)
        and getattr(config, "position_embedding_type", "rope") == "rope"
    )


class _FusedLayer(torch.nn.Module):
    def __init__(self, layer: Any, epsilon: float, is_last: bool) -> None:
        super().__init__()
        self._is_last = is_last
        attention = layer.self_attn
        projections = attention.q_proj, attention.k_proj, attention.v_proj
        self._epsilon, self._size, self._scale = epsilon, attention.head_dim, attention.scaling
        self._heads = [each.out_features // self._size for each in projections]
        self._residual = getattr(layer, "residual_multiplier", 1.0)
        self._norms = layer.input_layernorm.weight.data, layer.post_attention_layernorm.weight.data
        self._head_norms = None
        if hasattr(attention, "q_norm"):
            pairs = zip((attention.q_norm, attention.k_norm), self._heads, strict=False)
            self._head_norms = torch.cat([each.weight.data.expand(n, -1) for each, n in pairs])
        if mlp := getattr(layer, "shared_mlp", None):
            gate_up, down = [mlp.input_linear], mlp.output_linear
        else:
            gate_up, down = [layer.mlp.gate_proj, layer.mlp.up_proj], layer.mlp.down_proj
        groups = projections, [attention.o_proj], gate_up, [down]
        self._products = [PackedLinear(*group).forward for group in groups]

    def forward(
        self,
        hidden: Tensor,
        position_embeddings: tuple[Tensor, Tensor],
        tree_layout: Layout,
        read_rows: Tensor,
        **_: Any,
    ) -> Tensor:
        qkv, (queries, keys, values) = self._products[0], self._heads
        heads = qkv(self._normed(hidden, self._norms[0])).unflatten(-1, (-1, self._size))
        turning, value = heads.split([queries + keys, values], 2)
        if self._head_norms is not None:
            turning = self._normed(turning, self._head_norms)
        query, key = _rotated(turning.transpose(1, 2), *position_embeddings).split(
            [queries, keys], 1
        )
        attended = tree_layout.attend(query, key, value.transpose(1, 2), self._scale)
        if not self._is_last:
            return self._after_attention(hidden, attended)
        # Of a token whose logits nobody reads, the last layer needs only the keys and values.
        read = self._after_attention(hidden[:, read_rows], attended[:, read_rows])
        return hidden.index_copy(1, read_rows, read)

    def _after_attention(self, hidden: Tensor, attended: Tensor) -> Tensor:
        _, out, gate_up, down = self._products
        hidden = hidden.add(out(attended.flatten(2)), alpha=self._residual)
        gate, up = gate_up(self._normed(hidden, self._norms[1])).chunk(2, -1)
        return hidden.add_(down(torch.nn.functional.silu(gate).mul_(up)), alpha=self._residual)

    def _normed(self, states: Tensor, weight: Tensor) -> Tensor:
        squares = torch.linalg.vector_norm(states, dim=-1, keepdim=True).square_()
        return states.mul(squares.div_(states.shape[-1]).add_(self._epsilon).rsqrt_()).mul_(weight)


def _rotated(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    (first, second), sin = heads.chunk(2, -1), sin[..., : heads.shape[-1] // 2]
    low, high = (rotated := heads * cos).chunk(2, -1)
    low.addcmul_(second, sin, value=-1)
    high.addcmul_(first, sin)
    return rotated
