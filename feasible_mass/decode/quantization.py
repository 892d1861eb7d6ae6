"""Base weights in 4 or 8 bits, through bitsandbytes."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Self

import torch
from transformers import BitsAndBytesConfig

from feasible_mass.errors import InputError
from feasible_mass.records import Json


@dataclass(frozen=True)
class Quantization:
    bits: int
    kind: str = "int8"
    nested: bool = False

    @classmethod
    def of(cls, config: Json, bits: int | None = None) -> Self | None:
        """With the config's details, and its bits unless others are given."""
        if config["load_in_4bit"] and config["load_in_8bit"]:
            raise InputError("`load_in_4bit` and `load_in_8bit` are both set. Keep one.")
        bits = bits or (4 if config["load_in_4bit"] else 8 if config["load_in_8bit"] else None)
        if bits == 4:
            return cls(4, config["bnb_4bit_quant_type"], config["use_bnb_nested_quant"])
        return cls(bits) if bits else None

    def for_transformers(self, dtype: str, storage: str | None) -> BitsAndBytesConfig:
        if self.bits == 8:
            return BitsAndBytesConfig(load_in_8bit=True)
        return BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_compute_dtype=dtype,
            bnb_4bit_quant_type=self.kind,
            bnb_4bit_use_double_quant=self.nested,
            bnb_4bit_quant_storage=storage,
        )


def check_installed(quantization: Quantization | None) -> None:
    if quantization and not find_spec("bitsandbytes"):
        raise InputError(
            f"a base in {quantization.bits} bits needs bitsandbytes. "
            'Run: pip install "bitsandbytes>=0.50"'
        )


def compute_in_float32(model: torch.nn.Module) -> None:
    """On CPU, outside training, bitsandbytes would cast to bfloat16 or float16 unasked."""
    from bitsandbytes.nn import Linear4bit, Linear8bitLt

    for layer in model.modules():
        if isinstance(layer, Linear4bit):
            layer.support_avx512bf16_for_cpu, layer.compute_dtype = False, torch.float32
        elif isinstance(layer, Linear8bitLt):
            layer.register_forward_pre_hook(lambda layer, _: setattr(layer, "training", True))
