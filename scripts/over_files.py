"""The 2×2 of a base and its adapter on each file of a run, and as a mean over the files."""

import argparse
from collections.abc import Sequence
from math import hypot
from pathlib import Path
from statistics import fmean

import numpy as np

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import SERVED
from feasible_mass.evaluate.runs.read import read_run
from feasible_mass.evaluate.scoring.intervals import Estimate, rate_contrast
from feasible_mass.report.table import Rows, Table, markdown_table, percent, points

CELLS = ["Base, free", "constrained", "Tuned, free", "constrained"]
CONTRASTS = {"Tuning, under the grammar": (0, -1, 0, 1), "Interaction": (1, -1, -1, 1)}


def mean_of(estimates: Sequence[Estimate]) -> Estimate:
    """The files are independent, so the distances to their intervals' ends add in squares."""
    mean, count = fmean(each.estimate for each in estimates), len(estimates)
    below = hypot(*(each.estimate - each.low for each in estimates)) / count
    above = hypot(*(each.high - each.estimate for each in estimates)) / count
    return Estimate(estimate=mean, low=mean - below, high=mean + above)


def table_of(run: Path) -> Table:
    rows: Rows = []
    rates, contrasts = [], []
    for file in read_run(run):
        cells = [samples for name, samples in file.cells.items() if name.decoding != SERVED]
        if len(cells) != len(CELLS):
            raise InputError(f"{run} is no 2×2. Name the folder of `compare base lora`.")
        right = np.array([[s.judgement.accurate for s in c] for c in cells], float)
        clusters = [example.cluster for example in file.examples]
        rates.append(right.mean(1))
        contrasts.append(
            [
                rate_contrast(right[np.flatnonzero(signs)], [*filter(None, signs)], clusters)
                for signs in CONTRASTS.values()
            ]
        )
        rows.append([file.data.name, *map(percent, rates[-1]), *map(points, contrasts[-1])])
    means = map(mean_of, zip(*contrasts, strict=True))
    rows.append(["Mean", *map(percent, np.mean(rates, 0)), *map(points, means)])
    return Table(["Accurate %", *CELLS, *CONTRASTS], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    try:
        print(markdown_table(table_of(parser.parse_args().run)))
    except InputError as error:
        raise SystemExit(f"error: {error}") from None
