"""Turns judged samples into a run's scores: each cell's figures, and the contrasts between cells.

A 2×2 is a baseline and another model, each without and with the grammar. Its interaction is the
gain of both together, less the two separate gains. Expect it to be negative for a well-tuned model:
as Z nears 1 the grammar has nothing left to rescue, and the interaction falls to minus the gain of
the grammar alone.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from feasible_mass.core.records import (
    CONSTRAINED,
    FREE,
    GROUNDED,
    SERVED,
    SNAP,
    Sample,
    main_decoding,
)
from feasible_mass.data.evaluation_set import EvaluationSet
from feasible_mass.data.synthetic import PREFIX
from feasible_mass.evaluate.scoring.cells import coverage_of, summarise_cell, taxed_samples
from feasible_mass.evaluate.scoring.dialogue import dialogue_scores
from feasible_mass.evaluate.scoring.intervals import (
    Estimate,
    Mean,
    log_odds_contrast,
    rate_contrast,
    unbounded_mean,
)
from feasible_mass.evaluate.scoring.results import (
    Cell,
    DataSummary,
    DecodingSettings,
    Gain,
    Interaction,
    ModelRecord,
    Relation,
    Scores,
    ServedGain,
    StrategyContrast,
    Verdict,
)
from feasible_mass.evaluate.scoring.verdict import verdict

# A 2×2 is a list of four cells, in this order.
_BASE_FREE, _BASE_CONSTRAINED, _TUNED_FREE, _TUNED_CONSTRAINED = range(4)
INTERACTION_SIGNS = (1, -1, -1, 1)
_GAINS = {  # each is the first cell's accuracy less the second's
    "grammar_alone": (_BASE_CONSTRAINED, _BASE_FREE),
    "tuning_alone": (_TUNED_FREE, _BASE_FREE),
    "both": (_TUNED_CONSTRAINED, _BASE_FREE),
    "both_over_grammar": (_TUNED_CONSTRAINED, _BASE_CONSTRAINED),
    "both_over_tuning": (_TUNED_CONSTRAINED, _TUNED_FREE),
}
_METRICS = {"accuracy": "accurate", "lenient_accuracy": "lenient_correct", "validity": "valid"}


class CellName(NamedTuple):
    model: str
    decoding: str


SamplesByCell = dict[CellName, list[Sample]]


@dataclass(frozen=True)
class ScoredSet:
    data: EvaluationSet
    samples: list[Sample]  # each cell holds every example; the first model is the baseline
    settings: DecodingSettings = field(default_factory=DecodingSettings)


def by_cell(samples: Iterable[Sample]) -> SamplesByCell:
    cells: SamplesByCell = {}
    for sample in samples:
        cells.setdefault(CellName(sample.output.model, sample.output.decoding), []).append(sample)
    return cells


def summarise(scored_sets: list[ScoredSet], models: Sequence[ModelRecord] = ()) -> Scores:
    scores = Scores(data=[], cells=[], gains=[], interaction=[], verdicts=[])
    for scored in scored_sets:
        data = summarise_data(scored.data).replace(**dict(scored.settings))
        samples = by_cell(scored.samples)
        for cell in samples.values():
            cell.sort(key=lambda sample: sample.example.id)  # so that the cells pair up
        names = list(dict.fromkeys(name.model for name in samples))
        scores.data.append(data)
        scores.cells.extend(_cell(name, samples, data) for name in samples)
        for model in names:
            scores.strategies.extend(_strategy_contrasts(model, samples, data))
        for record, name in product(models, samples):
            if record.calibration and name.model == record.name and name.decoding != SERVED:
                found = coverage_of(samples[name], record.calibration, data.name)
                scores.coverage.extend([found] if found else [])
        scores.served_gains.extend(_served_gains(samples, data))
        for pair in _pairs(models, names):
            _add_two_by_two(scores, samples, data, pair, _relation(models, *pair))
    return scores


def summarise_data(data: EvaluationSet) -> DataSummary:
    examples = data.examples
    return DataSummary(
        name=data.name,
        source=data.source,
        sha256=data.sha256,
        n=len(examples),
        n_eligible=len(data.eligible),
        clusters=len({each.cluster for each in examples if each.has_reference}),
        set_aside=[example.id for example in data.set_aside],
        skipped=[finding._asdict() for finding in data.skipped],
        unenforced=[finding.reason for finding in data.unenforced],
        synthetic=data.source.startswith(PREFIX) or any(each.synthetic for each in examples),
        free_text_arguments=sorted({n for each in examples for n in each.match_rules.free_text}),
        caseless_arguments=sorted({n for each in examples for n in each.match_rules.caseless}),
        no_call_tools=sorted({n for each in examples for n in each.match_rules.no_call}),
        **asdict(data.rules),
        has_answer_forms=bool(examples[0].form),
        absent=sum(bool(each.absent) for each in examples),
        labelled_by=sorted({each.labelled_by for each in examples if each.labelled_by}),
    )


def accuracy_gain(cell: list[Sample], other: list[Sample]) -> Mean | None:
    """Return the cell's accuracy less the other's, paired over the examples with a reference."""
    cell, other = _referenced(cell), _referenced(other)
    if not cell:
        return None
    outcomes = np.array([[s.judgement.accurate for s in each] for each in (cell, other)], float)
    found = rate_contrast(outcomes, (1, -1), [sample.example.cluster for sample in cell])
    return Mean(**dict(found), n=len(cell))


def tax_change(cell: list[Sample], other: list[Sample], replies_allowed: bool) -> Mean | None:
    """Return the cell's tax less the other's, paired over the examples that are taxed in both."""
    before = {s.example.id: s.output.tax for s in taxed_samples(other, replies_allowed)}
    changes, clusters = [], []
    for sample in taxed_samples(cell, replies_allowed):
        if sample.output.tax is not None and (old := before.get(sample.example.id)) is not None:
            changes.append(sample.output.tax - old)
            clusters.append(sample.example.cluster)
    return unbounded_mean(changes, clusters, flip_size=1)


def grammar_effect(free: Sample, constrained: Sample) -> str | None:
    """Return "rescued" if only the constrained output is accurate, "broken" if only the free."""
    if free.judgement.accurate == constrained.judgement.accurate:
        return None
    return "rescued" if constrained.judgement.accurate else "broken"


def _referenced(samples: list[Sample]) -> list[Sample]:
    return [sample for sample in samples if sample.example.has_reference]


def _cell(name: CellName, samples: SamplesByCell, data: DataSummary) -> Cell:
    rescued, broken, free = None, None, _referenced(samples.get(CellName(name.model, FREE), []))
    if name.decoding in (CONSTRAINED, GROUNDED) and free:
        effects = list(map(grammar_effect, free, _referenced(samples[name])))
        rescued, broken = effects.count("rescued"), effects.count("broken")
    found = summarise_cell(samples[name], data.tool_choice == "auto")
    found = found.replace(**dialogue_scores(samples[name], data))
    return Cell(data=data.name, **name._asdict(), **dict(found), rescued=rescued, broken=broken)


def _strategy_contrasts(
    model: str, samples: SamplesByCell, data: DataSummary
) -> Iterator[StrategyContrast]:
    """Compare each of a model's decodings with its constrained one, or else with its first."""
    own = {name.decoding: cell for name, cell in samples.items() if name.model == model}
    own.pop(SERVED, None)
    if not own or (own.keys() <= {FREE, CONSTRAINED} and not data.decodings):
        return
    against = main_decoding(own) or next(iter(own))
    for decoding in (each for each in own if each != against):
        yield StrategyContrast(
            data=data.name,
            model=model,
            decoding=decoding,
            against=against,
            accuracy=accuracy_gain(own[decoding], own[against]),
            tax=tax_change(own[decoding], own[against], data.tool_choice == "auto"),
        )


