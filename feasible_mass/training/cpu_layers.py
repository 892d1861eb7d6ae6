"""Faster layers for training on CPU. Each computes the function of the layer that it replaces.

A frozen weight gets no gradient, and is packed once for each direction, in float32 or in int8.
LoRA's part is added in place. Quantised layers, dropout and LoRA's variants keep the libraries'
own code.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from peft.tuners import lora
from peft.tuners.trainable_tokens import TrainableTokensLayer
from torch import Tensor
from torch.nn import Embedding, Linear
from torch.nn.functional import linear
from transformers import PreTrainedModel

from feasible_mass.engine import cpu_kernels
from feasible_mass.engine.cpu_layers import can_fuse
from feasible_mass.engine.hardware import free_bytes
from feasible_mass.engine.products import (
    Floats,
    Int8Product,
    NewProduct,
    PlainProduct,
    array_of,
    float32_product,
)


def use_training_layers(model: PreTrainedModel, new: NewProduct = float32_product) -> None:
    """Swap the layers in. A second call replaces the first one's products."""
    kinds = (Linear, _FrozenLinear)
    frozen = [m for m in model.modules() if type(m) in kinds and not m.weight.requires_grad]
    if new is float32_product and 4 * sum(m.weight.nbytes for m in frozen) > free_bytes("cpu"):
        new = PlainProduct  # two packed copies would not leave room for the activations
    head = [*model.get_output_embeddings().modules()]
    for layer in frozen:
        # The softmax's gradient is mostly a tail of small values, which int8 would round to 0.
        own = float32_product if new is Int8Product and layer in head else new
        layer.__class__, layer.products = _FrozenLinear, _Products(layer.weight.data, own)
    for module in model.modules():
        if type(module) is lora.Linear and _is_plain(module):
            module.__class__ = _LoraLinear
        elif type(module) is TrainableTokensLayer and type(module.base_layer) in (
            *kinds,
            Embedding,
        ):
            module.__class__ = _TokenRows
    if can_fuse(model) and model.dtype == torch.float32:
        for module in model.modules():
            kind = type(module).__name__
            if kind.endswith("RMSNorm") and not module.weight.requires_grad:
                module.__class__ = _FrozenNorm
            elif kind.endswith("MLP") and hasattr(module, "up_proj"):
                module.__class__ = _Mlp


def drop_unpacked_weights(model: PreTrainedModel) -> None:
    """Free the frozen weights that only their products read. The layers cannot be swapped again."""
    head = [*model.get_output_embeddings().modules()]
    for module in model.modules():
        if type(module) is _LoraLinear and module.base_layer not in head:
            module.base_layer.products.pack()
            weight = module.base_layer.weight
            weight.data = torch.tensor(torch.nan).expand(weight.shape)


class _Products:
    """A weight's products in both directions. Each is packed when it is first used."""

    def __init__(self, weight: Tensor, new: NewProduct) -> None:
        self._weight, self._new = weight, new

    @cached_property
    def forward(self) -> Callable[[Tensor], Tensor]:
        return self._new(self._weight, None).forward

    @cached_property
    def backward(self) -> Callable[[Tensor], Tensor]:
        return self._new(self._weight.T, None).forward

    def pack(self) -> None:
        _ = self.forward, self.backward
        del self._weight


def _is_plain(layer: lora.Linear) -> bool:
    return (
        type(layer.base_layer) is _FrozenLinear
        and not layer.lora_variant
        and not any(layer.lora_bias.values())
        and all(isinstance(each, torch.nn.Identity) for each in layer.lora_dropout.values())
    )


class _FrozenLinear(Linear):
    products: _Products

    def forward(
        self, input: Tensor, a: Tensor | None = None, b: Tensor | None = None, scale: float = 1
    ) -> Tensor:
        """`a`, `b` and `scale` are those of the LoRA layer that wraps this one."""
        if not input.numel():
            return super().forward(input)
        rows = input.reshape(-1, input.shape[-1]).contiguous()
        output = _FrozenProduct.apply(rows, self.products, a, b, scale).view(*input.shape[:-1], -1)
        return output if self.bias is None else output + self.bias


