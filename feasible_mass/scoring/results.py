"""From judged samples to the content of results.json."""

from collections import defaultdict
from dataclasses import dataclass, field

from feasible_mass.records import CONSTRAINED, FREE, Json, Sample
from feasible_mass.scoring.cells import summarise_cell
from feasible_mass.scoring.contrasts import TwoByTwo, grammar_effect
from feasible_mass.scoring.evaluation_set import EvaluationSet
from feasible_mass.scoring.strategies import strategy_contrasts
from feasible_mass.scoring.verdict import verdict

FORMAT_VERSION = 1


@dataclass(frozen=True)
class ScoredSet:
    data: EvaluationSet
    samples: list[Sample]  # each cell holds every example; the first model is the baseline
    settings: Json = field(default_factory=dict)


def build_results(scored_sets: list[ScoredSet], provenance: Json) -> Json:
    results: Json = {"format_version": FORMAT_VERSION, **provenance}
    results |= {key: [] for key in ("data", "cells", "gains", "interaction", "verdicts")}
    results["strategies"] = []
    for scored in scored_sets:
        _add_set(results, scored)
    return results


def _is_one_base(models: list[Json], names: tuple[str, str]) -> bool:
    weights = [(m["base"], m["revision"], m["adapter"]) for m in models if m["name"] in names]
    return len(set(weights)) == 1 and not weights[0][-1]


def _add_set(results: Json, scored: ScoredSet) -> None:
    description, rules = scored.data.description(), scored.data.rules
    results["data"].append(description | scored.settings)
    samples: dict[tuple[str, str], list[Sample]] = defaultdict(list)
    for sample in scored.samples:
        samples[sample.output.model, sample.output.decoding].append(sample)
    for cell in samples.values():
        cell.sort(key=lambda sample: sample.example.id)  # pairs the cells

    referenced = {
        key: [s for s in cell if s.example.has_reference] for key, cell in samples.items()
    }
    cells = {}
    for (model, decoding), cell in samples.items():
        effect: Json = {"rescued": None, "broken": None}
        if decoding == CONSTRAINED and referenced.get((model, FREE)):
            effect = grammar_effect(referenced[model, FREE], referenced[model, decoding])
        label = {"data": scored.data.name, "model": model, "decoding": decoding}
        cells[model, decoding] = label | summarise_cell(cell, rules.tool_choice == "auto") | effect
    results["cells"] += cells.values()

    baseline, *others = dict.fromkeys(model for model, _ in samples)
    for model in (baseline, *others):
        own = {decoding: cell for (name, decoding), cell in samples.items() if name == model}
        if own.keys() - {FREE, CONSTRAINED} or "decodings" in scored.settings:
            label = {"data": scored.data.name, "model": model}
            found = strategy_contrasts(own, rules.tool_choice == "auto")
            results["strategies"] += [label | contrast for contrast in found]
    for model in others:
        keys = [(name, decoding) for name in (baseline, model) for decoding in (FREE, CONSTRAINED)]
        if not all(referenced.get(key) for key in keys):
            continue
        label = {"data": scored.data.name, "model": model, "baseline": baseline}
        square = TwoByTwo([referenced[key] for key in keys])
        gains, interactions = square.gains(), square.interactions()
        sentences = verdict(
            [cells[key] for key in keys],
            gains,
            interactions,
            rules,
            description["clusters"],
            _is_one_base(results.get("models", []), (baseline, model)),
        )
        results["gains"] += [label | gain for gain in gains]
        results["interaction"] += [label | interaction for interaction in interactions]
        results["verdicts"].append(label | {"sentences": sentences})
