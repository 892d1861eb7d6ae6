"""Chooses the thresholds of grounded decoding on development data."""

from dataclasses import replace
from functools import cache

import numpy as np

from feasible_mass.core.catalog import Catalog
from feasible_mass.core.errors import InputError
from feasible_mass.evaluate.task import Task
from feasible_mass.evaluate.thresholds import DecodeTasks, Thresholds
from feasible_mass.grounding.names import catalogued, with_catalogs
from feasible_mass.scoring.absence import highest, should_abstain


def span_threshold(tasks: list[Task], decode: DecodeTasks) -> float | None:
    """Return the threshold under which most calls are right, or None where no gate is best."""
    tasks = [task for task in tasks if task.example.has_reference]
    held, freed = decode(tasks), Thresholds(max_span_tax=0).outputs(tasks, decode)
    gains = [
        task.judged(after).judgement.accurate - task.judged(before).judgement.accurate
        for task, before, after in zip(tasks, held, freed, strict=True)
    ]
    return best_cut([highest(each, "tax", "span") or 0 for each in held], list(map(float, gains)))


def value_threshold(tasks: list[Task], decode: DecodeTasks) -> float | None:
    """Return the threshold with the largest sum of two shares: of the requests for absent entries
    that it refuses, and of the right calls that it keeps."""
    if not any(task.example.absent for task in tasks):
        tasks = tasks + _made_absent(tasks[::2])
    samples = [task.judged(output) for task, output in zip(tasks, decode(tasks), strict=True)]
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
    """Return these requests with their entries taken out of the catalogues."""
    tasks = [task for task in tasks if catalogued(task.example.calls, task.example)]
    asked = {text for task in tasks for _, text, _ in catalogued(task.example.calls, task.example)}

    @cache
    def reduced(catalog: Catalog) -> Catalog:
        entries = [
            e for e in catalog.entries() if (e["value"] if isinstance(e, dict) else e) not in asked
        ]
        if not entries:
            raise InputError(
                "`dev_data` asks for every entry, and for none that is absent. Add requests for "
                "absent ones, or give --max_value_tax a number."
            )
        return Catalog(entries)

    made = []
    for task in tasks:
        assert task.grounding
        catalogs = {name: reduced(each) for name, each in task.example.catalogs.items()}
        example, asked_as = (
            with_catalogs(each, catalogs) for each in (task.example, task.grounding.example)
        )
        made.append(
            replace(task, example=example, grounding=replace(task.grounding, example=asked_as))
        )
    return made
