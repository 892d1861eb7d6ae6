"""The two thresholds on a grounded value's tax: decoding under them, and choosing them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from math import inf
from typing import TYPE_CHECKING

import numpy as np

from feasible_mass.core.catalog import Catalog
from feasible_mass.core.records import SPENT, Output, Sample
from feasible_mass.evaluate.scoring.cells import highest, should_abstain
from feasible_mass.grammar.grounding.names import catalogued, with_catalogs

if TYPE_CHECKING:
    from feasible_mass.evaluate.task import Task

DecodeTasks = Callable[[list["Task"]], list[Output]]
_MOST_REMOVED = 0.05  # the share of a catalogue that is left out at once


def decode_grounded(
    tasks: list[Task],
    decode: DecodeTasks,
    max_span_tax: float | None = None,
    max_value_tax: float | None = None,
) -> list[Output]:
    """Decode the tasks. An argument whose span costs more than `max_span_tax` is decoded again
    freely, and an output whose catalogue name costs more than `max_value_tax` abstains."""
    tries: list[list[Output]] = [[] for _ in tasks]
    pending = dict(enumerate(tasks))
    while pending:
        outputs = decode(list(pending.values()))
        for (at, task), output in zip(list(pending.items()), outputs, strict=True):
            tries[at].append(output)
            if taxed := _arguments_over(output, "span", max_span_tax):
                assert task.grounding
                freed = replace(task.grounding, freed=task.grounding.freed | taxed)
                pending[at] = replace(task, grounding=freed)
            else:
                del pending[at]
    last = [with_history(own[-1], own[:-1], own) if own[1:] else own[0] for own in tries]
    return [replace(o, abstained=bool(_arguments_over(o, "catalog", max_value_tax))) for o in last]


def with_history(final: Output, earlier: list[Output], paid: list[Output]) -> Output:
    """Return the final output with the texts that led to it, and the total cost of `paid`."""
    costs = [each.spent for each in paid if each.spent]  # a calibration's outputs are not timed
    spent = {key: sum(each[key] for each in costs) for key in SPENT} if costs else None
    return replace(final, earlier_outputs=[each.output for each in earlier], spent=spent)


def _arguments_over(output: Output, source: str, most: float | None) -> set[str]:
    own = (each for each in output.values or () if each.source == source)
    return {each.argument for each in own if (each.tax or 0) > (inf if most is None else most)}


def span_threshold(tasks: list[Task], decode: DecodeTasks) -> float | None:
    """Return the threshold under which most calls are right, or None if it is best to have none."""
    tasks = [task for task in tasks if task.example.has_reference]
    held, freed = decode(tasks), decode_grounded(tasks, decode, max_span_tax=0)
    gains = [
        task.judged(after).judgement.accurate - task.judged(before).judgement.accurate
        for task, before, after in zip(tasks, held, freed, strict=True)
    ]
    return best_cut([highest(each, "tax", "span") or 0 for each in held], list(map(float, gains)))


def value_threshold(tasks: list[Task], decode: DecodeTasks) -> float | None:
    """Return the threshold with the largest sum of two shares: of the requests for absent entries
    that it refuses, and of the right calls that it keeps."""
    tasks = with_absent_entries(tasks)
    return value_cut([task.judged(each) for task, each in zip(tasks, decode(tasks), strict=True)])


def with_absent_entries(tasks: list[Task]) -> list[Task]:
    """Where no request is for an absent entry, add every second one with its entry removed."""
    has_some = any(task.example.absent for task in tasks)
    return tasks if has_some else tasks + _made_absent(tasks[::2])


def value_cut(samples: list[Sample]) -> float | None:
    taxed = [(s, tax) for s in samples if (tax := highest(s.output, "tax")) is not None]
    absent = [tax for sample, tax in taxed if should_abstain(sample.example)]
    right = [tax for sample, tax in taxed if sample.example.calls and sample.judgement.accurate]
    gains = [1 / len(absent) for _ in absent] + [-1 / len(right) for _ in right]
    return best_cut(absent + right, gains)


def best_cut(scores: list[float], gains: list[float]) -> float | None:
    """Return the cut with the largest sum of the gains above it, if that is positive. It lies
    midway between two scores."""
    distinct, groups = np.unique([0.0, *scores], return_inverse=True)
    above = np.bincount(groups, [0.0, *gains])[:0:-1].cumsum().round(9)  # from the highest down
    if not len(above) or above.max() <= 0:
        return None
    return float(f"{distinct[::-1][above.argmax() :][:2].mean():.6g}")


def _made_absent(tasks: list[Task]) -> list[Task]:
    """Return these requests, each with its first entry taken out of that catalogue. They share
    the smaller catalogues, of which each lacks a few entries."""
    firsts = [
        (t, *found[0][1:]) for t in tasks if (found := catalogued(t.example.calls, t.example))
    ]
    asked: dict[Catalog, list[str]] = {}
    for _, value, catalog in firsts:
        if value in catalog and len(catalog) > 1 and value not in asked.setdefault(catalog, []):
            asked[catalog].append(value)
    without: dict[tuple[Catalog, str], Catalog] = {}
    for catalog, values in asked.items():
        size = max(1, int(_MOST_REMOVED * len(catalog)))
        for group in (values[at : at + size] for at in range(0, len(values), size)):
            smaller = reduce(Catalog.without, group, catalog)
            without |= {(catalog, value): smaller for value in group}
    made = []
    for task, value, catalog in firsts:
        if (smaller_own := without.get((catalog, value))) and task.grounding:
            own = {k: smaller_own if v is catalog else v for k, v in task.example.catalogs.items()}
            shown, bare = (with_catalogs(e, own) for e in (task.example, task.grounding.example))
            made.append(
                replace(task, example=shown, grounding=replace(task.grounding, example=bare))
            )
    return made
