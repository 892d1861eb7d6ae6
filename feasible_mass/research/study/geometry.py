"""How far do the mask and tuning move a model's distribution?

Measures Fisher-Rao distances along the references, and draws some steps on the simplex of three
token classes: the reference's token, other allowed tokens, and forbidden ones.
"""

import random
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from tqdm.auto import tqdm

from feasible_mass.core.errors import InputError
from feasible_mass.engine.call_formats import check_one_vocabulary
from feasible_mass.evaluate.scoring.intervals import unbounded_mean
from feasible_mass.report.plot import INK, Canvas, colour_of, short_name
from feasible_mass.report.table import Rows, Table, estimate
from feasible_mass.research.study.experiment import Experiment, ExperimentResult, TeacherForcer

_DRAWN = 12  # steps in the figure, each from a different example
_LEAST_DRAWN = 0.6  # a step is drawn only if the mask moves the base this far, i.e. Z < 0.91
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

_CORNERS = torch.tensor([[40.0, 360.0], [420.0, 360.0], [230.0, 31.0]], dtype=torch.float64)
_POINTS = 24  # on a geodesic


class Move(NamedTuple):
    free: Tensor
    constrained: Tensor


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
        {"models": runner.model_records(), "distances": means},
        [Table(["Fisher-Rao", "Distance"], rows), note],
        {"simplex": _simplex_figure(moves, list(experiment.sources))},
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


def _simplex_figure(moves: list[tuple[Move, Move]], names: list[str]) -> str:
    """Return SVG. Each pair of moves is one step, for the base and for the tuned model."""
    canvas = Canvas("How the mask and tuning move a step's distribution")
    corners = " ".join(f"{x:g},{y:g}" for x, y in _CORNERS.tolist())
    canvas.add("polygon", points=corners, fill="none", stroke=INK)
    canvas.text("forbidden tokens", 230, 22)
    canvas.text("the reference's token", 20, 380, "start")
    canvas.text("other allowed tokens", 440, 380, "end")
    for pair in moves:
        _geodesic(canvas, pair[0].free, pair[1].free, None)
        for style, move in enumerate(pair):
            _geodesic(canvas, *move, style)
            x, y = (move.free @ _CORNERS).tolist()
            _mark(canvas, x, y, style)
    for style, name in enumerate(names):
        _mark(canvas, 26, 400 + 18 * style, style)
        canvas.text(
            f"{short_name(name)}, and its way under the mask", 38, 404 + 18 * style, "start"
        )
    canvas.text("Dotted: the geodesic from the one to the other", 38, 440, "start")
    return canvas.finished(460, 452)


def _mark(canvas: Canvas, x: float, y: float, style: int) -> None:
    colour = colour_of(style)
    canvas.add("circle", cx=x, cy=y, r=4, stroke=colour, fill=colour if style else "#fff")


def _geodesic(canvas: Canvas, start: Tensor, end: Tensor, style: int | None) -> None:
    places = (slerp(start, end, n / _POINTS) @ _CORNERS for n in range(_POINTS + 1))
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in map(Tensor.tolist, places))
    line = canvas.add("polyline", points=points, fill="none", stroke=colour_of(style))
    line.set("stroke-dasharray", "2 3" if style is None else "none")


def fisher_rao(p: Tensor, q: Tensor) -> Tensor:
    """Return 2 arccos Σ sqrt(p q) over the last axis. The chord keeps small distances exact."""
    return 4 * torch.asin((p.sqrt() - q.sqrt()).norm(dim=-1) / 2)


def slerp(p: Tensor, q: Tensor, share: float) -> Tensor:
    """Return the point at that share of the geodesic from p to q."""
    turns = fisher_rao(p, q)[..., None] / (2 * torch.pi)
    weights = [part * torch.sinc(part * turns) / torch.sinc(turns) for part in (1 - share, share)]
    return (weights[0] * p.sqrt() + weights[1] * q.sqrt()).square()


def path_length(steps: Tensor) -> Tensor:
    """Return the summed distance from each distribution of `(steps, vocab)` to the next."""
    return fisher_rao(steps[:-1], steps[1:]).sum()


def masked(logits: Tensor, allowed: Tensor) -> Tensor:
    return logits.where(allowed, -torch.inf).softmax(-1)
