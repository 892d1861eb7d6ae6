"""Faster linear layers for training a LoRA adapter on CPU. They compute the same function."""

from typing import Any

import torch
from peft.tuners import lora
from torch import Tensor

from feasible_mass.engine.hardware import prefers_onednn


def _product(rows: Tensor, weight: Tensor) -> Tensor:
    """Return rows · weightᵀ"""
    if prefers_onednn():
        return torch.nn.functional.linear(rows.to_mkldnn(), weight).to_dense()
    return rows @ weight.T


def _product_gradient(gradient: Tensor, weight: Tensor) -> Tensor:
    """Return gradient · weight"""
    if prefers_onednn():
        size = len(gradient), weight.shape[1]
        backward = torch.ops.aten.mkldnn_linear_backward_input
        return backward(size, gradient.to_mkldnn(), weight).to_dense()
    return gradient @ weight


class _FrozenProduct(torch.autograd.Function):
    """x·Wᵀ + scale · (x·Aᵀ)·Bᵀ with W frozen. The adapter's part is added in place, both ways."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, a: Tensor | None, b: Tensor | None, scale: float
    ) -> Tensor:
        output = _product(x, weight)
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
        to_x = _product_gradient(gradient, weight) if ctx.needs_input_grad[0] else None
        if not adapter:
            return to_x, None, None, None, None
        x, hidden, a, b = adapter
        to_hidden = (gradient @ b).mul_(ctx.scale)
        to_x = None if to_x is None else to_x.addmm_(to_hidden, a)
        return to_x, None, to_hidden.T @ x, gradient.T @ hidden, None


def _apply(
    base: torch.nn.Linear, x: Tensor, a: Tensor | None, b: Tensor | None, scale: float
) -> Tensor:
    rows = x.reshape(-1, x.shape[-1]).contiguous()
    output = _FrozenProduct.apply(rows, base.weight, a, b, scale).view(*x.shape[:-1], -1)
    return output if base.bias is None else output + base.bias


class _FrozenLinear(torch.nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return _apply(self, input, None, None, 1) if input.numel() else super().forward(input)


class _LoraLinear(lora.Linear):
    def forward(self, x: Tensor) -> Tensor:
        if self.disable_adapters or not x.numel():
            return super().forward(x)
        (name,) = self.active_adapters
        a, b = self.lora_A[name].weight, self.lora_B[name].weight
        return _apply(self.base_layer, x, a, b, self.scaling[name])


def use_fast_layers(model: torch.nn.Module) -> None:
    """Swap the layers in. Quantised ones, dropout and LoRA's variants keep the libraries' code."""
    for module in model.modules():
        if type(module) is torch.nn.Linear and not module.weight.requires_grad:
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
