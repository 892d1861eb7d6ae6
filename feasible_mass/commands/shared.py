"""Arguments that several commands take."""

import argparse
import math
from collections.abc import Iterable
from pathlib import Path

from feasible_mass.config import (
    DEFAULT_CONFIG,
    MARK_KEYS,
    NO_TOKEN_IN_A_CONFIG,
    about,
    check_near_misses,
    read_config,
)
from feasible_mass.errors import InputError, located
from feasible_mass.formats.adapter_settings import ADAPTER_FILE, WEIGHTS_FILE
from feasible_mass.records import Json, Marks


def add_switch(parser: argparse.ArgumentParser, flag: str, text: str) -> None:
    """True, False, or None where it is not given."""
    parser.add_argument(flag, type=_true_or_false, metavar="{true,false}", help=text)


def add_replace_tools(parser: argparse.ArgumentParser) -> None:
    """Alone it means true, as a config key's flag does."""
    parser.add_argument(
        *("--replace_tools", "--replace-tools"),
        nargs="?",
        const=True,
        type=_true_or_false,
        metavar="{true,false}",
        help="--tools replaces the rows' own tools",
    )


def _true_or_false(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"{text!r} is neither true nor false")
    return text.lower() == "true"


def number_or_nan(text: str) -> float:
    """NaN fails every check of a range."""
    try:
        return float(text)
    except ValueError:
        return math.nan


def add_config_keys(parser: argparse.ArgumentParser, keys: Json) -> None:
    """`keys` gives each one's help."""
    for key, text in keys.items():
        spellings = dict.fromkeys((f"--{key}", f"--{key.replace('_', '-')}"))
        parser.add_argument(*spellings, metavar="VALUE", help=f"{text} (default: the config's)")


def given_config_keys(arguments: argparse.Namespace, keys: Iterable[str]) -> list[str]:
    """As flags for the recipe."""
    return [f"--{key}={value}" for key in keys if (value := vars(arguments)[key]) is not None]


def add_marks(parser: argparse.ArgumentParser) -> None:
    for key in MARK_KEYS:
        text = f"{about(key)} (default: the config's)"
        parser.add_argument(f"--{key}", nargs="+", metavar="NAME", help=text)


def marks_of(arguments: argparse.Namespace, config: Json) -> Marks:
    return Marks(*(tuple(vars(arguments)[key] or config.get(key, ())) for key in MARK_KEYS))


def add_adapter(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("adapter", nargs="?", default="lora", help="a folder; default: lora, the config's adapter")
    add("--config", help=f"default, for lora: {DEFAULT_CONFIG}")
    add("--output_dir", metavar="DIR", help="what `lora` means (default: the config's)")


def find_adapter(arguments: argparse.Namespace, keys: tuple[str, ...]) -> tuple[Path, Json]:
    """Its folder, and the config's settings where a config applies. `keys` are those used."""
    named = arguments.output_dir if arguments.adapter == "lora" else arguments.adapter
    config: Json = {}
    if source := arguments.config or (not named and DEFAULT_CONFIG):
        config = {key: value for key, value in read_config(source).items() if value is not None}
        with located(source):
            if "hub_token" in config:
                raise InputError(NO_TOKEN_IN_A_CONFIG)
            check_near_misses(config, keys, cutoff=0.85)
    if not (named := named or config.get("output_dir")):
        raise InputError(f"{source}: `output_dir` is not set. Name the adapter's folder.")
    folder = Path(str(named)).expanduser()
    for name in (ADAPTER_FILE, WEIGHTS_FILE):
        if not (folder / name).is_file():
            raise InputError(f"{folder} holds no {name}. Name an adapter's folder, or train one.")
    return folder, config
