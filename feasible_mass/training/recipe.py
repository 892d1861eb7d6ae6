"""Turns a config file and flags into TRL's arguments, with defaults that are safe for this job."""

import argparse
import json
import math
from dataclasses import dataclass, fields
from typing import Any, NoReturn

from trl import ModelConfig, SFTConfig, TrlParser

from feasible_mass.config import (
    NO_TOKEN_IN_A_CONFIG,
    NOTHING_TO_REPLACE_WITH,
    PipelineArguments,
    check_keys,
    read_config,
)
from feasible_mass.errors import InputError, located
from feasible_mass.records import Json
from feasible_mass.training.objective import WEIGHT_KEYS, weights_of

_GROUPS = (PipelineArguments, ModelConfig, SFTConfig)
_DEFAULTS: Json = {
    "use_peft": True,
    "lora_target_modules": ["all-linear"],
    "save_strategy": None,
    "save_steps": None,
    "eval_strategy": None,
}
# TRL accepts these keys, but a change to one would be ignored here, or would spoil the labels.
_FIXED_KEYS = (
    *("packing", "padding_free", "completion_only_loss", "loss_type", "label_smoothing_factor"),
    *("chat_template_path", "eos_token", "dataset_kwargs", "dataset_text_field", "truncation_mode"),
    *("model_init_kwargs", "trust_remote_code", "use_peft", "router_aux_loss_coef"),
    "shuffle_dataset",
)
_NULLABLE = ("max_length", "tool_choice")  # where null is not the default, and means something
_AUTO = "auto"
_TOOL_PROMPTS = ("full", "short", "none", _AUTO)
_POSITIVE_KEYS = (
    *("max_new_tokens", "decode_batch_size", "decode_batch_tokens"),
    *("dev_size", "max_length", "lora_r", "num_train_epochs"),
    *("per_device_train_batch_size", "gradient_accumulation_steps", "learning_rate"),
)


class _Parser(TrlParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message.removeprefix('argument ')}. Correct that value.")


@dataclass(frozen=True)
class Recipe:
    values: Json  # every key, after defaults, file and flags
    chosen: Json  # those that differ from the libraries' defaults
    given: frozenset[str] = frozenset()  # the keys that the file or a flag sets
    steps_from_data: bool = False  # `max_steps: auto`

    def group(self, kind: type, **overrides: Any) -> Any:
        names = [item.name for item in fields(kind) if item.init]
        try:
            return kind(**{name: self.values[name] for name in names} | overrides)
        except (ValueError, TypeError) as error:
            raise InputError(f"the config does not hold together: {error}") from None


def read_recipe(config: str, flags: list[str]) -> Recipe:
    parser = _Parser(_GROUPS, allow_abbrev=False, add_help=False)
    library_defaults = vars(parser.parse_args([]))
    parser.set_defaults(**_DEFAULTS)
    next(each for each in parser._actions if each.dest == "max_steps").type = _steps
    defaults = vars(parser.parse_args([]))

    in_file = read_config(config)
    with located(config):
        check_keys(in_file, defaults)
        # As flags, the file's values are checked for type. TrlParser's own --config skips that.
        parsed = argparse.Namespace(**{key: in_file.get(key, defaults[key]) for key in _NULLABLE})
        for key, value in in_file.items():
            if value is not None and value != []:
                parsed, surplus = parser.parse_known_args(_as_flag(key, value), parsed)
                if surplus:
                    raise InputError(f"`{key}` takes one value, not a list. Keep one.")
    parsed, surplus = parser.parse_known_args(flags, parsed)
    if surplus:
        check_keys([surplus[0].lstrip("-").partition("=")[0]], defaults)
        parser.error(f"{surplus[0]} is not a flag: it needs two dashes")

    values = vars(parsed)
    named = (flag[2:].partition("=")[0].replace("-", "_") for flag in flags if flag[:2] == "--")
    as_flags = frozenset(named)
    given = as_flags | {key for key, value in in_file.items() if value is not None}
    _settle_tool_prompt(values, as_flags)
    steps_from_data = values["max_steps"] == _AUTO and "num_train_epochs" not in given
    if values["max_steps"] == _AUTO:
        values["max_steps"] = defaults["max_steps"]
    _check_values(values, defaults)
    unset = {key for key, value in _DEFAULTS.items() if value is None is values[key]}
    chosen = {k: v for k, v in values.items() if v != library_defaults[k] or k in _DEFAULTS}
    chosen = {key: value for key, value in chosen.items() if key not in unset}
    return Recipe(values, chosen, given, steps_from_data)


def _steps(text: str) -> int | str:
    try:
        return text if text == _AUTO else int(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is neither a whole number nor auto") from None


def _settle_tool_prompt(values: Json, as_flags: frozenset[str]) -> None:
    """`short_prompt: true` is `tool_prompt: short`. Of the two keys, a flag overrides the file."""
    prompt = values["tool_prompt"] = values["tool_prompt"] and values["tool_prompt"].lower()
    if prompt not in (None, *_TOOL_PROMPTS):
        raise InputError(f"`tool_prompt` is {prompt!r}. Give {', '.join(_TOOL_PROMPTS)}.")
    if not values["short_prompt"] or prompt in (None, "short"):
        return
    flagged = as_flags & {"tool_prompt", "short_prompt"}
    if flagged == {"tool_prompt"}:
        values["short_prompt"] = False
    elif flagged == {"short_prompt"} or prompt == _AUTO:
        values["tool_prompt"] = None
    else:
        raise InputError(f"`short_prompt` is true, but `tool_prompt` is {prompt}. Keep one.")


def _as_flag(key: str, value: Any) -> list[str]:
    if isinstance(value, list):
        return [f"--{key}", *map(str, value)]
    if value is False and key.endswith("_strategy"):  # YAML reads a bare `no` as false
        value = "no"
    return [f"--{key}={json.dumps(value) if isinstance(value, dict) else value}"]


def _check_values(values: Json, defaults: Json) -> None:
    for key in ("model_name_or_path", "output_dir"):
        if not values[key]:
            raise InputError(f"`{key}` is not set. Add it to the config, or pass --{key}.")
    if values["replace_tools"] and not values["tools"]:
        raise InputError(NOTHING_TO_REPLACE_WITH)
    if values["hub_token"]:
        raise InputError(NO_TOKEN_IN_A_CONFIG)
    for key in _FIXED_KEYS:
        if values[key] != defaults[key] and (key, values[key]) != ("completion_only_loss", True):
            raise InputError(f"`{key}` is a key of TRL's that is not supported here. Remove it.")
    for key in _POSITIVE_KEYS:
        if values[key] is not None and not values[key] > 0:
            raise InputError(f"`{key}` is {values[key]}. Give a number above 0.")
    for key, weight in zip(WEIGHT_KEYS, weights_of(values), strict=True):
        if not 0 <= weight < math.inf:
            raise InputError(f"`{key}` is {weight}. Give 0, or a number above it.")
    if not any(weights_of(values)):
        raise InputError("`choice_weight` and `mass_weight` are both 0. Raise one.")
    if values["label_free"] and values["mass_weight"] == 0:
        raise InputError("`label_free` learns from the mass term alone. Raise `mass_weight`.")
