"""`study`: runs one experiment, and writes its folder."""

from importlib import import_module
from pathlib import Path

from feasible_mass.core import processes
from feasible_mass.core.errors import InputError
from feasible_mass.core.staging import locked
from feasible_mass.data.evaluation_set import load_evaluation_sets
from feasible_mass.evaluate.model_names import find_models, requested_rules
from feasible_mass.evaluate.runs.folder import RESULTS, RUNS
from feasible_mass.evaluate.runs.output_cache import check_can_start, in_progress
from feasible_mass.evaluate.runs.unfinished import UnfinishedStudy
from feasible_mass.report.tables import settings_line
from feasible_mass.research.study import toy
from feasible_mass.research.study.experiment import Experiment
from feasible_mass.research.study.result import StudyHeader
from feasible_mass.training.recipe import Recipe


def study(
    name: str,
    models: list[str],
    recipe: Recipe,
    file: str | None,
    limit: int | None,
    out: Path | None,
    overwrite: bool,
) -> None:
    config, folder = recipe.config, out or RUNS / f"study-{name}"
    if processes.count() > 1:
        raise InputError("an experiment runs in one process. Start it with python.")
    check_can_start(folder, overwrite)
    if (folder / RESULTS).exists():
        raise InputError(f"{folder} holds a comparison. Choose another --out.")
    if name == "toy" and limit:
        with locked(folder, "--out"):
            check_can_start(folder, overwrite)
            header = StudyHeader(experiment=name, seed=config.seed)
            toy.run(limit, config.seed).write(folder, header)
        return

    sources = find_models(models, config, recipe.command_line)
    files = [file] if file else config.eval_data[:1]
    data, *_ = load_evaluation_sets(files, config, requested_rules(config, sources), limit)
    if sum(example.has_reference for example in data.examples) < 2:
        raise InputError(f"{data.source} has under two references. Name a file with more.")
    settings = UnfinishedStudy(experiment=name, models=models, data=data.sha256)
    with in_progress(folder, settings, overwrite, reuse=True) as stored:
        experiment = Experiment(
            sources, data, config.model_copy(update={"thinking": False}), stored
        )
        result = import_module(f"feasible_mass.research.study.{name}").run(experiment)
        header = experiment.header(name)
        result.parts.insert(0, f"{data.name}: {settings_line(header.data)}")
        result.write(folder, header)
