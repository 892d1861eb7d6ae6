"""From judged samples to a run's scores."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import product, starmap
from typing import Any, NamedTuple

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
from feasible_mass.evaluate.scoring.cells import summarise_cell
from feasible_mass.evaluate.scoring.contrasts import TwoByTwo, grammar_effect
from feasible_mass.evaluate.scoring.coverage import coverage_of
from feasible_mass.evaluate.scoring.results import (
    Cell,
    DataSummary,
    DecodingSettings,
    ModelRecord,
    Relation,
    Scores,
    ServedGain,
    Verdict,
)
from feasible_mass.evaluate.scoring.strategies import accuracy_gain, strategy_contrasts
from feasible_mass.evaluate.scoring.verdict import verdict


class CellName(NamedTuple):
    model: str
    decoding: str


@dataclass(frozen=True)
class ScoredSet:
    data: EvaluationSet
    samples: list[Sample]  # each cell holds every example; the first model is the baseline
    settings: DecodingSettings = field(default_factory=DecodingSettings)


def by_cell(samples: Iterable[Sample]) -> dict[CellName, list[Sample]]:
    cells: dict[CellName, list[Sample]] = {}
    for sample in samples:
        cells.setdefault(CellName(sample.output.model, sample.output.decoding), []).append(sample)
    return cells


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


def summarise(scored_sets: list[ScoredSet], models: Sequence[ModelRecord] = ()) -> Scores:
    scores = Scores(data=[], cells=[], gains=[], interaction=[], verdicts=[])
    for scored in scored_sets:
        data = summarise_data(scored.data).replace(**dict(scored.settings))
        scores.data.append(data)
        samples = by_cell(scored.samples)
        for cell in samples.values():
            cell.sort(key=lambda sample: sample.example.id)  # pairs the cells
        cells = {name: _cell(name, samples, data) for name in samples}
        scores.cells.extend(cells.values())
        names = list(dict.fromkeys(name.model for name in samples))
        for model in names:
            own = {name.decoding: cell for name, cell in samples.items() if name.model == model}
            if len(own) > 1:
                own.pop(SERVED, None)
            if own.keys() - {FREE, CONSTRAINED} or data.decodings:
                scores.strategies.extend(strategy_contrasts(own, data))
        for record in models:
            for name in (name for name in samples if name.model == record.name):
                if record.calibration and name.decoding != SERVED:
                    scores.coverage.extend(
                        coverage_of(samples[name], record.calibration, data.name)
                    )
        scores.served_gains.extend(_served_gains(samples, data))
        for pair in _pairs(models, names):
            arm = GROUNDED if all((model, GROUNDED) in samples for model in pair) else CONSTRAINED
            four, snapped = (
                list(starmap(CellName, product(pair, (own, arm)))) for own in (FREE, SNAP)
            )
            referenced, control = (
                [_referenced(samples.get(n, [])) for n in own] for own in (four, snapped)
            )
            if all(referenced):
                relation = _relation(models, *pair)
                control = (
                    control if arm == GROUNDED and all(control) and relation != "other" else []
                )
                served = cells.get(CellName(pair[1], SERVED))
                _add_pair(scores, referenced, control, [cells[n] for n in four], served, relation)
    return scores


def _served_gains(samples: dict[CellName, list[Sample]], data: DataSummary) -> Iterator[ServedGain]:
    """Set each model behind a URL against each that ran here, or else against the first such."""
    here = dict.fromkeys(name.model for name in samples if name.decoding != SERVED)
    served, others = [name for name in samples if name.model not in here], []
    for model in here:
        own = [name.decoding for name in samples if name.model == model]
        others.append(CellName(model, SERVED if SERVED in own else main_decoding(own) or own[0]))
    for name, other in product(served, others or served[:1]):
        if name != other and (gain := accuracy_gain(samples[name], samples[other])):
            labels = {"model": name.model, "baseline": other.model, "against": other.decoding}
            yield ServedGain(data=data.name, **labels, **dict(gain))


def _referenced(samples: list[Sample]) -> list[Sample]:
    return [sample for sample in samples if sample.example.has_reference]


def _cell(name: CellName, samples: dict[CellName, list[Sample]], data: DataSummary) -> Cell:
    rescued, broken, free = None, None, _referenced(samples.get(CellName(name.model, FREE), []))
    if name.decoding in (CONSTRAINED, GROUNDED) and free:
        rescued, broken = grammar_effect(free, _referenced(samples[name]))
    found = summarise_cell(samples[name], data.tool_choice == "auto")
    return Cell(data=data.name, **name._asdict(), **dict(found), rescued=rescued, broken=broken)


def _add_pair(
    scores: Scores,
    samples: list[list[Sample]],
    control: list[list[Sample]],
    cells: list[Cell],
    served: Cell | None,
    relation: Relation,
) -> None:
    """Add the contrasts of the baseline's two cells and the other model's, on the latest data.
    `control` holds the same four with `snap` in place of the free ones, if there is such."""
    base, other = cells[0], cells[2]
    labels: dict[str, Any] = {"data": base.data, "model": other.model, "baseline": base.model}
    due = [[sample for sample in cell if sample.example.kind == "call"] for cell in samples]
    scores.gains.extend(TwoByTwo(samples, labels).gains(relation == "other"))
    scores.interaction.extend(TwoByTwo(samples, labels).interactions())
    if 0 < len(due[0]) < len(samples[0]):
        scores.call_gains.extend(TwoByTwo(due, labels).gains(relation == "other"))
        scores.call_interaction.extend(TwoByTwo(due, labels).interactions())
    if control:
        scores.snap_interaction.extend(TwoByTwo(control, labels).interactions()[:2])
    sentences = verdict(cells, served, scores.where(**labels), scores.data[-1], relation)
    arm = None if cells[1].decoding == CONSTRAINED else cells[1].decoding
    scores.verdicts.append(Verdict(**labels, relation=relation, sentences=sentences, decoding=arm))


def _pairs(models: Sequence[ModelRecord], names: list[str]) -> list[tuple[str, str]]:
    """Pair the first model with each other one, and each tuned one with its own base as well."""
    if served := {each.name for each in models if each.url}:  # they have no 2×2
        kept = [each for each in models if each.name not in served]
        return _pairs(kept, [name for name in names if name not in served])
    bases = [each.name for each in models[1:] if not each.adapter]
    own = [(b, name) for name in names for b in bases if _relation(models, b, name) == "tuned"]
    return [*((names[0], name) for name in names[1:]), *own]


def _relation(models: Sequence[ModelRecord], baseline: str, model: str) -> Relation:
    """Return what the model is to its baseline. `score` does not know, and goes by their names."""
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
