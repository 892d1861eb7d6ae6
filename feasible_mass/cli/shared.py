"""Flags that several commands take."""

import argparse
import math
from pathlib import Path

from feasible_mass.core.config import DEFAULT_CONFIG, Config
from feasible_mass.core.config_file import read_some_keys
from feasible_mass.core.errors import InputError
from feasible_mass.engine.adapter_folder import ADAPTER_FILE, WEIGHTS_FILE


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", default=DEFAULT_CONFIG, help="default: %(default)s")


def add_switch(parser: argparse.ArgumentParser, flag: str, text: str) -> None:
    """Add a flag that is True, False, or None where it is not given."""
    parser.add_argument(flag, type=_true_or_false, metavar="{true,false}", help=text)


def _true_or_false(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"{text!r} is neither true nor false")
    return text.lower() == "true"


def number_or_nan(text: str) -> float:
    """Parse a number, or return NaN, which fails every check of a range."""
    try:
        return float(text)
    except ValueError:
        return math.nan


def rate(text: str) -> float:
    share = number_or_nan(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    if not 0 <= share <= 1:
        raise argparse.ArgumentTypeError(f"{text} is no rate. Write it as 0.8, or as 80%.")
    return share


def add_clients(parser: argparse.ArgumentParser) -> None:
    about = "requests that are sent to a NAME@URL at once (default: %(default)s)"
    parser.add_argument("--clients", type=int, default=4, metavar="N", help=about)


def check_above(least: int, **flags: int | None) -> None:
    for flag, value in flags.items():
        if value is not None and value <= least:
            raise InputError(f"--{flag} is {value}. Give a number above {least}.")


def add_adapter(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("adapter", nargs="?", default="lora", help="a folder; default: lora, the config's adapter")
    add("--config", help=f"default, for lora: {DEFAULT_CONFIG}")
    add("--output_dir", metavar="DIR", help="what `lora` means (default: the config's)")


def find_adapter(flags: argparse.Namespace, keys: tuple[str, ...]) -> tuple[Path, Config]:
    """Return the adapter's folder, and the config's `keys` where a config applies."""
    named = flags.output_dir if flags.adapter == "lora" else flags.adapter
    file = flags.config or (None if named else DEFAULT_CONFIG)
    config = read_some_keys(file, (*keys, "output_dir"), {"output_dir": named} if named else {})
    if not config.output_dir:
        raise InputError(f"{file}: `output_dir` is not set. Name the adapter's folder.")
    for name in (ADAPTER_FILE, WEIGHTS_FILE):
        if not ((folder := config.adapter_folder) / name).is_file():
            raise InputError(f"{folder} holds no {name}. Name an adapter's folder, or train one.")
    return folder, config
