"""Reads a config: one flat YAML file in TRL's keys and this project's own."""

from collections.abc import Collection
from datetime import date
from difflib import get_close_matches
from math import inf
from pathlib import Path
from typing import Any

import yaml

from feasible_mass.core.config import NO_TOKEN_IN_A_CONFIG, Config
from feasible_mass.core.errors import InputError, check_keys, located
from feasible_mass.core.records import Json

MOST_VALUES = 100_000


def find_config(name: str) -> Path:
    """Return the config's path. A recipe that ships with the package is found from any folder."""
    path = Path(name).expanduser()
    package = Path(__file__).parents[1]
    shipped = [package / path, package.parent / path] if path.parent == Path("configs") else []
    return next((place for place in (path, *shipped) if place.exists()), path)


def read_config(name: str) -> Json:
    try:
        raw = find_config(name).read_bytes()
        if _size(document := yaml.compose(raw, yaml.SafeLoader), {}) > MOST_VALUES:
            raise InputError(
                f"{name}: with its aliases written out, it is past the limit of {MOST_VALUES} "
                "values. Remove the aliases that nest."
            )
        values = yaml.safe_load(raw)
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}. Give --config a YAML file.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "Replace its no-break spaces." if "\xa0".encode() in raw else "Correct it."
        raise InputError(f"{name}:{line}: not valid YAML ({error.problem}). {hint}") from None
    except (yaml.YAMLError, ValueError, RecursionError):
        raise InputError(f"{name}: not readable as YAML. Save it as text in UTF-8.") from None
    if document is None or not isinstance(values, dict):
        raise InputError(f"{name}: not a config. Write one `key: value` a line.")
    seen = set()
    for key, _ in document.value:
        if key.value in seen:
            line = key.start_mark.line + 1
            raise InputError(f"{name}:{line}: `{key.value}` is set twice. Keep one.")
        seen.add(key.value)
    return values


def _size(node: Any, sizes: dict[int, float]) -> float:
    """Count the values as if each alias were a copy. One that holds itself never ends."""
    if isinstance(node, yaml.ScalarNode) or node is None:
        return 1
    if id(node) not in sizes:
        sizes[id(node)] = inf
        inner = node if isinstance(node, tuple) else node.value
        sizes[id(node)] = 1 + sum(_size(each, sizes) for each in inner)
    return sizes[id(node)]


def read_some_keys(
    name: str | None, keys: Collection[str], overrides: Json, similarity: float = 0.85
) -> Config:
    """Read only `keys`, for a command that does not load TRL. Since TRL's keys are not at hand,
    an unknown key is refused only where it is similar to one of these."""
    values = read_config(name) if name else {}
    unknown = (key for key in values if key not in Config.model_fields)
    with located(str(name)):
        if values.get("hub_token") and "output_dir" in keys:
            raise InputError(NO_TOKEN_IN_A_CONFIG)
        check_keys((k for k in unknown if get_close_matches(str(k), keys, cutoff=similarity)), keys)
    in_file = {key: values[key] for key in keys if _is_set(key, values.get(key))}
    dates = {key: str(value) for key, value in in_file.items() if isinstance(value, date)}
    return Config.parse(in_file | dates, name, overrides)


def _is_set(key: str, value: object) -> bool:
    """Say whether a value is given. An empty one is not, but a switch may be false."""
    is_switch = Config.model_fields[key].annotation in (bool, bool | None)
    return bool(value) or (is_switch and value is False)
