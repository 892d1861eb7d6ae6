"""Faster layers for decoding on CPU. Each computes the function of the layer that it replaces.

Fusing needs a Llama, Mistral, Qwen or dense Granite. It joins the products that share an input,
and gives them the kernels of `products.py`. What lies between them runs in `cpu_kernels.py`.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Linear
from transformers import PreTrainedModel

from feasible_mass.engine.attention import InPlaceLayout
from feasible_mass.engine.products import (
    Floats,
    Int8Product,
    NewProduct,
    Product,
    array_of,
    float32_product,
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
        from feasible_mass.engine import cpu_kernels

        super().__init__()
        self._kernels, self._epsilon, self._is_last = cpu_kernels, epsilon, is_last
        attention = layer.self_attn
        projections = attention.q_proj, attention.k_proj, attention.v_proj
        self._size, self._scale = attention.head_dim, attention.scaling
        self._heads = [each.out_features // self._size for each in projections]
        self._residual = getattr(layer, "residual_multiplier", 1.0)
        norms = layer.input_layernorm, layer.post_attention_layernorm
        self._norms = [array_of(each.weight) for each in norms]
        names = ("q_norm", "k_norm") if hasattr(attention, "q_norm") else ()
        self._head_norms = [array_of(getattr(attention, name).weight) for name in names]
        if mlp := getattr(layer, "shared_mlp", None):
            gate_up, down = [mlp.input_linear], mlp.output_linear
        else:
            gate_up, down = [layer.mlp.gate_proj, layer.mlp.up_proj], layer.mlp.down_proj
        groups = projections, [attention.o_proj], gate_up, [down]
        self._products = [_joined(new, *group).of_rows for group in groups]

    def forward(
        self,
        hidden: Tensor,
        position_embeddings: tuple[Tensor, Tensor],
        tree_layout: InPlaceLayout,
        read_rows: Tensor,
        **_: Any,
    ) -> Tensor:
        """Update `hidden`, `(1, tokens, width)`, in place."""
        kernels, states, (queries, keys, _values) = self._kernels, hidden.numpy()[0], self._heads
        heads = self._products[0](kernels.rms_norm(states, self._norms[0], self._epsilon))
        heads = heads.reshape(len(states), -1, self._size)
        parts = heads[:, :queries], heads[:, queries : queries + keys]
        for own, weight in zip(parts, self._head_norms, strict=False):
            rows = np.ascontiguousarray(own).reshape(-1, self._size)
            own[:] = kernels.rms_norm(rows, weight, self._epsilon).reshape(own.shape)
        cos, sin = (each.numpy()[0] for each in position_embeddings)
        query = kernels.with_positions(heads, 0, queries, cos, sin)
        key = kernels.with_positions(heads, queries, keys, cos, sin)
        attended = tree_layout.attend_rows(query, key, heads[:, queries + keys :], self._scale)
        attended = attended.reshape(len(states), -1)
        if not self._is_last:
            self._after_attention(states, attended)
        else:  # it runs its MLP only for the tokens whose logits are read
            read = read_rows.numpy()
            states[read] = self._after_attention(states[read], attended[read])
        return hidden

    def _after_attention(self, states: Floats, attended: Floats) -> Floats:
        kernels, (_, out, gate_up, down) = self._kernels, self._products
        kernels.add_scaled(states, out(attended), self._residual)
        both = gate_up(kernels.rms_norm(states, self._norms[1], self._epsilon))
        gated = kernels.gated(both, both, both.shape[1] // 2)
        kernels.add_scaled(states, down(gated), self._residual)
        return states


def use_products(model: torch.nn.Module, new: NewProduct) -> None:
    """Run the linear layers of a model that is not fused on these products."""
    for module in list(model.modules()):
        if type(module) is Linear:  # a quantised layer is a subclass
            module.product = product = _joined(new, module)
            module.forward = product.forward  # type: ignore[method-assign]
