"""What the names of models on `compare`'s command line stand for."""

import re
import shlex
from dataclasses import replace
from pathlib import Path

from feasible_mass.decode.models import ModelSource, find_model
from feasible_mass.decode.quantization import Quantization, check_installed
from feasible_mass.errors import InputError
from feasible_mass.formats.adapter_settings import ADAPTER_FILE, call_rules
from feasible_mass.records import AskedRules, CallRules, Json
from feasible_mass.training.recipe import Recipe

_BITS = {"4bit": 4, "8bit": 8, "full": None}


def find_models(
    names: list[str], config: Json, options: list[str], takes_shots: bool = False
) -> dict[str, ModelSource]:
    """`options` are the flags that gave the config."""
    if len(set(names)) < len(names):
        raise InputError("a model is named twice. Name each once.")
    parts = {
        name: _without_suffix(without_shots(name)[0] if takes_shots else name) for name in names
    }
    places = dict.fromkeys(place for place, _ in parts.values())
    adapter = Path(config["output_dir"]).expanduser()
    if "lora" in places and not (adapter / ADAPTER_FILE).exists():
        raise InputError(
            f"there is no adapter in {adapter} yet. Train one first:\n"
            f"  accelerate launch train/lora.py {shlex.join(options)}\n"
            f"or, outside a checkout:\n  feasible-mass train {shlex.join(options)}"
        )
    meanings = {
        "base": (config["model_name_or_path"], config["model_revision"]),
        "lora": (str(adapter), None),
    }
    found = {place: find_model(*meanings.get(place, (place, None))) for place in places}
    if {"base", "lora"} <= found.keys() and found["base"].base != found["lora"].base:
        raise InputError(
            f"the adapter in {adapter} was trained on {found['lora'].base}, but the config's "
            f"model is {found['base'].base}. Pass the same --model_name_or_path as in training."
        )
    return {name: _quantized(found[place], bits, config) for name, (place, bits) in parts.items()}


def without_shots(name: str) -> tuple[str, int]:
    """Returns the name less its `:Nshot`, and N."""
    match = re.fullmatch(r"(.+):([0-9]{1,3})-?shots?((?::[\w-]+)?)", name, re.IGNORECASE)
    if not match or Path(name).expanduser().is_dir():
        return name, 0
    return match[1] + match[3], int(match[2])


def shipped_rules(sources: dict[str, ModelSource]) -> dict[str, CallRules]:
    """Returns the call settings that `export` gives each model that was trained here."""
    return {
        name: call_rules(source.settings, None, None)
        for name, source in sources.items()
        if source.settings and not source.settings.get("trained_on_answers_alone")
    }


def asked_rules(recipe: Recipe, sources: dict[str, ModelSource]) -> AskedRules:
    """The config's call settings, and for those that it leaves unset the last tuned model's."""
    shipped = next(reversed(shipped_rules(sources).values()), None)
    choice = recipe.values["tool_choice"]
    if shipped and "tool_choice" not in recipe.given:
        choice = None
    return AskedRules(choice, recipe.values["parallel_tool_calls"], shipped)


def _without_suffix(name: str) -> tuple[str, str | None]:
    match = re.fullmatch(r"(.+):([\w-]+)", name)
    if not match or Path(name).expanduser().is_dir():
        return name, None
    if (suffix := match[2].lower().replace("-", "")) not in _BITS:
        raise InputError(f"{name}: `:{match[2]}` is no precision. Use :4bit, :8bit or :full.")
    return match[1], suffix


def _quantized(source: ModelSource, suffix: str | None, config: Json) -> ModelSource:
    """The suffix decides, or else the config, or else the base that an adapter was trained on."""
    trained = source.quantization
    asked = (
        None if suffix == "full" else Quantization.of(config, _BITS.get(suffix or "")) or trained
    )
    if trained and asked and trained.bits == asked.bits:
        asked = trained
    check_installed(asked)
    return replace(source, quantization=asked)
