"""Writes a model as GGUF, for llama.cpp and Ollama."""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import gguf
import torch
from torch import Tensor
from transformers import PretrainedConfig, PreTrainedModel

from feasible_mass.core.errors import InputError, abridged
from feasible_mass.engine.weights import head_size
from feasible_mass.formats.call_format import CallFormat

CONVERTER = "convert_hf_to_gguf.py"
_ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
    "granite": gguf.MODEL_ARCH.GRANITE,
    "granitemoehybrid": gguf.MODEL_ARCH.GRANITE,  # with no experts and no recurrent layer
}
_TYPES = {
    "f32": (gguf.GGMLQuantizationType.F32, gguf.LlamaFileType.ALL_F32),
    "f16": (gguf.GGMLQuantizationType.F16, gguf.LlamaFileType.MOSTLY_F16),
    "q8_0": (gguf.GGMLQuantizationType.Q8_0, gguf.LlamaFileType.MOSTLY_Q8_0),
}
_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# llama.cpp's names for the ways in which text is split before its pieces are merged.
_SPLITS = {
    ("ByteLevel",): "gpt-2",
    ("Digits", "ByteLevel"): "smollm",
    (_WORDS.replace("DIGITS", r"\p{N}"),): "qwen2",
    (_WORDS.replace("DIGITS", r"\p{N}{1,3}"),): "dbrx",
}
_REMEDY = "Pass --llama_cpp with the folder of a checkout, whose converter handles more models"


def find_converter(checkout: Path | None) -> Path | None:
    """Return llama.cpp's converter in its checkout, or else on the PATH."""
    if checkout is None:
        return Path(found) if (found := shutil.which(CONVERTER)) else None
    path = checkout.expanduser()
    if not (path := path / CONVERTER if path.is_dir() else path).is_file():
        raise InputError(f"{path} does not exist. Give --llama_cpp a checkout of llama.cpp.")
    return path


def convert(converter: Path, merged: Path, path: Path, precision: str) -> None:
    command = [sys.executable, converter, merged, "--outfile", path, "--outtype", precision]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
    if done.returncode or not path.is_file():
        cause = abridged(done.stderr.strip().rpartition("\n")[2])
        raise InputError(f"{converter} failed ({cause}). Install its requirements, or update it.")


def check_can_write(config: PretrainedConfig, call_format: CallFormat) -> None:
    layers = set(getattr(config, "layer_types", None) or ()) - {"attention", "full_attention"}
    rope = (getattr(config, "rope_parameters", None) or {}).get("rope_type", "default")
    is_plain = not layers and not getattr(config, "num_local_experts", 0)
    is_plain &= getattr(config, "position_embedding_type", "rope") == "rope"
    is_plain &= rope == "default" or (rope == "llama3" and config.model_type == "llama")
    if config.model_type not in _ARCHITECTURES or not is_plain or config.hidden_act != "silu":
        raise InputError(
            f"this {config.model_type} model is not a dense Llama, Qwen or Granite. {_REMEDY}."
        )
    _split_name(call_format)


def write_gguf(
    model: PreTrainedModel, call_format: CallFormat, path: Path, precision: str = "f32"
) -> None:
    config, architecture = model.config, _ARCHITECTURES[model.config.model_type]
    tensor_type, file_type = _TYPES[precision]
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[architecture])
    writer.add_file_type(file_type)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    _add_shape(writer, config)
    _add_tokenizer(writer, call_format, config.vocab_size)
    for name, weight in _tensors(model, architecture):
        own = tensor_type if weight.ndim > 1 else gguf.GGMLQuantizationType.F32
        if weight.shape[-1] % gguf.GGML_QUANT_SIZES[own][0]:  # its rows fill no whole blocks
            own = gguf.GGMLQuantizationType.F16
        writer.add_tensor(name, gguf.quantize(weight.detach().numpy(), own), raw_dtype=own)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_shape(writer: gguf.GGUFWriter, config: PretrainedConfig) -> None:
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(
        getattr(config, "shared_intermediate_size", config.intermediate_size)
    )
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(head_size(config))
    writer.add_value_length(head_size(config))
    writer.add_rope_dimension_count(head_size(config))
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    if config.model_type.startswith("granite"):
        writer.add_attention_scale(config.attention_multiplier)
        writer.add_embedding_scale(config.embedding_multiplier)
        writer.add_residual_scale(config.residual_multiplier)
        writer.add_logit_scale(config.logits_scaling)


def _tensors(model: PreTrainedModel, architecture: gguf.MODEL_ARCH) -> Iterator[tuple[str, Tensor]]:
    config, size = model.config, head_size(model.config)
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    if (rope := config.rope_parameters)["rope_type"] != "default":
        unscaled = rope["rope_theta"] ** -(torch.arange(0, size, 2) / size)
        yield "rope_freqs.weight", unscaled / model.model.rotary_emb.inv_freq
    for name, weight in model.named_parameters():
        parts = {name.replace("shared_mlp.output_linear", "mlp.down_proj"): weight}
        if (fused := "shared_mlp.input_linear") in name:
            halves = (name.replace(fused, f"mlp.{each}_proj") for each in ("gate", "up"))
            parts = dict(zip(halves, weight.chunk(2), strict=True))
        elif ("q_proj" in name or "k_proj" in name) and "qwen" not in config.model_type:
            # For these architectures llama.cpp rotates neighbours, and `transformers` halves.
            parts[name] = weight.unflatten(0, (-1, 2, size // 2)).transpose(1, 2).flatten(0, 2)
        for own, tensor in parts.items():
            if not (known := names.get_name(own, [".weight", ".bias"])):
                raise InputError(f"GGUF has no name for the weights {own}. {_REMEDY}.")
            yield known, tensor


def _split_name(call_format: CallFormat) -> str:
    described = json.loads(call_format.tokenizer.backend_tokenizer.to_str())
    splitter = described["pre_tokenizer"] or {}
    steps = tuple(
        step.get("pattern", {}).get("Regex") or step.get("type")
        for step in splitter.get("pretokenizers", [splitter])
        if step.get("use_regex", True)
    )
    if described["model"]["type"] != "BPE" or steps not in _SPLITS:
        raise InputError(f"this model's tokenizer is of an unknown kind. {_REMEDY}.")
    takes_whole_words = described["model"].get("ignore_merges") and _SPLITS[steps] == "dbrx"
    return "llama-bpe" if takes_whole_words else _SPLITS[steps]


def _add_tokenizer(writer: gguf.GGUFWriter, call_format: CallFormat, vocab_size: int) -> None:
    tokenizer, hidden = call_format.tokenizer, set(call_format.hidden_ids)
    texts = {index: text for text, index in tokenizer.get_vocab().items()}
    added = tokenizer.added_tokens_decoder

    def kind(index: int) -> gguf.TokenType:
        if index not in added:
            return gguf.TokenType.NORMAL if index in texts else gguf.TokenType.UNUSED
        # A server's parser must see the call's tags.
        return gguf.TokenType.CONTROL if index in hidden else gguf.TokenType.USER_DEFINED

    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_split_name(call_format))
    writer.add_token_list([texts.get(index, f"[PAD{index}]") for index in range(vocab_size)])
    writer.add_token_types(list(map(kind, range(vocab_size))))
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_eos_token_id(call_format.stop_ids[0])
    if tokenizer.bos_token_id is not None:
        writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_add_bos_token(False)  # the template writes it, where the model has one
    writer.add_chat_template(tokenizer.chat_template)
