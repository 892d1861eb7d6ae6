"""How far does the mask move the model, and how far does tuning? Along the references."""

import random
from dataclasses import dataclass

import torch
from torch import Tensor
from tqdm.auto import tqdm

from feasible_mass.core.errors import InputError
from feasible_mass.core.files import Stored
from feasible_mass.engine.call_formats import check_one_vocabulary
from feasible_mass.engine.geometry import fisher_rao, masked, path_length
from feasible_mass.evaluate.scoring.intervals import Mean, unbounded_mean
from feasible_mass.evaluate.scoring.results import ModelRecord
from feasible_mass.report.table import Rows, Table, estimate
from feasible_mass.research.study.experiment import Experiment, TeacherForcer
from feasible_mass.research.study.result import ExperimentResult
from feasible_mass.research.study.simplex import Move, simplex_figure

_DRAWN = 12  # steps, each of another example
_LEAST_DRAWN = 0.6  # how far the mask must move the base. That is where Z is 0.91
_LABELS = {
    "mask_base": "The mask moves the base",
    "mask_tuned": "The mask moves the tuned model",
    "tuning_free": "Tuning moves the free distribution",
    "tuning_constrained": "Tuning moves the constrained distribution",
    "mask_to_tuning": "From the constrained base to the free tuned model",
    "path_base_free": "Path: base, free",
    "path_base_constrained": "Path: base, constrained",
    "path_tuned_free": "Path: tuned, free",
    "path_tuned_constrained": "Path: tuned, constrained",
}


@dataclass(frozen=True)
class Steps:
    """One model's distributions, each `(steps, vocab)`."""

    free: Tensor
    constrained: Tensor
    allowed: Tensor

    def move(self, at: int, token: int) -> Move:
        """Return a step's mass on the reference's token, other allowed ones and the forbidden."""

        def classes(p: Tensor) -> Tensor:
            kept = p[self.allowed[at]].sum()
            return torch.stack([p[token], kept - p[token], 1 - kept]).clamp(min=0)

        return Move(classes(self.free[at]), classes(self.constrained[at]))


class GeometryFindings(Stored):
    models: list[ModelRecord]
    distances: dict[str, Mean | None]


def run(experiment: Experiment) -> ExperimentResult:
    runner = experiment.runner()
    check_one_vocabulary(runner.formats, "a distance needs the same tokens")
    tasks = zip(*experiment.tasks(runner).values(), strict=True)
    pairs = [pair for pair in tasks if pair[0].job.reference_ids]
    readers = [TeacherForcer.of(runner, name) for name in experiment.sources]
    measured, clusters, moves = [], [], list[tuple[Move, Move]]()
    for pair in tqdm(pairs, "geometry"):
        task, reference = pair[0], pair[0].job.reference_ids
        views = [v for r, own in zip(readers, pair, strict=True) if (v := r.along(own, reference))]
        if not views:
            continue
        base, tuned = (Steps(x.softmax(-1), masked(x, allowed), allowed) for x, allowed in views)
        measured.append(_distances(base, tuned))
        clusters.append(task.example.cluster)
        far = (fisher_rao(base.free, base.constrained) > _LEAST_DRAWN).nonzero()[:, 0].tolist()
        if far and len(moves) < _DRAWN:
            at = random.Random(task.example.id).choice(far)
            moves.append((base.move(at, reference[at]), tuned.move(at, reference[at])))
    if len(measured) < 2:
        raise InputError(f"the grammar accepts {len(measured)} references. Use more examples.")

    means = {key: unbounded_mean([each[key] for each in measured], clusters) for key in _LABELS}
    rows: Rows = [[label, estimate(means[key], form=".1f")] for key, label in _LABELS.items()]
    note = (
        f"Sums over the steps of a reference, for the {len(measured)} that the grammar accepts. "
        "One step can add at most π. A path leads from each step's distribution to the next."
    )
    return ExperimentResult(
        GeometryFindings(models=runner.model_records(), distances=means),
        [Table(["Fisher-Rao", "Distance"], rows), note],
        {"simplex": simplex_figure(moves, list(experiment.sources))},
    )


def _distances(base: Steps, tuned: Steps) -> dict[str, float]:
    pairs = {
        "mask_base": (base.free, base.constrained),
        "mask_tuned": (tuned.free, tuned.constrained),
        "tuning_free": (base.free, tuned.free),
        "tuning_constrained": (base.constrained, tuned.constrained),
        "mask_to_tuning": (base.constrained, tuned.free),
    }
    return {key: float(fisher_rao(*pair).sum()) for key, pair in pairs.items()} | {
        f"path_{model}_{decoding}": float(path_length(getattr(steps, decoding)))
        for model, steps in (("base", base), ("tuned", tuned))
        for decoding in ("free", "constrained")
    }
