"""Run one experiment of docs/study.md, and draw its plots. Config keys may follow as flags."""

import argparse
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from feasible_mass import processes
from feasible_mass.config import DEFAULT_CONFIG, MARK_KEYS
from feasible_mass.errors import InputError
from feasible_mass.records import Marks

if TYPE_CHECKING:
    from feasible_mass.training.recipe import Recipe

_EXPERIMENTS = {  # what it asks, its models, and how few and how many of them
    "interaction": ("is tuning plus constraining super-additive?", "BASE CHECKPOINT ...", 2, 99),
    "sizes": ("do smaller models have lower Z?", "SMALL SMALL_TUNED LARGE LARGE_TUNED", 4, 4),
    "impulse": ("does one forced token raise the later tax?", "MODEL ...", 1, 99),
    "dose": ("does accuracy drop at a critical Z?", "MODEL", 1, 1),
    "geometry": ("how far do the mask and tuning move a model?", "BASE TUNED", 2, 2),
    "toy": ("does the test for a threshold work?", "no model", 0, 0),
}
_REPEATS = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    about = "; ".join(f"{name} ({each[1]}): {each[0]}" for name, each in _EXPERIMENTS.items())
    add("experiment", choices=_EXPERIMENTS, metavar="EXPERIMENT", help=about)
    add("models", nargs="*", metavar="MODEL", help="as in `compare`")
    add("--config", default=DEFAULT_CONFIG, help="default: %(default)s")
    add("--data", metavar="FILE", help="default: the first of the config's eval_data")
    add("--limit", type=int, metavar="N", help=f"a seeded sample; for toy, repeats ({_REPEATS})")
    add("--out", type=Path, metavar="DIR", help="default: runs/study-EXPERIMENT")


def run(arguments: argparse.Namespace) -> None:
    from feasible_mass.report.progress import RUNS, check_can_start
    from feasible_mass.report.run_folder import RESULTS
    from feasible_mass.study import toy
    from feasible_mass.training.recipe import read_recipe

    name = arguments.experiment
    _, wanted, fewest, most = _EXPERIMENTS[name]
    if not fewest <= len(arguments.models) <= most:
        raise InputError(f"{name} got {len(arguments.models)} models. Give {wanted}.")
    if processes.count() > 1:
        raise InputError("an experiment runs in one process. Start it with python.")
    if arguments.limit is not None and arguments.limit < 2:
        raise InputError(f"--limit is {arguments.limit}. Give a number above 1.")
    folder = arguments.out or RUNS / f"study-{name}"
    check_can_start(folder, arguments.overwrite)
    if (folder / RESULTS).exists():
        raise InputError(f"{folder} holds a comparison. Choose another --out.")
    recipe = read_recipe(arguments.config, arguments.config_flags)
    config = recipe.values
    if name == "toy":
        answer = toy.run(arguments.limit or _REPEATS, config["seed"])
        answer.write(folder, name, {"seed": config["seed"]})
    else:
        _run_on_models(arguments, recipe, folder)


def _run_on_models(arguments: argparse.Namespace, recipe: "Recipe", folder: Path) -> None:
    from feasible_mass.commands.model_names import asked_rules, find_models
    from feasible_mass.report.progress import in_progress
    from feasible_mass.report.tables import settings_line
    from feasible_mass.scoring.evaluation_set import load_evaluation_sets
    from feasible_mass.study.lab import Lab

    config = recipe.values
    if not (file := arguments.data or next(iter(config["eval_data"]), None)):
        raise InputError("there is nothing to evaluate on. Pass --data, or set `eval_data`.")
    options = ["--config", arguments.config, *arguments.config_flags]
    sources = find_models(arguments.models, config, options)
    rules = asked_rules(recipe, sources)
    marks = Marks(*(tuple(config[key]) for key in MARK_KEYS))
    (data,) = load_evaluation_sets(
        [file],
        rules,
        arguments.limit,
        config["seed"],
        config["tools"],
        marks,
        config["replace_tools"],
    )
    if sum(example.has_reference for example in data.examples) < 2:
        raise InputError(f"{file} has under two references. Name a file with more.")
    name = arguments.experiment
    settings = {"experiment": name, "models": list(sources), "data": data.description()["sha256"]}
    with in_progress(folder, settings, arguments.overwrite, reuse=True) as progress:
        lab = Lab(sources, data, config, progress)
        answer = import_module(f"feasible_mass.study.{name}").run(lab)
        answer.parts.insert(0, f"{data.name}: {settings_line(data.description())}")
        answer.write(folder, name, lab.provenance())
