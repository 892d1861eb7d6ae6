"""Run one experiment of docs/results.md, and draw its plots. Config keys may follow as flags."""

import argparse
from pathlib import Path

from feasible_mass.cli.shared import add_config, check_above
from feasible_mass.core.errors import InputError

_EXPERIMENTS = {  # what it asks, its models, and how few and how many of them
    "interaction": ("is tuning plus constraining super-additive?", "BASE CHECKPOINT ...", 2, 99),
    "sizes": ("do smaller models have lower Z?", "SMALL SMALL_TUNED LARGE LARGE_TUNED ...", 4, 99),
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
    add_config(parser)
    add("--data", metavar="FILE", help="default: the first of the config's eval_data")
    add("--limit", type=int, metavar="N", help=f"a seeded sample; for toy, repeats ({_REPEATS})")
    add("--out", type=Path, metavar="DIR", help="default: runs/study-EXPERIMENT")


def run(flags: argparse.Namespace) -> None:
    from feasible_mass.pipelines.study import study
    from feasible_mass.training.recipe import read_recipe

    _, wanted, fewest, most = _EXPERIMENTS[name := flags.experiment]
    if not fewest <= len(flags.models) <= most:
        raise InputError(f"{name} got {len(flags.models)} models. Give {wanted}.")
    check_above(1, limit=flags.limit)
    recipe = read_recipe(flags.config, flags.config_flags)
    limit = flags.limit or (_REPEATS if name == "toy" else None)
    study(name, flags.models, recipe, flags.data, limit, flags.out, flags.overwrite)
