"""Reads a config: one flat YAML file, whose values flags may override."""

from datetime import date
from difflib import get_close_matches
from math import inf
from pathlib import Path
from typing import Any

import yaml

from feasible_mass.core.config import DOCUMENTED_KEYS, KEYS, Config, TrlValue
from feasible_mass.core.errors import InputError, check_keys, located
from feasible_mass.core.records import Json

MOST_VALUES = 100_000
_NULL_MEANS_SOMETHING = ("max_length", "tool_choice")
_SIMILAR = 0.8  # none of TRL's other keys comes this close to a documented key


def read_config(name: str | None, flags: Json | None = None) -> Config:
    """Return the config of a file, if one is named, with `flags` in place of its values.

    Keys that only TRL knows are kept unchecked in `trl_only`, so that reading a config needs no
    torch. One that looks like a misspelling of ours is refused here.
    """
    in_file, flags = _read_yaml(name) if name else {}, flags or {}
    with located(str(name)):
        _migrate(in_file)
    values = {key: _as_meant(key, value) for key, value in in_file.items() if _is_set(key, value)}
    values |= flags
    if values.get("hub_token"):
        raise InputError(
            "`hub_token` would end up in files. Remove it, and set HF_TOKEN or run `hf auth login`."
        )
    places = dict.fromkeys(in_file, f"{name}: ") | dict.fromkeys(flags, "")
    trl_only = {
        key: TrlValue(values.get(key), place) for key, place in places.items() if key not in KEYS
    }
    for key in trl_only:
        if get_close_matches(key, DOCUMENTED_KEYS, cutoff=_SIMILAR):
            check_keys([key], DOCUMENTED_KEYS, places[key])
    config = Config.of({key: values[key] for key in values if key in KEYS}, places)
    return config.model_copy(update={"trl_only": trl_only, "file": name, "flags": flags})


def find_config(name: str) -> Path:
    """Return the config's path. One that ships with the package is found from any folder."""
    path = Path(name).expanduser()
    package = Path(__file__).parents[1]
    shipped = [package / path, package.parent / path] if path.parent == Path("configs") else []
    return next((place for place in (path, *shipped) if place.exists()), path)


def _read_yaml(name: str) -> Json:
    try:
        raw = find_config(name).read_bytes()
        if _size(document := yaml.compose(raw, yaml.SafeLoader), {}) > MOST_VALUES:
            raise InputError(
                f"{name}: with its aliases written out, it is past the limit of {MOST_VALUES} "
                "values. Remove the nested aliases."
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
        raise InputError(f"{name}: not a config. Write one `key: value` on each line.")
    seen = set()
    for key, _ in document.value:
        if key.value in seen:
            line = key.start_mark.line + 1
            raise InputError(f"{name}:{line}: `{key.value}` is set twice. Keep one.")
        seen.add(key.value)
    return {str(key): value for key, value in values.items()}


def _size(node: Any, sizes: dict[int, float]) -> float:
    """Count the values as if each alias were a copy. A node that contains itself is infinite."""
    if isinstance(node, yaml.ScalarNode) or node is None:
        return 1
    if id(node) not in sizes:
        sizes[id(node)] = inf
        inner = node if isinstance(node, tuple) else node.value
        sizes[id(node)] = 1 + sum(_size(each, sizes) for each in inner)
    return sizes[id(node)]


def _migrate(values: Json) -> None:
    """Stored configs may say `short_prompt: true` for `tool_prompt: short`."""
    if str(values.pop("short_prompt", False)).lower() == "true":
        if (other := values.get("tool_prompt")) not in (None, "auto", "short"):
            raise InputError(f"`short_prompt` is true, but `tool_prompt` is {other}. Keep one.")
        values["tool_prompt"] = "short"


def _is_set(key: str, value: object) -> bool:
    """An empty value leaves the default in place, as does `false` for a key that names things."""
    if value is None:
        return key in _NULL_MEANS_SOMETHING
    if value is False and key in KEYS and not key.endswith("_strategy"):
        return KEYS[key].annotation not in (str | None, list[str])
    return value not in ("", [], {})


def _as_meant(key: str, value: object) -> object:
    """YAML reads a bare `no` as false, and a branch named 2026-01-01 as a date."""
    if value is False and key.endswith("_strategy"):
        return "no"
    return str(value) if isinstance(value, date) else value