def _served_gains(samples: SamplesByCell, data: DataSummary) -> Iterator[ServedGain]:
    """Compare each model behind a URL with each local model, or else with the first remote one."""
    local = dict.fromkeys(name.model for name in samples if name.decoding != SERVED)
    remote, others = [name for name in samples if name.model not in local], []
    for model in local:
        own = [name.decoding for name in samples if name.model == model]
        others.append(CellName(model, SERVED if SERVED in own else main_decoding(own) or own[0]))
    for name, other in product(remote, others or remote[:1]):
        if name != other and (gain := accuracy_gain(samples[name], samples[other])):
            labels = {"model": name.model, "baseline": other.model, "against": other.decoding}
            yield ServedGain(data=data.name, **labels, **dict(gain))


def _pairs(models: Sequence[ModelRecord], names: list[str]) -> list[tuple[str, str]]:
    """Pair the first local model with each other one, and each tuned one with its own base."""
    remote = {each.name for each in models if each.url}
    names = [name for name in names if name not in remote]
    bases = [each.name for each in [m for m in models if not m.url][1:] if not each.adapter]
    own = [(b, name) for name in names for b in bases if _relation(models, b, name) == "tuned"]
    return [*((names[0], name) for name in names[1:]), *own]


def _relation(models: Sequence[ModelRecord], baseline: str, model: str) -> Relation:
    """Return what the model is to its baseline. `score` has no records, and goes by the names."""
    known = {each.name: each for each in models}
    if not {baseline, model} <= known.keys():
        return "tuned" if baseline == "base" or model in ("lora", "tuned") else "other"
    first, second = known[baseline], known[model]
    if second.merged_from == first.base and not first.adapter:
        return "tuned"
    if (first.base, first.revision) != (second.base, second.revision):
        return "other"
    if second.adapter:
        return "tuned"
    return "other" if first.adapter or first.shots != second.shots else "precision"


