"""From judged samples to the content of results.json."""

from collections import defaultdict
from dataclasses import dataclass, field

from feasible_mass.records import CONSTRAINED, FREE, Json, Sample
from feasible_mass.scoring.cells import summarise_cell
from feasible_mass.scoring.contrasts import TwoByTwo, grammar_effect
from feasible_mass.scoring.evaluation_set import EvaluationSet
from feasible_mass.scoring.strategies import strategy_contrasts
from feasible_mass.scoring.verdict import Relation, verdict

FORMAT_VERSION = 1


@dataclass(frozen=True)
class ScoredSet:
    data: EvaluationSet
    samples: list[Sample]  # each cell holds every example; the first model is the baseline
    settings: Json = field(default_factory=dict)


def build_results(scored_sets: list[ScoredSet], provenance: Json) -> Json:
    results: Json = {"format_version": FORMAT_VERSION, **provenance}
    results |= {key: [] for key in ("data", "cells", "gains", "interaction", "verdicts")}
    results |= {key: [] for key in ("strategies", "call_gains", "call_interaction")}
    for scored in scored_sets:
        _add_set(results, scored)
    return results


def _relation(models: list[Json], baseline: str, model: str) -> Relation:
    """`score` does not know its models, and goes by their names."""
    known = {each["name"]: each for each in models}
    if not {baseline, model} <= known.keys():
        return "tuned" if baseline == "base" or model in ("lora", "tuned") else "other"
    first, second = known[baseline], known[model]
    if second.get("merged_from") == first["base"] and not first["adapter"]:
        return "tuned"
    if (first["base"], first["revision"]) != (second["base"], second["revision"]):
        return "other"
    if second["adapter"]:
        return "tuned"
    return "other" if first["adapter"] or first.get("shots") != second.get("shots") else "precision"


def _pairs(models: list[Json], names: list[str]) -> list[tuple[str, str]]:
    """Each model against the first, and each tuned one against its own base as well."""
    bases = [each["name"] for each in models[1:] if not each["adapter"]]
    own = [(b, name) for name in names for b in bases if _relation(models, b, name) == "tuned"]
    return [*((names[0], name) for name in names[1:]), *own]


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

    models, names = results.get("models", []), list(dict.fromkeys(model for model, _ in samples))
    for model in names:
        own = {decoding: cell for (name, decoding), cell in samples.items() if name == model}
        if own.keys() - {FREE, CONSTRAINED} or "decodings" in scored.settings:
            label = {"data": scored.data.name, "model": model}
            found = strategy_contrasts(own, rules.tool_choice == "auto")
            results["strategies"] += [label | contrast for contrast in found]
    for baseline, model in _pairs(models, names):
        keys = [(name, decoding) for name in (baseline, model) for decoding in (FREE, CONSTRAINED)]
        if not all(referenced.get(key) for key in keys):
            continue
        label = {"data": scored.data.name, "model": model, "baseline": baseline}
        square = TwoByTwo([referenced[key] for key in keys])
        gains, interactions = square.gains(), square.interactions()
        due = [[s for s in referenced[key] if s.example.kind == "call"] for key in keys]
        on_calls = TwoByTwo(due) if 0 < len(due[0]) < len(referenced[keys[0]]) else None
        call_gains = on_calls.gains() if on_calls else []
        if (relation := _relation(models, baseline, model)) == "other":
            gains.append(square.better_cells())
            call_gains += [on_calls.better_cells()] if on_calls else []
        sentences = verdict(
            [cells[key] for key in keys],
            gains,
            call_gains,
            interactions,
            rules,
            description["clusters"],
            relation,
        )
        for key, entries in (
            ("gains", gains),
            ("interaction", interactions),
            ("call_gains", call_gains),
            ("call_interaction", on_calls.interactions() if on_calls else []),
            ("verdicts", [{"relation": relation, "sentences": sentences}]),
        ):
            results[key] += [label | entry for entry in entries]
