"""Loads a model's weights, with or without its adapter."""

from typing import Any

import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, PretrainedConfig, PreTrainedModel

from feasible_mass.engine.cpu_linear import use_weight_first_products
from feasible_mass.engine.quantization import check_installed, compute_in_float32, for_transformers
from feasible_mass.engine.sources import ModelSource, explained_loading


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
        options["quantization_config"] = for_transformers(source.quantization, dtype, quant_storage)
    if source.quantization or source.is_stored_quantized:
        options["device_map"] = {"": torch.cuda.current_device() if device == "cuda" else device}
    with explained_loading(source.base):
        model = AutoModelForCausalLM.from_pretrained(
            source.base,
            revision=source.revision,
            dtype=dtype,
            attn_implementation=attention,
            trust_remote_code=False,
            **options,
        )
    if device == "cpu" and getattr(model, "quantization_method", None) == "bitsandbytes":
        compute_in_float32(model)
    return model


def with_adapter(model: PreTrainedModel, adapter: str) -> PeftModel:
    with explained_loading(adapter):
        return PeftModel.from_pretrained(model, adapter, torch_device="cpu")


def load_for_decoding(source: ModelSource, dtype: str, device: str) -> PreTrainedModel:
    model = load_base(source, dtype, device)
    quantized = getattr(model, "is_quantized", False)
    keep_logits_in_float32(model)
    if source.adapter:
        model = with_adapter(model, source.adapter)
        # Fewer bits would round much of the adapter away.
        if model.dtype == torch.float32 and not quantized:
            model = model.merge_and_unload()
    if device == "cpu":
        use_weight_first_products(model)
    return (model if quantized else model.to(device)).eval()


def keep_logits_in_float32(model: PreTrainedModel) -> None:
    """Give a half-precision model a float32 head. bfloat16 would round a logit of 20 to an eighth,
    which is an error of up to 6% in a token's probability."""
    head = model.get_output_embeddings()
    if type(head) is torch.nn.Linear and head.weight.dtype != torch.float32:
        for name, weight in list(head.named_parameters()):  # a new one, or tied embeddings follow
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
