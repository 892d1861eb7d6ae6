"""How do accuracy, Z and the interaction change with the number of seeds?

Each adapter gets a 2×2 under the schema's grammar, and one under spans. Its untuned half is the
base, with the nearest of the smallest adapter's seeds in its prompt. A further untuned model is a
rival. It gets the seeds of each size in turn, and is decoded only under spans.
"""

from collections import defaultdict
from dataclasses import replace
from math import exp

import numpy as np

from feasible_mass.core.config import OwnKeys
from feasible_mass.core.errors import InputError, located
from feasible_mass.core.files import Stored
from feasible_mass.core.records import CONSTRAINED, FREE, GROUNDED, Example, Sample
from feasible_mass.data.load import Loader
from feasible_mass.data.seeds.growth import is_one_request
from feasible_mass.engine.adapter_folder import resolved_config
from feasible_mass.engine.encoder import load_encoder
from feasible_mass.engine.sources import ModelSource
from feasible_mass.evaluate.runner import Runner
from feasible_mass.evaluate.scoring.cells import argument_scores, summarise_cell
from feasible_mass.evaluate.scoring.intervals import (
    Estimate,
    log_odds_contrast,
    mean_with_interval,
    rate_contrast,
)
from feasible_mass.evaluate.scoring.results import CellScores
from feasible_mass.evaluate.scoring.summary import INTERACTION_SIGNS
from feasible_mass.evaluate.shots import with_shots
from feasible_mass.grammar.grounding.names import request_of
from feasible_mass.grammar.grounding.sources import EVERY_ARGUMENT
from feasible_mass.report.figures import estimate_series
from feasible_mass.report.plot import Plot, Series
from feasible_mass.report.table import Rows, Table, estimate, points, quantity, rate
from feasible_mass.research.study.experiment import Experiment, ExperimentResult

_NEAREST, _OF_ITS_TOOL = 2, 10  # seeds in an untuned model's prompt
_GRAMMARS = {CONSTRAINED: "schema", GROUNDED: "spans"}
_NEAREST_SEEDS, _ALONE, _GROWN = "untuned", "seeds alone", "grown"

Cells = dict[str, list[Sample]]  # by decoding


class Point(Stored):
    """One model at one number of seeds, under one decoding."""

    model: str
    seeds: int  # for each tool
    recipe: str
    decoding: str
    scores: CellScores
    argument_f1: Estimate
    whole_z: Estimate | None  # the product of an output's Z, which no tokenizer dilutes
    interaction: Estimate | None = None
    in_log_odds: Estimate | None = None


def run(experiment: Experiment) -> ExperimentResult:
    config = experiment.config.model_copy(update={"copy_arguments": [EVERY_ARGUMENT]})
    experiment, (base, *others) = replace(experiment, config=config), experiment.sources
    adapters = [name for name in others if experiment.sources[name].adapter]
    if experiment.sources[base].adapter or not adapters:
        raise InputError("seeds needs the untuned base first, and then its adapters.")
    by_size: dict[int, list[tuple[str, str, list[Example]]]] = defaultdict(list)
    for name in adapters:
        with located(name):
            seeds, recipe = _seeds_of(experiment.sources[name])
        tools = {call.name for seed in seeds for call in seed.calls}
        by_size[round(len(seeds) / len(tools))].append((name, recipe, seeds))

    found: list[Point] = []
    untuned: Cells = {}
    for size, own in sorted(by_size.items()):
        shots = nearest_seeds(own[0][2], experiment.data.examples)
        if not untuned:
            untuned = _cells(experiment, base, shots)
            found += (_point(size, _NEAREST_SEEDS, cell) for cell in untuned.values())
        for name, recipe, _ in own:
            tuned = _cells(experiment, name, None)
            found.append(_point(size, recipe, tuned[FREE]))
            for arm in _GRAMMARS:
                four = [untuned[FREE], untuned[arm], tuned[FREE], tuned[arm]]
                found.append(_with_interaction(_point(size, recipe, tuned[arm]), four))
        for rival in (name for name in others if name not in adapters):
            cells = _cells(experiment, rival, shots, only_spans=True)
            found.append(_point(size, _NEAREST_SEEDS, cells[GROUNDED]))
    figures = {
        "z": _plot(found, "whole_z", "Z of a whole output", 1),
        "interaction": _plot(found, "interaction", "Interaction, points", 100),
    }
    return ExperimentResult({"points": found}, [_table(found)], figures)


def nearest_seeds(seeds: list[Example], examples: list[Example]) -> list[list[Example]]:
    """Return each example's shots: some seeds of its nearest seed's tool, and then the nearest
    seeds. The first part is the same for many examples, and so is computed only once."""
    encoder = load_encoder(OwnKeys().scope_encoder, None)
    own, asked = (encoder(list(map(request_of, each))) for each in (seeds, examples))
    ranks = np.argsort(-(asked @ own.T) / np.linalg.norm(own, axis=1), axis=1, kind="stable")
    shots = []
    for ranked in ranks:
        nearest = [seeds[at] for at in ranked[:_NEAREST]]
        alike = [each for each in seeds if each.calls[0].name == nearest[0].calls[0].name]
        shots.append([*alike[:_OF_ITS_TOOL], *nearest[::-1]])
    return shots


