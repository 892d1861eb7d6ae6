"""Every CPU kernel for a model's layers. Each computes the same function as the layer it replaces.

| Used for | Swapped in by | The product |
|---|---|---|
| Decoding | `fuse_layers` | `PackedLinear`: weights that are packed once, by MKL or oneDNN |
| Decoding, unfused | `use_weight_first_products` | W·xᵀ, which is faster than x·Wᵀ for a few rows |
| Training | `use_training_layers` | `_FrozenProduct`: no weight gradient, and LoRA added in place |

Fusing needs an x86 CPU, and a Llama, Mistral, Qwen or dense Granite. It packs the weights, which
helps most in a server's passes of 4 to 100 tokens. It also calls fewer operations, since in such a
pass the calls take about as long as their arithmetic.
"""

from functools import cache
from typing import Any

import torch
from peft.tuners import lora
from torch import Tensor
from torch.nn import Linear
from transformers import PreTrainedModel

from feasible_mass.engine.attention import Layout

FAMILIES = ("llama", "mistral", "qwen2", "qwen3", "granite", "granitemoehybrid")
_USUAL_ROWS = 128  # the number of rows that weights are packed for
_WEIGHT_FIRST_ROWS = range(8, 49)


def _has_mkl_and_onednn() -> bool:
    return torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()


@cache
def prefers_onednn() -> bool:
    """Return whether the processor is AMD's. MKL keeps its fast matmuls for Intel's."""
    return "AMD" in str(torch.cpu.get_capabilities().get("cpu_name")) and _has_mkl_and_onednn()


def fuse_layers(model: PreTrainedModel) -> None:
    """Fuse the layers, if the model suits that. Only the packed engine can run it afterwards."""
    if not _can_fuse(model):
        return
    layers, epsilon = model.model.layers, model.config.rms_norm_eps
    for at in range(len(layers)):
        layers[at] = _FusedLayer(layers[at], epsilon, is_last=at == len(layers) - 1)
    model.lm_head = PackedLinear(model.lm_head)


def _can_fuse(model: PreTrainedModel) -> bool:
    config = model.config
    linears = {each.weight.shape: each for each in model.modules() if isinstance(each, Linear)}
    return (
        config.model_type in FAMILIES
        and config.hidden_act == "silu"
        # Granite 4 also comes with experts, and without rotary positions.
        and not getattr(config, "num_local_experts", 0)
        and getattr(config, "position_embedding_type", "rope") == "rope"
        and model.device.type == "cpu"
        and not getattr(model, "is_quantized", False)
        and _has_mkl_and_onednn()
        and all(map(_agrees_when_packed, linears.values()))
    )


