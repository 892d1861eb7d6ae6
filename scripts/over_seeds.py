"""Prints a grounded comparison's tables, with its adapters taken as seeds of one recipe.

The run's first model is the base. An interval is over the examples, on each one's mean over the
seeds, so it leaves out the variation between seeds. The range shows that.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import FREE, GROUNDED, Sample
from feasible_mass.evaluate.runs.read import read_run
from feasible_mass.evaluate.runs.results import JudgedFile
from feasible_mass.evaluate.scoring.intervals import Floats, log_odds_contrast, rate_contrast
from feasible_mass.evaluate.scoring.summary import INTERACTION_SIGNS, CellName
from feasible_mass.formats.lenient import find_calls
from feasible_mass.grammar.grounding.names import catalogued, with_ids
from feasible_mass.report.table import Rows, Section, Table, estimate, markdown, points


def is_right(sample: Sample) -> bool:
    return sample.judgement.accurate


def has_the_entries(sample: Sample) -> bool:
    example = sample.example
    sides = example.calls, with_ids(find_calls(sample.output.output, example.schemas), example)
    due, given = ([value for _, value, _ in catalogued(calls, example)] for calls in sides)
    return sample.judgement.valid and not sample.output.abstained and due == given


def section_of(file: JudgedFile) -> Section:
    base, *seeds = dict.fromkeys(cell.model for cell in file.cells)
    decodings = list(dict.fromkeys(cell.decoding for cell in file.cells if cell.model == base))
    clusters = [each.cluster for each in file.examples if each.calls]
    if not seeds or not {FREE, GROUNDED} <= {*decodings}:
        raise InputError("the run needs a base and an adapter, each free and grounded.")

    def outcomes(
        models: list[str], decoding: str, passes: Callable[[Sample], bool] = is_right
    ) -> Floats:
        """Return them as `(models, examples)`, where a call is due."""
        cells = (file.cells[CellName(model, decoding)] for model in models)
        return np.array([[passes(s) for s in cell if s.example.calls] for cell in cells], float)

    def seconds(decoding: str) -> str:
        cells = (c for c in file.scores.where(decoding=decoding).cells if c.model in seeds)
        return f"{np.mean([(cell.spent or {}).get('seconds', np.nan) for cell in cells]):.2f}"

    rates: Rows = []
    contrasts: Rows = []
    for decoding in decodings:
        tuned, entries = outcomes(seeds, decoding), outcomes(seeds, decoding, has_the_entries)
        by_seed = 100 * tuned.mean(1)
        spread = f"{by_seed.mean():.1f} ({by_seed.min():.1f} to {by_seed.max():.1f})"
        shares = (f"{100 * each.mean():.1f}" for each in (outcomes([base], decoding), entries))
        rates.append([decoding, next(shares), spread, next(shares), seconds(decoding)])
        if decoding != GROUNDED:
            four = np.array(
                [outcomes(m, d).mean(0) for m in ([base], seeds) for d in (decoding, GROUNDED)]
            )
            gains = [
                points(rate_contrast(pair, (-1, 1), clusters)) for pair in (four[:2], four[2:])
            ]
            both = points(rate_contrast(four, INTERACTION_SIGNS, clusters))
            contrasts.append(
                [
                    decoding,
                    *gains,
                    both,
                    estimate(log_odds_contrast(four, INTERACTION_SIGNS, clusters)),
                ]
            )
    return Section(
        f"{file.data.name}: n = {len(clusters)}, {len(set(clusters))} clusters, {len(seeds)} seeds",
        [
            Table(["Decoding", "Base %", "Tuned %", "Tuned: entries right %", "Seconds"], rates),
            Table(["Grounded, over", "Base", "Tuned", "Interaction", "In log-odds"], contrasts),
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    print(markdown(list(map(section_of, read_run(parser.parse_args().run)))))


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        raise SystemExit(f"error: {error}") from None
