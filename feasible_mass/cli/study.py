"""Run one experiment of docs/results.md, and draw its plots. Config keys may follow as flags."""

import argparse
from importlib import import_module
from pathlib import Path

from feasible_mass.cli.flags import above, add_config, checked_config
from feasible_mass.core import processes
from feasible_mass.core.errors import InputError
from feasible_mass.core.staging import locked

_EXPERIMENTS = {  # what it asks, its models, and how few and how many of them
    "interaction": ("is tuning plus constraining super-additive?", "BASE CHECKPOINT ...", 2, 99),
    "sizes": ("do smaller models have lower Z?", "SMALL SMALL_TUNED LARGE LARGE_TUNED ...", 4, 99),
    "seeds": ("what do more seeds add?", "BASE ADAPTER ... [UNTUNED_RIVAL]", 2, 99),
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
    add(
        "--limit",
        type=above(1),
        metavar="N",
        help=f"a seeded sample; for toy, repeats ({_REPEATS})",
    )
    add("--out", type=Path, metavar="DIR", help="default: runs/study-EXPERIMENT")


def run(flags: argparse.Namespace) -> None:
    from feasible_mass.data.evaluation_set import load_evaluation_sets
    from feasible_mass.evaluate.model_names import find_models, requested_rules
    from feasible_mass.evaluate.runs.cache import check_can_start, in_progress
    from feasible_mass.evaluate.runs.folder import RESULTS, RUNS
    from feasible_mass.report.sections import settings_line
    from feasible_mass.research.study import toy
    from feasible_mass.research.study.experiment import Experiment, StudyHeader

    _, wanted, fewest, most = _EXPERIMENTS[name := flags.experiment]
    if not fewest <= len(flags.models) <= most:
        raise InputError(f"{name} got {len(flags.models)} models. Give {wanted}.")
    config, folder = checked_config(flags), flags.out or RUNS / f"study-{name}"
    if processes.count() > 1:
        raise InputError("an experiment runs in one process. Start it with python.")
    check_can_start(folder, flags.overwrite)
    if (folder / RESULTS).exists():
        raise InputError(f"{folder} holds a comparison. Choose another --out.")
    if name == "toy":
        with locked(folder, "--out"):
            check_can_start(folder, flags.overwrite)
            header = StudyHeader(experiment=name, seed=config.seed)
            toy.run(flags.limit or _REPEATS, config.seed).write(folder, header)
        return

    sources = find_models(flags.models, config)
    files = [flags.data] if flags.data else config.eval_data[:1]
    data, *_ = load_evaluation_sets(files, config, requested_rules(config, sources), flags.limit)
    if sum(example.has_reference for example in data.examples) < 2:
        raise InputError(f"{data.source} has under two references. Name a file with more.")
    settings = {"experiment": name, "models": flags.models, "data": data.sha256}
    with in_progress(folder, settings, flags.overwrite, reuse=True) as stored:
        experiment = Experiment(
            sources, data, config.model_copy(update={"thinking": False}), stored
        )
        result = import_module(f"feasible_mass.research.study.{name}").run(experiment)
        header = experiment.header(name)
        result.parts.insert(0, f"{data.name}: {settings_line(header.data)}")
        result.write(folder, header)
