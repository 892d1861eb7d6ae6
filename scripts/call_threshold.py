"""What each model would score if it withheld the calls that it is least sure of making.

A call is withheld where its first token has less probability than a threshold, which is chosen on
the development run. No reply is decoded in its place: it counts as right where no call is due.
"""

import argparse
from math import exp
from pathlib import Path
from statistics import fmean

import numpy as np
from over_files import mean_of

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import CONSTRAINED, Sample
from feasible_mass.evaluate.runs.read import read_run
from feasible_mass.evaluate.scoring.intervals import rate_contrast
from feasible_mass.report.table import Rows, Table, markdown_table, percent, points

THRESHOLDS = (0, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
Files = list[list[Sample]]


def constrained_cells(run: Path) -> tuple[list[str], dict[str, Files]]:
    """Return the names of the run's data files, and each model's samples of them."""
    models: dict[str, Files] = {}
    for file in (files := read_run(run)):
        for cell, samples in file.cells.items():
            if cell.decoding == CONSTRAINED:
                models.setdefault(cell.model, []).append(samples)
    if not models or not all(s.output.log_p for f in models.values() for c in f for s in c):
        raise InputError(f"{run} has no constrained traces. Name a folder that `compare` wrote.")
    return [file.data.name for file in files], models


def is_withheld(sample: Sample, threshold: float) -> bool:
    assert sample.output.log_p
    return sample.judgement.called and exp(sample.output.log_p[0]) < threshold


def is_right(sample: Sample, threshold: float) -> bool:
    return not sample.example.calls if is_withheld(sample, threshold) else sample.judgement.accurate


def decision_score(files: Files, threshold: float, call_weight: float) -> float:
    """Return how often it rightly calls or does not, whatever the call says. Files count alike."""
    rates: dict[bool, list[float]] = {True: [], False: []}
    for samples in files:
        for is_due, each in rates.items():
            own = [s for s in samples if bool(s.example.calls) == is_due]
            if calls := [s.judgement.called and not is_withheld(s, threshold) for s in own]:
                each.append(fmean(called == is_due for called in calls))
    if not all(rates.values()):
        raise InputError("the development run needs examples with a call, and some without.")
    return call_weight * fmean(rates[True]) + (1 - call_weight) * fmean(rates[False])


def table_of(development: Path, test: Path, call_weight: float) -> Table:
    _, chosen_on = constrained_cells(development)
    names, tested = constrained_cells(test)
    if missing := tested.keys() - chosen_on.keys():
        raise InputError(f"{development} lacks {min(missing)}. Compare the same models in both.")
    rows: Rows = []
    for model, files in tested.items():
        scores = {each: decision_score(chosen_on[model], each, call_weight) for each in THRESHOLDS}
        for threshold in dict.fromkeys([0, max(scores, key=scores.__getitem__)]):
            rates, gains = [], []
            for first, samples in zip(next(iter(tested.values())), files, strict=True):
                right = [[is_right(s, 0) for s in first], [is_right(s, threshold) for s in samples]]
                clusters = [each.example.cluster for each in samples]
                rates.append(fmean(right[1]))
                gains.append(rate_contrast(np.array(right, float), [-1, 1], clusters))
            figures = map(percent, [scores[threshold], *rates, fmean(rates)])
            rows.append([model, str(threshold), *figures, points(mean_of(gains))])
    return Table(["Model", "Threshold", "Development", *names, "Mean", "Over the first row"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("development", type=Path, help="a run, to choose the thresholds on")
    parser.add_argument("test", type=Path, help="a run of the same models")
    parser.add_argument("--call_weight", type=float, default=0.8, help="of turns with a call due")
    flags = parser.parse_args()
    try:
        print(markdown_table(table_of(flags.development, flags.test, flags.call_weight)))
    except InputError as error:
        raise SystemExit(f"error: {error}") from None
