"""Does one surprise raise the tax of later steps?

One token of the model's own output is forced as two halves. The text stays the same, so each later
step can be compared with the same step of the undisturbed output.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from feasible_mass.core.errors import InputError
from feasible_mass.core.files import Stored
from feasible_mass.core.records import CONSTRAINED
from feasible_mass.engine.log_z import log_mass
from feasible_mass.evaluate.scoring.intervals import (
    Estimate,
    Mean,
    mean_with_interval,
    unbounded_mean,
)
from feasible_mass.evaluate.task import Task
from feasible_mass.report.figures import estimate_series
from feasible_mass.report.plot import Plot
from feasible_mass.report.table import Rows, Table, estimate
from feasible_mass.research.study.experiment import Experiment, ExperimentResult, TeacherForcer

LAGS = 8  # steps that must follow the impulse, and that are shown one by one


@dataclass(frozen=True)
class Response:
    cluster: str
    surprise: float  # in nats: how much less likely the halves are than the token
    extra_tax: list[float]  # at each later step
    changes_the_output: bool


class Responses(Stored):
    """The means over one model's impulses."""

    surprise: Mean | None
    by_lag: list[Mean | None]
    early: Mean | None
    late: Mean | None
    changed: Estimate


def run(experiment: Experiment) -> ExperimentResult:
    responses = {name: _responses(experiment, name) for name in experiment.sources}
    found = {name: _summary(name, own) for name, own in responses.items()}
    totals: Rows = [
        [
            *(name, len(responses[name]), estimate(each.surprise, form=".1f")),
            *(estimate(each.early), estimate(each.late), estimate(each.changed, 100, ".0f")),
        ]
        for name, each in found.items()
    ]
    by_lag: Rows = [
        [lag + 1, *(estimate(each.by_lag[lag], form="+.3f") for each in found.values())]
        for lag in range(LAGS)
    ]
    series = [estimate_series(name, n, f.by_lag) for n, (name, f) in enumerate(found.items())]
    plot = Plot("The extra tax after an impulse", series, "Steps later", "Extra tax, nats")
    header = ["Model", "n", "Surprise", f"Extra tax, steps 1 to {LAGS}", "later", "Changed %"]
    note = (
        f"n counts the outputs that end, and go on for {LAGS} steps after a token that can be "
        "split. Changed: at some later step, the constrained greedy choice differs."
    )
    return ExperimentResult(
        {"responses": found},
        [Table(header, totals), note, Table(["Steps later", *found], by_lag)],
        {"impulse": plot.lines_over([str(lag + 1) for lag in range(LAGS)])},
    )


def _responses(experiment: Experiment, name: str) -> list[Response]:
    runner = experiment.runner(name)
    tasks = [replace(task, only=CONSTRAINED) for task in experiment.tasks(runner)[name]]
    decoded = runner.decoded(name, tasks, experiment.stored)
    reader, vocabulary = TeacherForcer.of(runner, name), runner.formats[name].tokenizer.get_vocab()
    traces = ((task, decoded[task.key].constrained) for task in tqdm(tasks, f"{name} impulse"))
    found = (
        _response(reader, task, trace.token_ids, vocabulary)
        for task, trace in traces
        if trace.finish_reason == "stop"
    )
    return [each for each in found if each]


def _response(
    reader: TeacherForcer, task: Task, output: Sequence[int], vocabulary: dict[str, int]
) -> Response | None:
    """Split one random token, and measure what follows. Return None if none can be split."""
    call_format = task.call_format
    pieces = call_format.tokenizer.convert_ids_to_tokens(list(output[:-LAGS]))
    splits = [
        (at, [vocabulary[piece[:cut]], vocabulary[piece[cut:]]])
        for at, piece in enumerate(pieces)
        for cut in range(1, len(piece))
        if output[at] not in call_format.control_tokens
        and piece[:cut] in vocabulary
        and piece[cut:] in vocabulary
    ]
    if not splits:
        return None
    at, halves = random.Random(task.example.id).choice(splits)
    forced = [*output[:at], *halves, *output[at + 1 :]]
    before, after = reader.along(task, output), reader.along(task, forced)
    if not (before and after and call_format.text(forced) == call_format.text(list(output))):
        return None
    later = after[0][at + 2 :], after[1][at + 2 :]
    choices = later[0].where(later[1], -torch.inf).argmax(-1)
    return Response(
        task.example.cluster,
        _log_p(before[0][at:], output[at : at + 1]) - _log_p(after[0][at:], halves),
        (log_mass(*before)[at + 1 :] - log_mass(*later)).tolist(),
        choices.tolist() != forced[at + 2 :],
    )


def _log_p(logits: Tensor, tokens: Sequence[int]) -> float:
    return sum(float(logits[at].log_softmax(-1)[token]) for at, token in enumerate(tokens))


def _summary(name: str, responses: list[Response]) -> Responses:
    if (n := len(responses)) < 2:
        raise InputError(
            f"only {n} outputs of {name} end, and are long enough for an impulse. Use more "
            "examples, or raise --max_new_tokens."
        )
    clusters = [each.cluster for each in responses]
    changed = np.array([each.changes_the_output for each in responses], float)
    mean = partial(unbounded_mean, clusters=clusters)
    return Responses(
        surprise=mean([each.surprise for each in responses]),
        by_lag=[mean([each.extra_tax[lag] for each in responses]) for lag in range(LAGS)],
        early=mean([sum(each.extra_tax[:LAGS]) for each in responses]),
        late=mean([sum(each.extra_tax[LAGS:]) for each in responses]),
        changed=mean_with_interval(changed, clusters, 0, 1),
    )
