"""Flags that several commands take: the config and its keys, a model's names, and the gate."""

import argparse
import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_origin

from feasible_mass.core import strict_json
from feasible_mass.core.config import (
    DEFAULT_CONFIG,
    DOCUMENTED_KEYS,
    GROUNDING_KEYS,
    KEYS,
    SWITCHES,
    Config,
)
from feasible_mass.core.config_file import read_config
from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Json
from feasible_mass.engine.adapter_folder import ADAPTER_FILE, WEIGHTS_FILE

if TYPE_CHECKING:
    from feasible_mass.evaluate.runs.gate import GateOptions

GATE_FAILED = 3  # the exit code. 1 is a crash, and 2 is bad input
_KEY = "key:"  # begins the name under which argparse stores a config key
_MEANINGS = {"base": "model_name_or_path", "lora": "output_dir"}
_SERVING_KEYS = [
    *("tool_choice", "parallel_tool_calls", "key_order", "call_syntax", *GROUNDING_KEYS),
    *("withheld_reply", "no_call_tools", "thinking", "max_thought_tokens", "max_new_tokens"),
    *("decode_batch_size", "decode_batch_tokens", "dtype", "use_cpu"),
]


def add_key_flags(parser: argparse.ArgumentParser, keys: Iterable[str]) -> None:
    group = parser.add_argument_group("config keys", "Each overrides the config's value.")
    for key in keys:
        kind, options = KEYS[key].annotation, dict[str, Any](metavar="VALUE")
        if key in SWITCHES:
            options = {"nargs": "?", "const": True, "metavar": "{true,false}"}
        elif get_origin(kind) is list:
            options["nargs"] = "+"
        elif get_origin(kind) is dict:
            pair = "FIELD=KEY" if key == "columns" else "ARGUMENT=FILE"
            options = {"nargs": "+", "action": "extend", "metavar": pair}
        group.add_argument(f"--{key}", dest=_KEY + key, help=KEYS[key].description, **options)


def add_config(parser: argparse.ArgumentParser, keys: Iterable[str] = DOCUMENTED_KEYS) -> None:
    """Add --config. Any key may follow as a flag, and the help lists `keys`."""
    parser.add_argument("--config", default=DEFAULT_CONFIG, help="default: %(default)s")
    add_key_flags(parser, keys)
    parser.set_defaults(takes_any_key=True)


def keep_other_keys(flags: argparse.Namespace, words: list[str]) -> None:
    """Read what argparse has left over as config keys: --key, --key=VALUE or --key VALUE ..."""
    values: dict[str, list[str]] = {}
    for word in words:
        if word.startswith("--"):
            key, has_value, value = word[2:].partition("=")
            values[key] = [value] if has_value else []
        elif values:
            values[key].append(word)
        else:
            raise InputError(f"{word} is not a flag. Flags begin with two dashes.")
    for key, given in values.items():
        setattr(flags, _KEY + key, given if len(given) > 1 else given[0] if given else True)


def given_keys(flags: argparse.Namespace) -> Json:
    given = ((name, value) for name, value in vars(flags).items() if value is not None)
    return {name.removeprefix(_KEY): value for name, value in given if name.startswith(_KEY)}


def checked_config(flags: argparse.Namespace) -> Config:
    """Read the config, and refuse any key that neither we nor TRL know. This loads torch."""
    from feasible_mass.training.recipe import check_trl_keys

    check_trl_keys(config := read_config(flags.config, given_keys(flags)))
    return config


def add_serving_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", help=f"default, for base and lora: {DEFAULT_CONFIG}")
    add_key_flags(parser, [*_MEANINGS.values(), *_SERVING_KEYS])


def serving_config(flags: argparse.Namespace, names: list[str]) -> tuple[Config, Json]:
    """Return the config, and those of its keys that override a served model's own."""
    given, places = given_keys(flags), {name.partition(":")[0] for name in names}
    needs_a_file = any(place in places and key not in given for place, key in _MEANINGS.items())
    config = read_config(flags.config or (DEFAULT_CONFIG if needs_a_file else None), given)
    # A file's token limit suits its test set, and its syntax the prompt that it trains.
    ignored = {"max_new_tokens", "call_syntax"} - given.keys()
    return config, config.given({*_SERVING_KEYS} - ignored)


