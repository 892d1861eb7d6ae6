"""Decode models free and constrained, and print the table. Config keys may follow as flags."""

import argparse
import shlex
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from feasible_mass.commands.train import ADAPTER_FILE
from feasible_mass.config import DEFAULT_CONFIG
from feasible_mass.errors import InputError
from feasible_mass.records import Json

if TYPE_CHECKING:
    from feasible_mass.decode.models import ModelSource

_COMMON_KEYS = {
    "tool_choice": "required, or auto to allow a reply in plain text",
    "parallel_tool_calls": "true or false; unset, true if a reference of the file has several",
    "max_new_tokens": "unset, 128 or what the file's longest reference needs",
    "decode_batch_size": "most prompts decoded at once",
    "model_name_or_path": "what `base` means",
    "output_dir": "what `lora` means",
    "seed": "of the sample that --limit draws",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "models",
        nargs="+",
        metavar="MODEL",
        help="base, lora, or the folder or Hub id of a model or adapter; the first is the baseline",
    )
    add("--config", default=DEFAULT_CONFIG, help="default: %(default)s")
    add(
        "--data", nargs="+", action="extend", metavar="FILE", help="default: the config's eval_data"
    )
    add(
        "--limit", type=int, metavar="N", help="a seeded sample of each file, the same in all cells"
    )
    add("--out", type=Path, metavar="DIR", help="default: a new folder under runs/")
    for key, about in _COMMON_KEYS.items():
        spellings = dict.fromkeys((f"--{key}", f"--{key.replace('_', '-')}"))
        add(*spellings, metavar="VALUE", help=f"{about} (default: the config's)")


def run(arguments: argparse.Namespace) -> None:
    from feasible_mass.decode.comparison import LIBRARIES, Comparison
    from feasible_mass.report.run_folder import check_run_folder, report_run
    from feasible_mass.scoring.evaluation_set import load_evaluation_sets
    from feasible_mass.training.recipe import read_recipe

    given = {key: vars(arguments)[key] for key in _COMMON_KEYS}
    arguments.config_flags += [f"--{k}={v}" for k, v in given.items() if v is not None]
    config = read_recipe(arguments.config, arguments.config_flags).values
    folder = arguments.out or Path("runs") / f"compare-{datetime.now():%Y%m%d-%H%M%S}"
    check_run_folder(folder, arguments.overwrite)
    if not (files := arguments.data or config["eval_data"]):
        raise InputError("there is nothing to evaluate on. Pass --data, or set `eval_data`.")
    if arguments.limit is not None and arguments.limit < 1:
        raise InputError(f"--limit is {arguments.limit}. Give a number above 0.")

    sources = _find_models(arguments, config)
    sets = load_evaluation_sets(
        files, config["tool_choice"], config["parallel_tool_calls"], arguments.limit, config["seed"]
    )
    comparison = Comparison(sources, config)
    provenance = {"command": "compare", **comparison.provenance()}
    provenance["settings"] = {"limit": arguments.limit} | {
        key: config[key] for key in ("seed", "decode_batch_size")
    }
    report_run(folder, comparison.run(sets), provenance, LIBRARIES)


def _find_models(arguments: argparse.Namespace, config: Json) -> dict[str, "ModelSource"]:
    from feasible_mass.decode.models import find_model

    names, adapter = arguments.models, Path(config["output_dir"]).expanduser()
    if len(set(names)) < len(names):
        raise InputError("a model is named twice. Name each once.")
    if "lora" in names and not (adapter / ADAPTER_FILE).exists():
        options = shlex.join(["--config", arguments.config, *arguments.config_flags])
        raise InputError(
            f"there is no adapter in {adapter} yet. Train one first:\n"
            f"  accelerate launch train/lora.py {options}\n"
            f"or, outside a checkout:\n  feasible-mass train {options}"
        )
    places = {
        "base": (config["model_name_or_path"], config["model_revision"]),
        "lora": (str(adapter), None),
    }
    sources = {name: find_model(*places.get(name, (name, None))) for name in names}
    if {"base", "lora"} <= sources.keys() and sources["base"].base != sources["lora"].base:
        raise InputError(
            f"the adapter in {adapter} was trained on {sources['lora'].base}, but the config's "
            f"model is {sources['base'].base}. Pass the same --model_name_or_path as in training."
        )
    return sources
