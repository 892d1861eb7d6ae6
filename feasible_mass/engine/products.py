"""The CPU's products x·Wᵀ + b with a weight that does not change. Decoding and training share them.

| Product | Kernel | Runs on |
|---|---|---|
| `PlainProduct` | torch's own matmul | Any processor |
| `PackedProduct` | MKL or oneDNN, on weights that are packed once | x86 |
| `Int8Product` | FBGEMM, on 8-bit integers | x86 with AVX2 |
"""

import warnings
from collections.abc import Callable
from functools import cache
from math import gcd

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.linalg import hadamard
from torch import Tensor
from torch.nn import Module
from torch.nn.functional import linear, pad

_USUAL_ROWS = 128  # the number of rows that weights are packed for
_ROW_STEP = 8
_WEIGHT_FIRST_ROWS = range(8, 49)
_BLOCK = 32  # columns that are rotated together
# Without VNNI, x86 adds two products of a byte and a weight in 16 bits. Larger weights overflow.
_LARGEST_WEIGHT, _LARGEST_INPUT, _ZERO = 64, 127, 128

Floats = NDArray[np.float32]


class Product(Module):
    def of_rows(self, rows: Floats) -> Floats:
        """Do `forward` on a contiguous `(rows, columns)` array."""
        return self.forward(torch.from_numpy(rows)).numpy()


class PlainProduct(Product):
    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        self._weight, self._bias = weight, bias

    def forward(self, input: Tensor) -> Tensor:
        """For a few rows, W·xᵀ is faster than x·Wᵀ."""
        rows = input.reshape(-1, input.shape[-1])
        if len(rows) not in _WEIGHT_FIRST_ROWS:
            return linear(input, self._weight, self._bias)
        product = (self._weight @ rows.T).T.contiguous().view(*input.shape[:-1], -1)
        return product if self._bias is None else product + self._bias


@cache
def prefers_onednn() -> bool:
    """Return whether the processor is AMD's. MKL keeps its fast matmuls for Intel's."""
    return "AMD" in str(torch.cpu.get_capabilities().get("cpu_name"))


class PackedProduct(Product):
    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        if prefers_onednn():
            self._packed = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), _USUAL_ROWS)
        else:
            self._packed = torch.ops.mkl._mkl_reorder_linear_weight(
                weight.contiguous(), _USUAL_ROWS
            )
        self._shape, self._bias = torch.empty(()).expand(weight.shape), bias

    def forward(self, input: Tensor) -> Tensor:
        if not (rows := input.numel() // input.shape[-1]):
            return input.new_empty(*input.shape[:-1], len(self._shape))
        if prefers_onednn():
            # It builds and keeps a kernel, of about 1 MiB, for each number of rows that it meets.
            flat, spare = input.reshape(rows, -1), -rows % _ROW_STEP if rows > _ROW_STEP else 0
            padded = pad(flat, (0, 0, 0, spare)) if spare else flat
            product = torch.ops.mkldnn._linear_pointwise.default
            output = product(padded, self._packed, self._bias, "none", [], "")
            return output[:rows].view(*input.shape[:-1], -1)
        return torch.ops.mkl._mkl_linear.default(input, self._packed, self._shape, self._bias, rows)


class Int8Product(Product):
    """Each row of the weight and of the input has its own scale, so no row affects another.

    A few columns of a model's activations are far larger than the rest, and would set the scale.
    So both sides are first rotated by a Hadamard matrix, in blocks of columns, which spreads those
    out and leaves the product as it is.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        from feasible_mass.engine import cpu_kernels

        super().__init__()
        self._rotated, self._rescale = cpu_kernels.rotated, cpu_kernels.rescale
        self._bias = (torch.zeros(len(weight)) if bias is None else bias).numpy()
        self._stages = (block := gcd(weight.shape[1], _BLOCK)).bit_length() - 1
        rows, scales = map(torch.from_numpy, self._rotated(array_of(weight), self._stages))
        whole = rows.mul_(_LARGEST_WEIGHT).round_().to(torch.int8)
        self._packed = _packed_int8(whole, scales / (_LARGEST_WEIGHT * block))  # H·Hᵀ = block · I

    def forward(self, input: Tensor) -> Tensor:
        product = self.of_rows(array_of(input).reshape(-1, input.shape[-1]))
        return torch.from_numpy(product.reshape(*input.shape[:-1], len(self._bias)))

    def of_rows(self, rows: Floats) -> Floats:
        if not len(rows):
            return np.empty((0, len(self._bias)), np.float32)
        rotated, scales = self._rotated(rows, self._stages)
        product = _int8_product(torch.from_numpy(rotated), self._packed).numpy()
        self._rescale(product, scales, self._bias)
        return product


def array_of(tensor: Tensor) -> Floats:
    return tensor.detach().contiguous().numpy()


def _packed_int8(whole: Tensor, scales: Tensor) -> torch.ScriptObject:
    with warnings.catch_warnings(action="ignore"):  # torch means to drop its quantised tensors
        zeros = torch.zeros(len(whole), dtype=torch.long)
        weight = torch._make_per_channel_quantized_tensor(whole, scales.double(), zeros, 0)
        return torch.ops.quantized.linear_prepack(weight, None)


def _int8_product(rows: Tensor, packed: torch.ScriptObject) -> Tensor:
    """Round rows that lie within ±1 to bytes, and multiply them."""
    # `_op` skips a search of the arguments in Python, which takes a sixth of a small product.
    product = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32.default._op
    return product(rows, 1 / _LARGEST_INPUT, _ZERO, packed)


@cache
def int8_is_exact() -> bool:
    """Return whether this processor and this torch give the exact sums of the largest integers."""
    signs = torch.tensor(hadamard(64), dtype=torch.float32)
    try:
        packed = _packed_int8((signs * _LARGEST_WEIGHT).to(torch.int8), torch.ones(len(signs)))
        found = _int8_product(signs, packed)
    except (AttributeError, RuntimeError):  # torch has FBGEMM only on x86
        return False
    return torch.allclose(found, signs @ signs.T * _LARGEST_WEIGHT, rtol=1e-6, atol=0)


NewProduct = Callable[[Tensor, Tensor | None], Product]  # from a weight and a bias


def float32_product(weight: Tensor, bias: Tensor | None = None) -> Product:
    """Return the fastest product that is exact here."""
    kind = PackedProduct if _can_pack(*weight.shape, prefers_onednn()) else PlainProduct
    return kind(weight, bias)


@cache
def _can_pack(height: int, width: int, by_onednn: bool) -> bool:
    """MKL promises the right product only for the number of rows that it packed for."""
    if not (torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()):
        return False
    if by_onednn:
        return True
    generator = torch.Generator().manual_seed(0)
    rows, weight = (torch.randn(count, width, generator=generator) for count in (200, height))
    packed, expected = PackedProduct(weight), rows @ weight.T
    errors = ((packed(rows[:n]) - expected[:n]).norm() / expected[:n].norm() for n in (1, 7, 200))
    return all(error < 1e-5 for error in errors)