def _seeds_of(adapter: ModelSource) -> tuple[list[Example], str]:
    """Return the real requests that it was trained and calibrated on, and whether they grew."""
    if not adapter.folder:
        raise InputError("its training data is not known. Name a local adapter.")
    config = resolved_config(adapter.folder)
    examples = Loader.of(config, None).examples_of_each(config.dataset_name)
    seeds = [
        each for each in examples if each.calls and is_one_request(each) and not each.synthetic
    ]
    if not seeds:
        raise InputError("it was trained on no seed. Name another adapter.")
    is_grown = any(each.synthetic for each in examples)
    return sorted(seeds, key=request_of), _GROWN if is_grown else _ALONE


def _cells(
    experiment: Experiment, name: str, shots: list[list[Example]] | None, only_spans: bool = False
) -> Cells:
    runner = Runner({name: experiment.sources[name]}, experiment.config, grounds=True)
    plain = experiment.tasks(runner)[name]
    tasks = plain
    if shots:  # it is shown the tools as the seeds define them
        tasks = [
            task.showing(with_shots(replace(task.example, tools=own[0].tools), own))
            for task, own in zip(plain, shots, strict=True)
        ]
        runner.check_fit(name, tasks)
    held = [replace(task, only=CONSTRAINED, is_grounded=True) for task in tasks]
    arms = {FREE: tasks, CONSTRAINED: tasks, GROUNDED: held}
    cells = {}
    for decoding in [GROUNDED] if only_spans else arms:
        decoded = runner.decoded(name, arms[decoding], experiment.stored, decoding)
        path = FREE if decoding == FREE else CONSTRAINED
        outputs = (task.output(name, path, decoded[task.key]) for task in arms[decoding])
        pairs = zip(plain, outputs, strict=True)
        cells[decoding] = [task.judged(replace(each, decoding=decoding)) for task, each in pairs]
    runner.unload()
    return cells


def _point(size: int, recipe: str, cell: list[Sample]) -> Point:
    ids = [each.example.id for each in cell]
    masses = np.array([exp(-(each.output.tax or 0)) for each in cell])
    return Point(
        model=cell[0].output.model,
        seeds=size,
        recipe=recipe,
        decoding=cell[0].output.decoding,
        scores=summarise_cell(cell, replies_allowed=False),
        argument_f1=argument_f1(cell),
        whole_z=mean_with_interval(masses, ids, 0, 1, 0) if cell[0].output.log_z else None,
    )


def argument_f1(cell: list[Sample]) -> Estimate:
    """Return the F1 of all arguments. It is a ratio of sums, so the delta method gives its
    interval over requests."""
    counts = [argument_scores([sample]) for sample in cell]
    right = np.array([each.right for each in counts], float)
    totals = right + np.array([each.spurious + each.missed for each in counts]) / 2
    f1 = right.sum() / max(totals.sum(), 1)
    terms = f1 + (right - f1 * totals) / (totals.mean() or 1)
    return mean_with_interval(terms, [each.example.id for each in cell], 0, 1)


def _with_interaction(point: Point, four: list[list[Sample]]) -> Point:
    outcomes = np.array([[each.judgement.accurate for each in cell] for cell in four], float)
    clusters = [each.example.cluster for each in four[0]]
    return point.replace(
        interaction=rate_contrast(outcomes, INTERACTION_SIGNS, clusters),
        in_log_odds=log_odds_contrast(outcomes, INTERACTION_SIGNS, clusters),
    )


def _table(found: list[Point]) -> Table:
    header = ["Model", "Seeds", "Decoding", "Argument F1", "Right call %", "Mean Z", "Tax"]
    rows: Rows = [
        [
            *(each.model, each.seeds, _GRAMMARS.get(each.decoding, FREE)),
            *(estimate(each.argument_f1, 100, ".1f", ".0f"), rate(each.scores, "accuracy")),
            *(quantity(each.scores.mean_z), quantity(each.scores.tax)),
            *(points(each.interaction), estimate(each.in_log_odds)),
        ]
        for each in found
    ]
    return Table([*header, "Interaction", "In log-odds"], rows, 3)


def _plot(found: list[Point], measure: str, title: str, scale: int) -> str:
    """Draw each recipe that has every size, by its first model of each."""
    sizes, series = sorted({each.seeds for each in found}), list[Series]()
    for recipe in (_GROWN, _ALONE):
        for arm, grammar in _GRAMMARS.items():
            own = [each for each in found[::-1] if (each.recipe, each.decoding) == (recipe, arm)]
            by_size = {each.seeds: getattr(each, measure) for each in own}
            if all(map(by_size.get, sizes)):
                values = map(by_size.get, sizes)
                series.append(estimate_series(f"{recipe}, {grammar}", len(series), values, scale))
    plot = Plot(f"{title} by the number of seeds", series, "Seeds for each tool", title)
    return plot.lines_over(list(map(str, sizes)))