def add_adapter(parser: argparse.ArgumentParser, keys: Iterable[str]) -> None:
    add = parser.add_argument
    add("adapter", nargs="?", default="lora", help="a folder; default: lora, the config's adapter")
    add("--config", help=f"default, for lora: {DEFAULT_CONFIG}")
    add_key_flags(parser, ["output_dir", *keys])


def find_adapter(flags: argparse.Namespace) -> tuple[Path, Config, Config]:
    """Return the adapter's folder, the config file's values, and the flags' values."""
    flagged = Config.of(given_keys(flags))
    named = flagged.output_dir if flags.adapter == "lora" else flags.adapter
    in_file = read_config(flags.config or (None if named else DEFAULT_CONFIG))
    if not (named := named or in_file.output_dir):
        raise InputError(f"{in_file.file}: `output_dir` is not set. Name the adapter's folder.")
    for name in (ADAPTER_FILE, WEIGHTS_FILE):
        if not ((folder := Path(named).expanduser()) / name).is_file():
            raise InputError(f"{folder} holds no {name}. Name an adapter's folder, or train one.")
    return folder, in_file, flagged


def add_clients(parser: argparse.ArgumentParser) -> None:
    about = "how many requests a NAME@URL is sent at once (default: %(default)s)"
    parser.add_argument("--clients", type=above(0), default=4, metavar="N", help=about)
    add_remote_parameters(parser)


def add_remote_parameters(parser: argparse.ArgumentParser) -> None:
    def parameter(text: str) -> tuple[str, Any]:
        key, has_value, value = text.partition("=")
        if not (key and has_value) or key in ("model", "messages", "stream"):
            raise argparse.ArgumentTypeError(
                f"{text} is not allowed. Write KEY=VALUE, but not for model, messages or stream."
            )
        with suppress(ValueError):
            return key, strict_json.loads(value or "null")
        return key, value

    about = "added to each request to a NAME@URL. KEY=null leaves one out"
    options: Json = {"nargs": "+", "action": "extend", "default": [], "metavar": "KEY=VALUE"}
    parser.add_argument("--remote_parameters", type=parameter, help=about, **options)


def add_gate(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "gate", f"A failed check exits with {GATE_FAILED}."
    ).add_argument
    about = "as 0.8 or 80%%; checked overall, and where a call is due"
    add("--min_accuracy", type=rate, metavar="RATE", help=about)
    add("--min_validity", type=rate, metavar="RATE")
    add("--max_tax", type=not_negative, metavar="NATS", help="the mean tax of an output")
    add("--max_missed_calls", type=rate, metavar="RATE", help="of the turns where a call is due")
    add("--max_false_calls", type=rate, metavar="RATE", help="of the turns where no call is due")
    add("--baseline", type=Path, metavar="DIR", help="an earlier run on the same data")
    add("--max_drop", type=rate, metavar="RATE", help="the loss against that run (default: 0)")
    add("--gate_model", metavar="MODEL", help="default: the last")
    add("--gate_decoding", metavar="DECODING", help="default: served, grounded or constrained")


def gate_options(flags: argparse.Namespace) -> "GateOptions":
    from feasible_mass.evaluate.runs.gate import GateOptions

    given = {"accuracy": flags.min_accuracy, "validity": flags.min_validity, "tax": flags.max_tax}
    given |= {"missed_calls": flags.max_missed_calls, "false_calls": flags.max_false_calls}
    limits = {key: limit for key, limit in given.items() if limit is not None}
    return GateOptions(
        limits, flags.baseline, flags.max_drop, flags.gate_model, flags.gate_decoding
    )


def checked(
    parse: Callable[[str], float], holds: Callable[[float], bool], remedy: str
) -> Callable[[str], Any]:
    """Return an argparse type for the numbers that pass `holds`."""

    def number(text: str) -> float:
        with suppress(ValueError):
            if holds(value := parse(text)):
                return value
        raise argparse.ArgumentTypeError(f"{text} is not allowed. {remedy}.")

    return number


def above(least: int, parse: Callable[[str], float] = int) -> Callable[[str], Any]:
    return checked(parse, lambda value: least < value < math.inf, f"Give a number above {least}")


not_negative = checked(float, lambda value: 0 <= value < math.inf, "Give 0, or a number above it")
rate = checked(
    lambda text: float(text.removesuffix("%")) / (100 if text.endswith("%") else 1),
    lambda share: 0 <= share <= 1,
    "Write a rate as 0.8, or as 80%",
)
