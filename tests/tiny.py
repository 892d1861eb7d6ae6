"""Tiny random models that carry real chat templates, built with no download."""

import json
from functools import cache, reduce
from importlib.resources import files

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from feasible_mass.data.chat import as_record
from feasible_mass.data.synthetic import generate

PADDING = 37  # logits that no token has, as in Qwen; it also leaves spare bits in the mask
_CHATML = ["<|im_end|>", "<|im_start|>"]
_QWEN_TAGS = ["<tool_call>", "</tool_call>", "<think>", "</think>"]
_LLAMA = ["<|eot_id|>", "<|start_header_id|>", "<|end_header_id|>"]
_LFM2 = [*_CHATML, "<|tool_call_start|>", "<|tool_call_end|>"]
_GEMMA_4 = ["<turn|>", "<|turn>", "<|tool_call>", "<tool_call|>", '<|"|>', "<|tool_response>"]
# TRL lacks FunctionGemma's template. Gemma 4's stands in, with its tags.
_FUNCTIONGEMMA = {
    "<|tool_call>": "<start_function_call>",
    "<tool_call|>": "<end_function_call>",
    '<|"|>': "<escape>",
    "<|tool_response>": "<start_function_response>",
}
FAMILIES = {  # TRL's name for the template: architecture, special tokens (end of turn first), tags
    "smollm2": ("llama", _CHATML, []),
    "qwen2_5": ("qwen2", _CHATML, _QWEN_TAGS),
    "qwen3": ("qwen3", _CHATML, _QWEN_TAGS),
    "qwen3_instruct_2507": ("qwen3", _CHATML, _QWEN_TAGS),
    "qwen3_thinking_2507": ("qwen3", _CHATML, _QWEN_TAGS),  # always thinks
    "qwen3_coder": ("qwen3", _CHATML, _QWEN_TAGS),
    "qwen3_5_think": ("qwen3", _CHATML, _QWEN_TAGS),
    "gemma4_v5": ("gemma", _GEMMA_4, []),
    "functiongemma": ("gemma", [_FUNCTIONGEMMA.get(each, each) for each in _GEMMA_4], []),
    "lfm2": ("llama", _LFM2, []),  # drops calls
    "lfm2_2_5_v4": ("llama", _LFM2, []),
    "mistral_medium_3_5": ("llama", ["<|endoftext|>", "[TOOL_CALLS]", "[ARGS]", "[INST]"], []),
    "phi4_mini": ("phi3", ["<|end|>", "<|tool_call|>", "<|/tool_call|>", "<|user|>"], []),
    "llama3_1": ("llama", _LLAMA, []),
    "llama3_2": ("llama", _LLAMA, []),
    "gemma": ("gemma", ["<end_of_turn>", "<start_of_turn>"], []),  # has no system role
    "phi3": ("phi3", ["<|end|>", "<|user|>", "<|assistant|>", "<|system|>"], []),
}
DENSE_GRANITE_4 = {
    "layer_types": ["attention"] * 2,
    "num_local_experts": 0,
    "mamba_n_heads": 4,
    "shared_intermediate_size": 48,
    "position_embedding_type": "rope",
    "residual_multiplier": 0.5,
}


@cache
def _backend(sentencepiece):
    texts = [json.dumps(as_record(each), ensure_ascii=False) for each in generate("test")]
    backend = Tokenizer(models.BPE(byte_fallback=sentencepiece))
    if sentencepiece:
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        backend.decoder = decoders.Sequence(
            [
                decoders.Replace("▁", " "),
                decoders.ByteFallback(),
                decoders.Fuse(),
                decoders.Strip(" ", left=1),
            ]
        )
        options = {"special_tokens": [f"<0x{byte:02X}>" for byte in range(256)]}
    else:
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = decoders.ByteLevel()
        options = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    trainer = trainers.BpeTrainer(vocab_size=900, show_progress=False, **options)
    backend.train_from_iterator(texts, trainer)
    return json.dumps(json.loads(backend.to_str()) | {"added_tokens": []})


def template_of(name):
    if name != "functiongemma":
        return (files("trl") / "chat_templates" / f"{name}.jinja").read_text()
    return reduce(
        lambda text, tags: text.replace(*tags), _FUNCTIONGEMMA.items(), template_of("gemma4_v5")
    )


def tiny_tokenizer(family, template=None):
    _, special, tags = FAMILIES[family]
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(_backend(sentencepiece=family == "phi3")),
        bos_token="<|begin|>",
        eos_token="<|endoftext|>",
        extra_special_tokens=special,
    )
    tokenizer.add_tokens(tags)
    tokenizer.chat_template = template_of(template or family)
    return tokenizer


def tiny_model(architecture, tokenizer, **overrides):
    torch.manual_seed(0)
    settings = {
        "vocab_size": len(tokenizer) + PADDING,
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 8,
        "max_position_embeddings": 4096,
        "initializer_range": 0.3,
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": tokenizer.eos_token_id,
    }
    config = AutoConfig.for_model(architecture, **settings | overrides)
    return AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()


def save_tiny(family, folder, sharpness=1):
    """LoRA leaves the head alone, so only a sharper model can learn to be sure of a call."""
    tokenizer = tiny_tokenizer(family)
    tokenizer.save_pretrained(folder)
    model = tiny_model(FAMILIES[family][0], tokenizer)
    model.get_output_embeddings().weight.data *= sharpness
    model.save_pretrained(folder)
    return folder