def _add_two_by_two(
    scores: Scores,
    samples: SamplesByCell,
    data: DataSummary,
    pair: tuple[str, str],
    relation: Relation,
) -> None:
    """Add the gains, the interaction and the verdict of a baseline and a model, if all four cells
    have references."""
    arm = GROUNDED if all((model, GROUNDED) in samples for model in pair) else CONSTRAINED

    def four_cells(without: str) -> list[list[Sample]]:
        return [_referenced(samples.get(CellName(*n), [])) for n in product(pair, (without, arm))]

    if not all(four := four_cells(FREE)):
        return
    labels: dict[str, Any] = {"data": data.name, "model": pair[1], "baseline": pair[0]}
    scores.gains.extend(_gains(four, labels, relation))
    scores.interaction.extend(_interactions(four, labels))
    due = [[sample for sample in cell if sample.example.kind == "call"] for cell in four]
    if 0 < len(due[0]) < len(four[0]):
        scores.call_gains.extend(_gains(due, labels, relation))
        scores.call_interaction.extend(_interactions(due, labels))
    if arm == GROUNDED and relation != "other" and all(control := four_cells(SNAP)):
        on_accuracy = (each for each in _interactions(control, labels) if each.metric == "accuracy")
        scores.snap_interaction.extend(on_accuracy)
    cells = {(cell.model, cell.decoding): cell for cell in scores.where(data=data.name).cells}
    sentences = verdict(
        [cells[name] for name in product(pair, (FREE, arm))],
        served=cells.get((pair[1], SERVED)),
        pair=scores.where(**labels),
        data=data,
        relation=relation,
    )
    stored = None if arm == CONSTRAINED else arm
    scores.verdicts.append(
        Verdict(**labels, relation=relation, sentences=sentences, decoding=stored)
    )


def _gains(four: list[list[Sample]], labels: dict[str, Any], relation: Relation) -> Iterator[Gain]:
    """Yield each gain. Unrelated models are also compared at their more accurate decodings."""

    def gain(name: str, first: int, second: int, **decodings: str) -> Gain:
        found = accuracy_gain(four[first], four[second])
        return Gain(**labels, **dict(found or {}), gain=name, **decodings)

    yield from (gain(name, *pair) for name, pair in _GAINS.items())
    if relation == "other":
        right = [sum(sample.judgement.accurate for sample in cell) for cell in four]
        base = max(_BASE_CONSTRAINED, _BASE_FREE, key=right.__getitem__)  # a tie: constrained
        other = max(_TUNED_CONSTRAINED, _TUNED_FREE, key=right.__getitem__)
        decoding, against = (four[at][0].output.decoding for at in (other, base))
        yield gain("better_cells", other, base, decoding=decoding, against=against)


def _interactions(four: list[list[Sample]], labels: dict[str, Any]) -> Iterator[Interaction]:
    """Yield the interaction for each metric and scale. The first is the primary test."""
    clusters = [sample.example.cluster for sample in four[0]]
    for metric, passed in _METRICS.items():
        outcomes = np.array([[bool(getattr(s.judgement, passed)) for s in c] for c in four], float)
        for scale, contrast in (("difference", rate_contrast), ("log_odds", log_odds_contrast)):
            found = contrast(outcomes, INTERACTION_SIGNS, clusters)
            yield Interaction(
                **labels, metric=metric, scale=scale, **dict(found or {}), verdict=_sign(found)
            )


def _sign(interaction: Estimate | None) -> str:
    if interaction is None:
        return "not estimable"
    if interaction.low > 0:
        return "super-additive"
    return "sub-additive" if interaction.high < 0 else "inconclusive"
