"""What the names of models on the command line stand for."""

import re
import shlex
from dataclasses import replace
from pathlib import Path

from feasible_mass.core.call_rules import RequestedRules
from feasible_mass.core.config import DEFAULT_CONFIG, Config
from feasible_mass.core.errors import InputError
from feasible_mass.engine.adapter_folder import ADAPTER_FILE
from feasible_mass.engine.hardware import best_device
from feasible_mass.engine.sources import ModelSource, find_model
from feasible_mass.engine.weights import check_installed, int8_obstacle, quantization_of
from feasible_mass.evaluate.endpoint import Endpoint

_BITS = {"4bit": 4, "8bit": 8, "int8": None, "full": None}


def find_models(
    names: list[str], config: Config, takes_shots: bool = False
) -> dict[str, ModelSource]:
    """Return each name's model, without loading its weights."""
    if len(set(names)) < len(names):
        raise InputError("a model is named twice. Name each once.")
    if served := next(filter(None, map(Endpoint.named, names)), None):
        raise InputError(f"{served} is behind a URL, and weights are needed here. Name a folder.")
    parts = {
        name: _without_suffix(without_shots(name)[0] if takes_shots else name) for name in names
    }
    places = dict.fromkeys(place for place, _ in parts.values())
    adapter = config.adapter_folder
    if "lora" in places:
        config.require("output_dir")
    if "lora" in places and not (adapter / ADAPTER_FILE).exists():
        flags = shlex.join(_training_flags(config))
        raise InputError(
            f"there is no adapter in {adapter} yet. Train one first:\n"
            f"  accelerate launch train/lora.py {flags}\n"
            f"or, outside a checkout:\n  feasible-mass train {flags}"
        )
    if "base" in places:
        config.require("model_name_or_path")
    meanings = {
        "base": (config.model_name_or_path, config.model_revision),
        "lora": (str(adapter), None),
    }
    found = {place: find_model(*meanings.get(place, (place, None))) for place in places}
    if {"base", "lora"} <= found.keys() and found["base"].base != found["lora"].base:
        raise InputError(
            f"the adapter in {adapter} was trained on {found['lora'].base}, but the config's "
            f"model is {found['base'].base}. Pass the same --model_name_or_path as in training."
        )
    return {name: _quantized(found[place], bits, config) for name, (place, bits) in parts.items()}


def find_named(name: str, config: Config) -> ModelSource:
    """Return the model at a folder or Hub id, which may end in a precision."""
    place, suffix = _without_suffix(name)
    return _quantized(find_model(place), suffix, config)


def _training_flags(config: Config) -> list[str]:
    words = ["--config", config.file or DEFAULT_CONFIG]
    for key, value in config.flags.items():
        words += [f"--{key}", *map(str, value if isinstance(value, list) else [value])]
    return words


def without_shots(name: str) -> tuple[str, int]:
    """Return the name without its `:Nshot`, and N."""
    match = re.fullmatch(r"(.+):([0-9]{1,3})-?shots?((?::[\w-]+)?)", name, re.IGNORECASE)
    if not match or Path(name).expanduser().is_dir():
        return name, 0
    return match[1] + match[3], int(match[2])


def requested_rules(config: Config, sources: dict[str, ModelSource]) -> RequestedRules:
    """Return the config's call settings, backed by those of the last tuned model."""
    shipped = filter(None, (source.shipped_rules for source in reversed(sources.values())))
    return config.requested_rules(next(shipped, None))


def _without_suffix(name: str) -> tuple[str, str]:
    match = re.fullmatch(r"(.+):([\w-]+)", name)
    if not match or Path(name).expanduser().is_dir():
        return name, ""
    if (suffix := match[2].lower().replace("-", "")) not in _BITS:
        raise InputError(
            f"{name}: `:{match[2]}` is not a precision. Use :int8, :4bit, :8bit or :full."
        )
    return match[1], suffix


def _quantized(source: ModelSource, suffix: str, config: Config) -> ModelSource:
    """Return the source in the suffix's bits, or else the config's, or else those of training."""
    trained = source.quantization
    wanted = quantization_of(config, _BITS.get(suffix)) or trained
    if suffix in ("int8", "full"):
        wanted = None
    if trained and wanted and trained.bits == wanted.bits:
        wanted = trained
    check_installed(wanted)
    source = replace(source, quantization=wanted, int8=suffix == "int8" if suffix else None)
    if source.int8 and (obstacle := int8_obstacle(source, best_device(config.use_cpu))):
        raise InputError(f"a model is named with `:int8`, but {obstacle}. Remove that.")
    return source
