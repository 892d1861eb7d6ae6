"""Decode models free and constrained, and print the table. Config keys may follow as flags."""

import argparse
from dataclasses import asdict
from pathlib import Path

from feasible_mass import processes
from feasible_mass.commands import decoding_flags, gate_flags, shared
from feasible_mass.config import DEFAULT_CONFIG, about
from feasible_mass.errors import InputError, notice
from feasible_mass.records import CONSTRAINED, FREE, MASKED_DECODINGS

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
        help="base, lora, or the folder or Hub id of a model, adapter or checkpoint, each with an "
        "optional :4bit, :8bit or :full, and :Nshot for N worked examples in its prompt; the "
        "others are set against the first",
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
    shared.add_config_keys(parser, _COMMON_KEYS)
    shared.add_replace_tools(parser)
    shared.add_marks(parser)
    decoding_flags.add_arguments(parser)
    gate_flags.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from feasible_mass.commands.model_names import asked_rules, find_models, shipped_rules
    from feasible_mass.decode.comparison import Comparison
    from feasible_mass.decode.runner import Runner
    from feasible_mass.report.model_notes import shipping_note
    from feasible_mass.report.progress import check_can_start, default_folder, in_progress
    from feasible_mass.report.run_folder import report_run
    from feasible_mass.scoring.evaluation_set import load_evaluation_sets
    from feasible_mass.training.recipe import read_recipe

    arguments.config_flags += shared.given_config_keys(arguments, [*_COMMON_KEYS, "replace_tools"])
    recipe = read_recipe(arguments.config, arguments.config_flags)
    config = recipe.values
    if arguments.out and processes.rank() == 0:
        check_can_start(arguments.out, arguments.overwrite)
    if not (files := arguments.data or config["eval_data"]):
        raise InputError("there is nothing to evaluate on. Pass --data, or set `eval_data`.")
    if arguments.limit is not None and arguments.limit < 1:
        raise InputError(f"--limit is {arguments.limit}. Give a number above 0.")

    options = ["--config", arguments.config, *arguments.config_flags]
    names, plan = arguments.models, decoding_flags.plan_of(arguments, config)
    sources = find_models(names, config, options, takes_shots=True)
    sets = load_evaluation_sets(
        files,
        asked_rules(recipe, sources),
        arguments.limit,
        config["seed"],
        config["tools"],
        shared.marks_of(arguments, config),
        config["replace_tools"],
    )
    runner = Runner(sources, config)
    formatter = None
    if plan.formatter and plan.formatter not in names:
        formatter = Runner(find_models([plan.formatter], config, options), config)
    comparison = Comparison(runner, sets, plan, formatter)
    if processes.rank() > 0:
        comparison.assist()
        return 0
    decodings = plan.decodings or (FREE, CONSTRAINED)
    cells = {(name, each): each in MASKED_DECODINGS for name in names for each in decodings}
    gate = gate_flags.gate_of(arguments, sets, cells)
    provenance = {"command": "compare", **runner.provenance()}
    if formatter:
        (provenance["formatter"],) = formatter.provenance()["models"]
    shipped = shipped_rules(sources)
    for model in provenance["models"]:
        model |= {"ships": asdict(shipped[model["name"]])} if model["name"] in shipped else {}
        model |= {"shots": count} if (count := plan.model_shots.get(model["name"])) else {}
    for data in sets:
        for note in shipping_note(provenance["models"], data.description()):
            notice(f"{data.source}: {note}")
    provenance["settings"] = {"limit": arguments.limit} | {
        key: config[key] for key in ("seed", *_BATCH_KEYS)
    }
    settings = comparison.settings() | {"no_reuse": arguments.no_reuse}
    folder = arguments.out or default_folder(settings)
    with in_progress(folder, settings, arguments.overwrite, not arguments.no_reuse) as progress:
        passed = report_run(folder, comparison.run(progress), provenance, gate, runner.libraries)
    return 0 if passed else gate_flags.REGRESSION
