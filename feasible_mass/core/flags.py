"""Command-line flags for the config's keys."""

import argparse
import json
from collections.abc import Iterable
from typing import Any, get_origin

from feasible_mass.core.config import Config
from feasible_mass.core.records import Json


class _Extend(argparse.Action):
    """argparse's own `extend` fails where the namespace holds a mark for what is unset."""

    def __call__(self, _: Any, flags: argparse.Namespace, values: Any, *__: Any) -> None:
        earlier = getattr(flags, self.dest, None)
        setattr(flags, self.dest, (earlier if isinstance(earlier, list) else []) + values)


def add_config_flags(parser: argparse.ArgumentParser, keys: Iterable[str]) -> None:
    """Add a flag for each key. One that is not given stays out of the namespace."""
    for key in keys:
        field, options = Config.model_fields[key], dict[str, Any](metavar="VALUE")
        if field.annotation in (bool, bool | None):
            options = {"nargs": "?", "const": True, "metavar": "{true,false}"}
        elif get_origin(field.annotation) is list:
            options["nargs"] = "+"
        elif get_origin(field.annotation) is dict:
            options = {"nargs": "+", "action": _Extend, "metavar": "ARGUMENT=FILE"}
        spellings = dict.fromkeys((f"--{key}", f"--{key.replace('_', '-')}"))
        about = f"{field.description} (default: the config's)"
        parser.add_argument(*spellings, default=argparse.SUPPRESS, help=about, **options)


def given_keys(arguments: argparse.Namespace, keys: Iterable[str]) -> Json:
    """Return the values of those keys that were given as flags."""
    return {key: value for key in keys if (value := vars(arguments).get(key)) is not None}


def as_flags(values: Json) -> list[str]:
    """Write config values as the flags that set them."""
    flags = []
    for key, value in values.items():
        if key == "catalogs":
            pairs = Config.parse({}, None, {key: value}).catalogs.items()
            flags += [f"--{key}={argument}={file}" for argument, file in pairs]
        elif isinstance(value, list):
            flags += [f"--{key}", *map(str, value)]
        elif value is False and key.endswith("_strategy"):  # YAML reads a bare `no` as false
            flags.append(f"--{key}=no")
        else:
            flags.append(f"--{key}={json.dumps(value) if isinstance(value, dict) else value}")
    return flags
