"""Decode models free and constrained, and print the table. Config keys may follow as flags."""

import argparse
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from feasible_mass.commands.train import ADAPTER_FILE
from feasible_mass.config import DEFAULT_CONFIG, MARK_KEYS, about
from feasible_mass.errors import InputError
from feasible_mass.records import Json, Marks

if TYPE_CHECKING:
    from feasible_mass.decode.models import ModelSource

_DECODING_KEYS = ("tool_choice", "parallel_tool_calls", "max_new_tokens")
_BATCH_KEYS = ("decode_batch_size", "decode_batch_tokens")
_COMMON_KEYS = {key: about(key) for key in ("tools", *_DECODING_KEYS, *_BATCH_KEYS)} | {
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
    add("--out", type=Path, metavar="DIR", help="default: a folder under runs/")
    add(
        "--no_reuse",
        "--no-reuse",
        action="store_true",
        help="decode everything, even what a run in or beside DIR has decoded",
    )
    for key, text in _COMMON_KEYS.items():
        spellings = dict.fromkeys((f"--{key}", f"--{key.replace('_', '-')}"))
        add(*spellings, metavar="VALUE", help=f"{text} (default: the config's)")
    for key in MARK_KEYS:
        add(f"--{key}", nargs="+", metavar="NAME", help=f"{about(key)} (default: the config's)")


def run(arguments: argparse.Namespace) -> None:
    from feasible_mass.decode.comparison import LIBRARIES, Comparison
    from feasible_mass.report.progress import check_can_start, default_folder, in_progress
    from feasible_mass.report.run_folder import report_run
    from feasible_mass.scoring.evaluation_set import load_evaluation_sets
    from feasible_mass.training.recipe import read_recipe

    given = {key: vars(arguments)[key] for key in _COMMON_KEYS}
    arguments.config_flags += [f"--{k}={v}" for k, v in given.items() if v is not None]
    config = read_recipe(arguments.config, arguments.config_flags).values
    if arguments.out:
        check_can_start(arguments.out, arguments.overwrite)
    if not (files := arguments.data or config["eval_data"]):
        raise InputError("there is nothing to evaluate on. Pass --data, or set `eval_data`.")
    if arguments.limit is not None and arguments.limit < 1:
        raise InputError(f"--limit is {arguments.limit}. Give a number above 0.")

    sources = _find_models(arguments, config)
    sets = load_evaluation_sets(
        files,
        config["tool_choice"],
        config["parallel_tool_calls"],
        arguments.limit,
        config["seed"],
        config["tools"],
        Marks(*(tuple(vars(arguments)[key] or config[key]) for key in MARK_KEYS)),
    )
    comparison = Comparison(sources, sets, config)
    provenance = {"command": "compare", **comparison.provenance()}
    provenance["settings"] = {"limit": arguments.limit} | {
        key: config[key] for key in ("seed", *_BATCH_KEYS)
    }
    settings = comparison.settings() | {"no_reuse": arguments.no_reuse}
    folder = arguments.out or default_folder(settings)
    with in_progress(folder, settings, arguments.overwrite, not arguments.no_reuse) as progress:
        report_run(folder, comparison.run(progress), provenance, LIBRARIES)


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
