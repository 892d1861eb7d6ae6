"""On CPU, W·xᵀ is faster than x·Wᵀ for the few rows of a small forward pass."""

import torch
from torch import Tensor

_ROWS = range(8, 49)


class _WeightFirstLinear(torch.nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        rows = input.reshape(-1, self.in_features)
        if len(rows) not in _ROWS:
            return super().forward(input)
        product = (self.weight @ rows.T).T.contiguous().view(*input.shape[:-1], -1)
        return product if self.bias is None else product + self.bias


def use_weight_first_products(model: torch.nn.Module) -> None:
    for module in model.modules():
        if type(module) is torch.nn.Linear:
            module.__class__ = _WeightFirstLinear