class _LoraLinear(lora.Linear):
    def forward(self, x: Tensor) -> Tensor:
        if self.disable_adapters or not x.numel():
            return super().forward(x)
        (name,) = self.active_adapters
        a, b = self.lora_A[name].weight, self.lora_B[name].weight
        return self.base_layer.forward(x, a, b, self.scaling[name])


class _TokenRows(TrainableTokensLayer):
    """PEFT's own layer copies the whole matrix in each pass, and computes a gradient for it."""

    def forward(self, x: Tensor) -> Tensor:
        if self.disable_adapters:
            return super().forward(x)
        (name,) = self.active_adapters
        rows, ids = self.trainable_tokens_delta[name], torch.tensor(self.token_indices[name])
        output = self.base_layer(x)
        if isinstance(self.base_layer, Embedding):
            *places, own = (x[..., None] == ids).nonzero(as_tuple=True)
            return output.index_put(places, rows[own])
        bias = self.base_layer.bias
        return output.index_copy(-1, ids, linear(x, rows, None if bias is None else bias[ids]))


class _FrozenProduct(torch.autograd.Function):
    """x·Wᵀ + scale · (x·Aᵀ)·Bᵀ with W frozen. LoRA's part is added in place, in both passes."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, products: _Products, a: Tensor | None, b: Tensor | None, scale: float
    ) -> Tensor:
        ctx.products, ctx.scale, output = products, scale, products.forward(x).detach()
        if a is None or b is None:
            return output
        hidden = (x @ a.T).mul_(scale)
        ctx.save_for_backward(x, hidden, a, b)
        return output.addmm_(hidden, b.T)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        gradient, adapter = gradients[0].contiguous(), ctx.saved_tensors
        to_x = ctx.products.backward(gradient) if ctx.needs_input_grad[0] else None
        if not adapter:
            return to_x, None, None, None, None
        x, hidden, a, b = adapter
        to_hidden = (gradient @ b).mul_(ctx.scale)
        to_x = None if to_x is None else to_x.addmm_(to_hidden, a)
        return to_x, None, to_hidden.T @ x, gradient.T @ hidden, None


def _rows(tensor: Tensor) -> Floats:
    return array_of(tensor).reshape(-1, tensor.shape[-1])


class _FrozenNorm(torch.nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return _Norm.apply(self, x)


class _Norm(torch.autograd.Function):
    """RMSNorm with a frozen weight. It keeps only its input for the backward pass."""

    @staticmethod
    def forward(ctx: Any, norm: Any, x: Tensor) -> Tensor:
        ctx.constants = array_of(norm.weight), norm.variance_epsilon
        ctx.save_for_backward(x)
        return torch.from_numpy(cpu_kernels.rms_norm(_rows(x), *ctx.constants).reshape(x.shape))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        (x,), (weight, epsilon) = ctx.saved_tensors, ctx.constants
        to_x = cpu_kernels.rms_norm_gradient(_rows(x), weight, epsilon, _rows(gradients[0]))
        return None, torch.from_numpy(to_x.reshape(x.shape))


class _Mlp(torch.nn.Module):
    gate_proj: Linear
    up_proj: Linear
    down_proj: Linear

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(_Gated.apply(self.gate_proj(x), self.up_proj(x)))


class _Gated(torch.autograd.Function):
    """SiLU(gate) · up. It keeps only its inputs for the backward pass."""

    @staticmethod
    def forward(ctx: Any, gate: Tensor, up: Tensor) -> Tensor:
        ctx.save_for_backward(gate, up)
        gated = cpu_kernels.gated(_rows(gate), _rows(up), up.shape[-1])
        return torch.from_numpy(gated.reshape(up.shape))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        found = cpu_kernels.gated_gradients(*map(_rows, (*ctx.saved_tensors, *gradients)))
        return tuple(torch.from_numpy(each.reshape(gradients[0].shape)) for each in found)
