"""Weights in the matmul library's packed layout, which it would otherwise make for every product.

That helps most in a pass of 4 to 100 tokens, which is what a server mostly runs.
"""

import torch
from torch import Tensor
from torch.nn import Linear
from transformers import PreTrainedModel

from feasible_mass.engine.hardware import prefers_onednn

_USUAL_ROWS = 128


def can_pack(model: PreTrainedModel) -> bool:
    """Say whether packing is known to help, and gives this model's products. MKL promises those
    only for the number of rows that a matrix was packed for."""
    has_mkl = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    is_plain = model.device.type == "cpu" and not getattr(model, "is_quantized", False)
    if not (has_mkl and is_plain):
        return False
    layers = {each.weight.shape: each for each in model.modules() if isinstance(each, Linear)}
    return all(map(_agrees_when_packed, layers.values()))


class PackedLinear(torch.nn.Module):
    """One or more linear layers of the same input, whose outputs stand side by side."""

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
    rows = torch.randn(200, layer.in_features, generator=torch.Generator().manual_seed(0))
    packed, expected = PackedLinear(layer), layer(rows)
    errors = ((packed(rows[:n]) - expected[:n]).norm() / expected[:n].norm() for n in (1, 7, 200))
    return all(error < 1e-5 for error in errors)
