"""Turns a config file and flags into TRL's arguments, with defaults that are safe for this job."""

import argparse
from dataclasses import dataclass, fields
from typing import Any, NoReturn

from trl import ModelConfig, SFTConfig, TrlParser

from feasible_mass.core.config import NO_TOKEN_IN_A_CONFIG, Config, OwnKeys
from feasible_mass.core.config_file import read_config
from feasible_mass.core.errors import InputError, check_keys, located
from feasible_mass.core.flags import add_config_flags, as_flags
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
_NULLABLE = ("max_length", "tool_choice")  # where null is not the default, and means something
_AUTO = "auto"


class _Parser(TrlParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message.removeprefix('argument ')}. Correct that value.")


@dataclass(frozen=True)
class Recipe:
    config: Config
    trl_values: dict[str, Any]  # all of TRL's keys, after defaults, file and flags
    chosen: Json  # the keys, of either kind, that differ from the libraries' defaults
    steps_from_data: bool  # `max_steps: auto`
    command_line: list[str]  # the flags that give this recipe

    def group(self, kind: type, **overrides: Any) -> Any:
        """Build one of TRL's dataclasses from its keys."""
        names = [item.name for item in fields(kind) if item.init]
        try:
            return kind(**{name: self.trl_values[name] for name in names} | overrides)
        except (ValueError, TypeError) as error:
            raise InputError(f"the config does not hold together: {error}") from None


def read_recipe(file: str, flags: list[str]) -> Recipe:
    parser = _Parser(
        (ModelConfig, SFTConfig), allow_abbrev=False, add_help=False, conflict_handler="resolve"
    )
    library_defaults = vars(parser.parse_args([]))
    defaults, known = library_defaults | _DEFAULTS, {*library_defaults, *OwnKeys.model_fields}
    add_config_flags(parser, OwnKeys.model_fields)
    parser.add_argument("--max_steps", "--max-steps", type=_steps)
    written = read_config(file)
    with located(file):
        in_file = _file_values(parser, written, known)
    flagged = _flag_values(parser, flags, known)
    values = defaults | in_file | flagged

    for key in ("model_name_or_path", "output_dir"):
        if not values[key]:
            raise InputError(f"`{key}` is not set. Add it to the config, or pass --{key}.")
    config = _with_one_tool_prompt(Config.parse(defaults | in_file, file, flagged), flagged)
    _check_combination(config, values, defaults)
    steps_from_data = values["max_steps"] == _AUTO and "num_train_epochs" not in in_file | flagged
    if values["max_steps"] == _AUTO:
        values["max_steps"] = defaults["max_steps"]
    trl_values = {key: values[key] for key in defaults}
    chosen = config.model_dump(include=set(OwnKeys.model_fields), exclude_defaults=True) | {
        key: value
        for key, value in trl_values.items()
        if (value is not None if key in _DEFAULTS else value != library_defaults[key])
    }
    return Recipe(config, trl_values, chosen, steps_from_data, ["--config", file, *flags])


def _parse(parser: _Parser, flags: list[str], known: set[str]) -> tuple[Json, list[str]]:
    """Return the values that the flags set, with no defaults, and the words that are left over."""
    unset = object()
    parsed, surplus = parser.parse_known_args(
        flags, argparse.Namespace(**dict.fromkeys(known, unset))
    )
    return {key: value for key, value in vars(parsed).items() if value is not unset}, surplus


def _file_values(parser: _Parser, written: Json, known: set[str]) -> Json:
    """Return the file's values, parsed as flags. TrlParser's own --config checks no types."""
    check_keys(written, known)
    values = {key: None for key in _NULLABLE if key in written}
    for key, value in written.items():
        if value is not None and value != []:
            parsed, surplus = _parse(parser, as_flags({key: value}), known)
            if surplus:
                raise InputError(f"`{key}` takes one value, not a list. Keep one.")
            values |= parsed
    return values


def _flag_values(parser: _Parser, flags: list[str], known: set[str]) -> Json:
    values, surplus = _parse(parser, flags, known)
    if surplus:
        check_keys([surplus[0].lstrip("-").partition("=")[0]], known)
        parser.error(f"{surplus[0]} is not a flag: it needs two dashes")
    return values


def _steps(text: str) -> int | str:
    try:
        return text if text == _AUTO else int(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is neither a whole number nor auto") from None


def _with_one_tool_prompt(config: Config, flagged: Json) -> Config:
    """Settle `short_prompt` against `tool_prompt`. Of the two keys, a flag overrides the file."""
    if not config.short_prompt or config.tool_prompt in (None, "short"):
        return config
    given = flagged.keys() & {"tool_prompt", "short_prompt"}
    if given == {"tool_prompt"}:
        return config.model_copy(update={"short_prompt": False})
    if given == {"short_prompt"} or config.tool_prompt == _AUTO:
        return config.model_copy(update={"tool_prompt": None})
    raise InputError(
        f"`short_prompt` is true, but `tool_prompt` is {config.tool_prompt}. Keep one."
    )


def _check_combination(config: Config, values: dict[str, Any], defaults: dict[str, Any]) -> None:
    if values["hub_token"]:
        raise InputError(NO_TOKEN_IN_A_CONFIG)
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
