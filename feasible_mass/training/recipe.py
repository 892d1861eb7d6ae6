"""A config as TRL's arguments, with defaults that are safe for this job."""

import argparse
import json
from dataclasses import dataclass, fields
from functools import cache
from typing import Any

from trl import ModelConfig, SFTConfig, TrlParser

from feasible_mass.core.config import KEYS, Config, OwnKeys
from feasible_mass.core.errors import InputError, check_keys
from feasible_mass.core.records import Json

_DEFAULTS: dict[str, Any] = {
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


@dataclass(frozen=True)
class Recipe:
    config: Config
    trl_values: Json  # every one of TRL's keys, with the defaults filled in
    chosen: Json  # the keys, ours and TRL's, whose values differ from the defaults
    steps_from_data: bool  # `max_steps: auto`

    @classmethod
    def of(cls, config: Config) -> "Recipe":
        check_trl_keys(config)
        config.require("model_name_or_path")
        config.require("output_dir")
        library_defaults = vars(_parser().parse_args([]))
        defaults = library_defaults | _DEFAULTS
        given = config.given(defaults)
        if is_auto := config.max_steps == "auto":
            del given["max_steps"]
        places = {key: each.place for key, each in config.trl_only.items()}
        given |= {key: value for key, (value, _) in config.trl_only.items() if value is not None}
        values = defaults | {key: _typed(key, given[key], places.get(key, "")) for key in given}
        _check_combination(config, values, defaults)
        chosen = config.model_dump(include=set(OwnKeys.model_fields), exclude_defaults=True) | {
            key: value
            for key, value in values.items()
            if (value is not None if key in _DEFAULTS else value != library_defaults[key])
        }
        return cls(config, values, chosen, is_auto and not config.num_train_epochs)

    def group(self, kind: type, **overrides: Any) -> Any:
        """Build one of TRL's dataclasses from its keys."""
        names = [item.name for item in fields(kind) if item.init]
        try:
            return kind(**{name: self.trl_values[name] for name in names} | overrides)
        except (ValueError, TypeError) as error:
            raise InputError(f"TRL refuses the config: {error}") from None


def check_trl_keys(config: Config) -> None:
    """Refuse a key that is neither ours nor TRL's."""
    for key, (_, place) in config.trl_only.items():
        check_keys([key], {*KEYS, *_declarations()}, place)


@cache
def _parser() -> TrlParser:
    return TrlParser((ModelConfig, SFTConfig), add_help=False, conflict_handler="resolve")


@cache
def _declarations() -> dict[str, argparse.Action]:
    """TRL's parser holds each key's type and choices. Its own --config applies neither."""
    return {
        each.dest: each for each in _parser()._actions if f"--{each.dest}" in each.option_strings
    }


def _typed(key: str, value: Any, place: str) -> Any:
    """Convert a value from YAML or from a flag to the type that TRL declares for its key."""
    declared, items = _declarations()[key], value if isinstance(value, list) else [value]
    if value is None:
        return None
    if value is True:  # also a flag with nothing after it
        if declared.type is str and declared.nargs != "?":
            raise InputError(f"{place}`{key}` is not a switch. Give it a value.")
        if declared.const is not None:
            return declared.const
    if len(items) > 1 and declared.nargs != "+":
        raise InputError(f"{place}`{key}` takes one value, not a list. Keep one.")
    convert: Any = declared.type or str
    try:
        typed = [convert(json.dumps(x) if isinstance(x, dict) else str(x)) for x in items]
    except (ValueError, TypeError, argparse.ArgumentTypeError):
        kind = {int: "a whole number", float: "a number"}.get(convert, "true or false")
        raise InputError(f"{place}`{key}` is {value}. Give {kind}.") from None
    if declared.choices and not all(each in declared.choices for each in typed):
        choices = ", ".join(map(str, declared.choices))
        raise InputError(f"{place}`{key}` is {value}. Give one of: {choices}.")
    return typed if declared.nargs == "+" else typed[0]


def _check_combination(config: Config, values: Json, defaults: Json) -> None:
    for key in _FIXED_KEYS:
        if values[key] != defaults[key] and (key, values[key]) != ("completion_only_loss", True):
            raise InputError(f"`{key}` is a key of TRL's that is not supported here. Remove it.")
    if config.choice_weight == config.mass_weight == 0:
        raise InputError("`choice_weight` and `mass_weight` are both 0. Raise one.")
    if config.label_free and config.mass_weight == 0:
        raise InputError("`label_free` learns from the mass term alone. Raise `mass_weight`.")
    if config.label_free and config.self_distillation:
        raise InputError(
            "`self_distillation` needs references, which `label_free` ignores. Keep one."
        )
