"""The flags with which `serve` and `label` find a model, and change its own settings."""

import argparse

from feasible_mass.core.config import DEFAULT_CONFIG, GROUNDING_KEYS, Config
from feasible_mass.core.config_file import read_some_keys
from feasible_mass.core.flags import add_config_flags, as_flags, given_keys
from feasible_mass.core.records import Json

_FINDING = ["model_name_or_path", "output_dir"]
_DECODING = ["tool_choice", "parallel_tool_calls", "key_order", *GROUNDING_KEYS, "max_new_tokens"]
_DECODING += ["decode_batch_size", "decode_batch_tokens", "dtype", "use_cpu"]
_DECODING += ["call_syntax", "thinking", "max_thought_tokens", "withheld_reply", "no_call_tools"]
_ONLY_IN_A_FILE = ["model_revision", "load_in_4bit", "load_in_8bit", "bnb_4bit_quant_type"]
_ONLY_IN_A_FILE += ["use_bnb_nested_quant"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", help=f"default, for base and lora: {DEFAULT_CONFIG}")
    add_config_flags(parser, [*_FINDING, *_DECODING])


def settings(flags: argparse.Namespace, names: list[str]) -> tuple[Config, Json, list[str]]:
    """Return the config, its keys that replace a model's own, and the flags that gave it."""
    given = given_keys(flags, [*_FINDING, *_DECODING])
    places = {name.partition(":")[0] for name in names}
    unnamed = (
        key not in given
        for place, key in zip(("base", "lora"), _FINDING, strict=True)
        if place in places
    )
    file = flags.config or (DEFAULT_CONFIG if any(unnamed) else None)
    config = read_some_keys(file, [*_FINDING, *_DECODING, *_ONLY_IN_A_FILE], given, similarity=0.95)
    # A config's token limit suits its test set, and its syntax the prompt that it trains.
    keys = config.model_fields_set & {*_DECODING} - (
        {"max_new_tokens", "call_syntax"} - given.keys()
    )
    command_line = ["--config", file or DEFAULT_CONFIG, *as_flags(given_keys(flags, _FINDING))]
    return config, config.model_dump(include=keys), command_line