class PackedLinear(torch.nn.Module):
    """One or more linear layers that take the same input. Their outputs are concatenated."""

    def __init__(self, *layers: Linear) -> None:
        super().__init__()
        weight = torch.cat([each.weight.data for each in layers])
        if prefers_onednn():
            self._packed = torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_ROWS)
        else:
            self._packed = torch.ops.mkl._mkl_reorder_linear_weight(weight, _USUAL_ROWS)
        self._shape = torch.empty(()).expand(weight.shape)
        biases = [each.bias.data for each in layers if each.bias is not None]
        self._bias = torch.cat(biases) if biases else None

    def forward(self, input: Tensor) -> Tensor:
        if not (rows := input.numel() // input.shape[-1]):
            return input.new_empty(*input.shape[:-1], len(self._shape))
        if prefers_onednn():
            product = torch.ops.mkldnn._linear_pointwise.default
            return product(input, self._packed, self._bias, "none", [], "")
        return torch.ops.mkl._mkl_linear.default(input, self._packed, self._shape, self._bias, rows)


@torch.no_grad()
def _agrees_when_packed(layer: Linear) -> bool:
    """MKL promises the right product only for the number of rows that it packed for."""
    rows = torch.randn(200, layer.in_features, generator=torch.Generator().manual_seed(0))
    packed, expected = PackedLinear(layer), layer(rows)
    errors = ((packed(rows[:n]) - expected[:n]).norm() / expected[:n].norm() for n in (1, 7, 200))
    return all(error < 1e-5 for error in errors)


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
        query_key, value = heads.split([queries + keys, values], 2)
        if self._head_norms is not None:
            query_key = self._normed(query_key, self._head_norms)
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


def use_weight_first_products(model: torch.nn.Module) -> None:
    for module in model.modules():
        if type(module) is Linear:
            module.__class__ = _WeightFirstLinear


class _WeightFirstLinear(Linear):
    def forward(self, input: Tensor) -> Tensor:
        rows = input.reshape(-1, self.in_features)
        if len(rows) not in _WEIGHT_FIRST_ROWS:
            return super().forward(input)
        product = (self.weight @ rows.T).T.contiguous().view(*input.shape[:-1], -1)
        return product if self.bias is None else product + self.bias


def use_training_layers(model: torch.nn.Module) -> None:
    """Quantised layers, dropout and LoRA's variants keep the libraries' own code."""
    for module in model.modules():
        if type(module) is Linear and not module.weight.requires_grad:
            module.__class__ = _FrozenLinear
    for module in model.modules():
        if type(module) is lora.Linear and _is_plain(module):
            module.__class__ = _LoraLinear


def _is_plain(layer: lora.Linear) -> bool:
    return (
        type(layer.base_layer) is _FrozenLinear
        and not layer.lora_variant
        and not any(layer.lora_bias.values())
        and all(isinstance(each, torch.nn.Identity) for each in layer.lora_dropout.values())
    )


class _FrozenLinear(Linear):
    def forward(
        self, input: Tensor, a: Tensor | None = None, b: Tensor | None = None, scale: float = 1
    ) -> Tensor:
        """`a`, `b` and `scale` are those of the LoRA layer that wraps this one."""
        if not input.numel():
            return super().forward(input)
        rows = input.reshape(-1, input.shape[-1]).contiguous()
        output = _FrozenProduct.apply(rows, self.weight, a, b, scale).view(*input.shape[:-1], -1)
        return output if self.bias is None else output + self.bias


class _LoraLinear(lora.Linear):
    def forward(self, x: Tensor) -> Tensor:
        if self.disable_adapters or not x.numel():
            return super().forward(x)
        (name,) = self.active_adapters
        a, b = self.lora_A[name].weight, self.lora_B[name].weight
        return self.base_layer.forward(x, a, b, self.scaling[name])


class _FrozenProduct(torch.autograd.Function):
    """x·Wᵀ + scale · (x·Aᵀ)·Bᵀ with W frozen. LoRA's part is added in place, in both passes."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, a: Tensor | None, b: Tensor | None, scale: float
    ) -> Tensor:
        if prefers_onednn():
            output = torch.nn.functional.linear(x.to_mkldnn(), weight).to_dense()
        else:
            output = x @ weight.T
        if a is None or b is None:
            ctx.save_for_backward(weight)
            return output
        hidden = (x @ a.T).mul_(scale)
        ctx.save_for_backward(weight, x, hidden, a, b)
        ctx.scale = scale
        return output.addmm_(hidden, b.T)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        gradient, (weight, *adapter) = gradients[0].contiguous(), ctx.saved_tensors
        to_x = None
        if ctx.needs_input_grad[0] and prefers_onednn():
            backward = torch.ops.aten.mkldnn_linear_backward_input
            size = len(gradient), weight.shape[1]
            to_x = backward(size, gradient.to_mkldnn(), weight).to_dense()
        elif ctx.needs_input_grad[0]:
            to_x = gradient @ weight
        if not adapter:
            return to_x, None, None, None, None
        x, hidden, a, b = adapter
        to_hidden = (gradient @ b).mul_(ctx.scale)
        to_x = None if to_x is None else to_x.addmm_(to_hidden, a)
        return to_x, None, to_hidden.T @ x, gradient.T @ hidden, None
