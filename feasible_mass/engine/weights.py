"""Loads a model's weights: quantised or not, with or without its adapter.

For decoding in float32 an adapter is merged into its base. In half precision or on a quantised base
it is not, since rounding would remove much of it. Quantising is done by bitsandbytes.
"""

from importlib.util import find_spec
from typing import Any

import torch
from peft import PeftModel
from peft.utils.other import TrainableTokensWrapper
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    BitsAndBytesConfig,
    PretrainedConfig,
    PreTrainedModel,
)

from feasible_mass.core.config import Config
from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Quantization
from feasible_mass.engine.cpu_layers import FAMILIES, use_products
from feasible_mass.engine.products import Int8Product, PlainProduct, int8_is_exact
from feasible_mass.engine.sources import ModelSource, explained_loading

_NARROWEST_FOR_INT8 = 256  # in a narrower model, rounding the inputs costs more time than it saves


def load_base(
    source: ModelSource,
    dtype: str,
    device: str = "cpu",
    attention: str | None = None,
    quant_storage: str | None = None,
) -> PreTrainedModel:
    """Load the base. Quantised weights go straight to `device`, and others stay on the CPU."""
    options: dict[str, Any] = {}
    dtype = source.stored_dtype if dtype == "auto" else dtype  # bitsandbytes knows no `auto`
    if source.quantization:
        check_installed(source.quantization)
        options["quantization_config"] = _bitsandbytes(source.quantization, dtype, quant_storage)
    if source.quantization or source.is_stored_quantized:
        options["device_map"] = {"": torch.cuda.current_device() if device == "cuda" else device}
    kind = type(source.config)  # Mistral 3 and 4 are listed only as models that also take images
    is_multimodal = (
        kind not in MODEL_FOR_CAUSAL_LM_MAPPING and kind in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    )
    loader = AutoModelForImageTextToText if is_multimodal else AutoModelForCausalLM
    with explained_loading(source.base):
        model = loader.from_pretrained(
            source.base,
            revision=source.revision,
            dtype=dtype,
            attn_implementation=attention,
            trust_remote_code=False,
            **options,
        )
    if device == "cpu" and getattr(model, "quantization_method", None) == "bitsandbytes":
        _compute_in_float32(model)
    return model


def with_adapter(model: PreTrainedModel, adapter: str) -> PeftModel:
    with explained_loading(adapter):
        return PeftModel.from_pretrained(model, adapter, torch_device="cpu")


def int8_obstacle(source: ModelSource, device: str) -> str | None:
    """Return why the model cannot run in int8 here, or None if it can."""
    if device != "cpu":
        return "it runs only on CPU, with --use_cpu"
    if source.quantization or source.is_stored_quantized:
        return "these weights are quantised already"
    return None if int8_is_exact() else "this processor or this torch has no exact kernel for it"


def gains_from_int8(source: ModelSource, device: str) -> bool:
    """Return whether int8 is worth trying, for a model whose name does not ask for it."""
    config = source.config
    is_wide = config.model_type in FAMILIES and config.hidden_size >= _NARROWEST_FOR_INT8
    return is_wide and not int8_obstacle(source, device)


def load_for_decoding(source: ModelSource, dtype: str, device: str) -> PreTrainedModel:
    model = load_base(source, dtype, device)
    quantized = getattr(model, "is_quantized", False)
    if not (source.adapter and source.settings.tool_tokens):
        keep_logits_in_float32(model)
    if source.adapter:
        model = with_adapter(model, source.adapter)
        if model.dtype == torch.float32 and not quantized:
            model = model.merge_and_unload()
        else:
            _merge_tool_tokens(model)
            keep_logits_in_float32(model)
    if device == "cpu":
        use_products(model, PlainProduct)
    return (model if quantized else model.to(device)).eval()


def load_unfused(source: ModelSource, dtype: str, device: str) -> PreTrainedModel:
    """Load a model whose own `forward` will be called, in int8 if its name says so."""
    model = load_for_decoding(source, dtype, device)
    if source.int8:
        use_products(model, Int8Product)
    return model


def _merge_tool_tokens(model: PeftModel) -> None:
    """Their rows replace the base's, so no rounding can remove them."""
    for name, layer in list(model.named_modules()):
        if isinstance(layer, TrainableTokensWrapper):
            model.set_submodule(name, layer.unload_and_optionally_merge_module(True, False, None))


def keep_logits_in_float32(model: PreTrainedModel) -> None:
    """Give a half-precision model a float32 head. bfloat16 would round a logit of 20 to an eighth,
    which is an error of up to 6% in a token's probability."""
    head = model.get_output_embeddings()
    if type(head) is torch.nn.Linear and head.weight.dtype != torch.float32:
        for name, weight in list(head.named_parameters()):  # copied: embeddings may be tied to it
            setattr(head, name, torch.nn.Parameter(weight.float(), requires_grad=False))
        head.register_forward_pre_hook(lambda _, inputs: inputs[0].float())


def head_size(config: PretrainedConfig) -> int:
    heads = getattr(config, "num_attention_heads", 1)
    return getattr(config, "head_dim", None) or config.hidden_size // heads


def cache_bytes_per_token(model: PreTrainedModel) -> int:
    """Return the size of a token's keys and values, as if every layer had attention."""
    config = model.config.get_text_config()
    heads = getattr(config, "num_attention_heads", 1)
    shared_heads = getattr(config, "num_key_value_heads", None) or heads
    return 2 * config.num_hidden_layers * shared_heads * head_size(config) * model.dtype.itemsize


def attention_of(model: PreTrainedModel) -> str:
    """Return the name of its attention function. `transformers` has no public getter."""
    return model.config._attn_implementation


def quantization_of(config: Config, bits: int | None = None) -> Quantization | None:
    """Return the quantisation that the config asks for. `bits` overrides its number of bits."""
    if config.load_in_4bit and config.load_in_8bit:
        raise InputError("`load_in_4bit` and `load_in_8bit` are both set. Keep one.")
    bits = bits or (4 if config.load_in_4bit else 8 if config.load_in_8bit else None)
    if bits == 4:
        return Quantization(4, config.bnb_4bit_quant_type, config.use_bnb_nested_quant)
    return Quantization(bits) if bits else None


def _bitsandbytes(wanted: Quantization, dtype: str, storage: str | None) -> BitsAndBytesConfig:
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


def _compute_in_float32(model: torch.nn.Module) -> None:
    """Keep quantised layers in float32. On CPU bitsandbytes would cast to half precision."""
    from bitsandbytes.nn import Linear4bit, Linear8bitLt

    for layer in model.modules():
        if isinstance(layer, Linear4bit):
            layer.support_avx512bf16_for_cpu, layer.compute_dtype = False, torch.float32
        elif isinstance(layer, Linear8bitLt):
            layer.register_forward_pre_hook(lambda layer, _: setattr(layer, "training", True))
