"""Base weights in 4 or 8 bits, through bitsandbytes."""

from importlib.util import find_spec

import torch
from transformers import BitsAndBytesConfig

from feasible_mass.core.config import Config
from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Quantization


def quantization_of(config: Config, bits: int | None = None) -> Quantization | None:
    """Return what the config asks for, in `bits` if those are given."""
    if config.load_in_4bit and config.load_in_8bit:
        raise InputError("`load_in_4bit` and `load_in_8bit` are both set. Keep one.")
    bits = bits or (4 if config.load_in_4bit else 8 if config.load_in_8bit else None)
    if bits == 4:
        return Quantization(4, config.bnb_4bit_quant_type, config.use_bnb_nested_quant)
    return Quantization(bits) if bits else None


def for_transformers(wanted: Quantization, dtype: str, storage: str | None) -> BitsAndBytesConfig:
    if wanted.bits == 8:
        return BitsAndBytesConfig(load_in_8bit=True)
    return BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_compute_dtype=dtype,
        bnb_4bit_quant_type=wanted.kind,
        bnb_4bit_use_double_quant=wanted.nested,
        bnb_4bit_quant_storage=storage,
    )


def check_installed(quantization: Quantization | None) -> None:
    if quantization and not find_spec("bitsandbytes"):
        raise InputError(
            f"a base in {quantization.bits} bits needs bitsandbytes. "
            'Run: pip install "bitsandbytes>=0.50"'
        )


def compute_in_float32(model: torch.nn.Module) -> None:
    """Keep quantised layers in float32. On CPU bitsandbytes would cast to half precision."""
    from bitsandbytes.nn import Linear4bit, Linear8bitLt

    for layer in model.modules():
        if isinstance(layer, Linear4bit):
            layer.support_avx512bf16_for_cpu, layer.compute_dtype = False, torch.float32
        elif isinstance(layer, Linear8bitLt):
            layer.register_forward_pre_hook(lambda layer, _: setattr(layer, "training", True))
