"""Faster layers for decoding on CPU. Each computes the function of the layer that it replaces.

Fusing needs a Llama, Mistral, Qwen or dense Granite. It joins the products that share an input,
and gives them the kernels of `products.py`. It also calls fewer operations, since in a server's
passes of 4 to 100 tokens the calls take about as long as their arithmetic.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear
from transformers import PreTrainedModel

from feasible_mass.engine.attention import Layout
from feasible_mass.engine.products import (
    Int8Product,
    NewProduct,
    Product,
    float32_product,
    plain_product,
)

FAMILIES = ("llama", "mistral", "qwen2", "qwen3", "granite", "granitemoehybrid")


def can_fuse(model: PreTrainedModel) -> bool:
    config = model.config
    return (
        config.model_type in FAMILIES
        and config.hidden_act == "silu"
        # Granite 4 also comes with experts, and without rotary positions.
        and not getattr(config, "num_local_experts", 0)
        and getattr(config, "position_embedding_type", "rope") == "rope"
        and model.device.type == "cpu"
        and not getattr(model, "is_quantized", False)
    )


def fuse_layers(model: PreTrainedModel, int8: bool = False) -> None:
    """Only the packed engine can run the model afterwards."""
    layers, epsilon = model.model.layers, model.config.rms_norm_eps
    new: NewProduct = Int8Product if int8 else float32_product
    for at in range(len(layers)):
        layers[at] = _FusedLayer(layers[at], new, epsilon, is_last=at == len(layers) - 1)
    model.lm_head = _joined(new, model.lm_head)


def _joined(new: NewProduct, *layers: Linear) -> Product:
    """Return one product for layers that take the same input. Their outputs are concatenated."""
    weights = [each.weight.data for each in layers]
    biases = [each.bias.data for each in layers if each.bias is not None]
    return new(
        torch.cat(weights) if weights[1:] else weights[0], torch.cat(biases) if biases else None
    )


class _FusedLayer(torch.nn.Module):
    def __init__(self, layer: Any, new: NewProduct, epsilon: float, is_last: bool) -> None:
        super().__init__()
        self._is_last = is_last
        attention = layer.self_attn
        projections = attention.q_proj, attention.k_proj, attention.v_proj
        self._size, self._scale = attention.head_dim, attention.scaling
        self._heads = [each.out_features // self._size for each in projections]
        self._residual = getattr(layer, "residual_multiplier", 1.0)
        norms = layer.input_layernorm, layer.post_attention_layernorm
        self._norms = [_RmsNorm(each.weight.data, epsilon) for each in norms]
        self._head_norms = None
        if hasattr(attention, "q_norm"):
            pairs = zip((attention.q_norm, attention.k_norm), self._heads, strict=False)
            weight = torch.cat([each.weight.data.expand(n, -1) for each, n in pairs])
            self._head_norms = _RmsNorm(weight, epsilon)
        if mlp := getattr(layer, "shared_mlp", None):
            gate_up, down = [mlp.input_linear], mlp.output_linear
        else:
            gate_up, down = [layer.mlp.gate_proj, layer.mlp.up_proj], layer.mlp.down_proj
        groups = projections, [attention.o_proj], gate_up, [down]
        self._products = [_joined(new, *group).forward for group in groups]

    def forward(
        self,
        hidden: Tensor,
        position_embeddings: tuple[Tensor, Tensor],
        tree_layout: Layout,
        read_rows: Tensor,
        **_: Any,
    ) -> Tensor:
        qkv, (queries, keys, values) = self._products[0], self._heads
        heads = qkv(self._norms[0](hidden)).unflatten(-1, (-1, self._size))
        query_key, value = heads.split([queries + keys, values], 2)
        if self._head_norms is not None:
            query_key = self._head_norms(query_key)
        rotated = _rotated(query_key.transpose(1, 2), *position_embeddings)
        query, key = rotated.split([queries, keys], 1)
        attended = tree_layout.attend(query, key, value.transpose(1, 2), self._scale)
        if not self._is_last:
            return self._after_attention(hidden, attended)
        # The last layer runs its MLP only for the tokens whose logits are read.
        read = self._after_attention(hidden[:, read_rows], attended[:, read_rows])
        return hidden.index_copy(1, read_rows, read)

    def _after_attention(self, hidden: Tensor, attended: Tensor) -> Tensor:
        _, out, gate_up, down = self._products
        hidden = hidden.add(out(attended.flatten(2)), alpha=self._residual)
        gate, up = gate_up(self._norms[1](hidden)).chunk(2, -1)
        return hidden.add_(down(torch.nn.functional.silu(gate).mul_(up)), alpha=self._residual)


class _RmsNorm:
    """x · w / √(mean(x²) + ε), in five operations. A Python number would cost another two."""

    def __init__(self, weight: Tensor, epsilon: float) -> None:
        width = weight.shape[-1]
        self._weight, self._epsilon = weight * width**0.5, torch.tensor(epsilon * width)

    def __call__(self, states: Tensor) -> Tensor:
        length = torch.linalg.vector_norm(states, dim=-1, keepdim=True)
        return states.mul(self._epsilon.addcmul(length, length).rsqrt_()).mul_(self._weight)


def _rotated(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    (first, second), sin = heads.chunk(2, -1), sin[..., : heads.shape[-1] // 2]
    low, high = (rotated := heads * cos).chunk(2, -1)
    low.addcmul_(second, sin, value=-1)
    high.addcmul_(first, sin)
    return rotated


def use_int8_products(model: torch.nn.Module) -> None:
    """Run the linear layers of a model that is not fused in int8."""
    for module in list(model.modules()):
        if isinstance(module, Linear):
            module.product = product = _joined(Int8Product, module)
            module.forward = product.forward  # type: ignore[method-assign]


def use_weight_first_products(model: torch.nn.Module) -> None:
    for module in model.modules():
        if type(module) is Linear:
            module.__class__ = _WeightFirstLinear


class _WeightFirstLinear(Linear):
    def forward(self, input: Tensor) -> Tensor:
        return plain_product(input, self.weight, self.bias)
