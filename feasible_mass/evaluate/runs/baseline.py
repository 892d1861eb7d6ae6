"""An earlier run as a gate's baseline: the same examples, and how each one fared."""

from dataclasses import asdict
from pathlib import Path

from feasible_mass.core import strict_json
from feasible_mass.core.config import MATCH_KEYS
from feasible_mass.core.errors import InputError, some_of
from feasible_mass.core.records import Example
from feasible_mass.data.evaluation_set import EvaluationSet
from feasible_mass.evaluate.runs.read import read_examples, read_results, read_run, run_folder_of
from feasible_mass.evaluate.runs.results import Results
from feasible_mass.evaluate.scoring.gate import Baseline, Outcome
from feasible_mass.evaluate.scoring.results import DataSummary
from feasible_mass.evaluate.scoring.summary import CellName, summarise_data


def read_baseline(
    path: Path, sets: list[EvaluationSet], cell: CellName, out: Path | None
) -> Baseline:
    """Return the run's cell with `cell`'s decoding: the same model's, or else the last model's."""
    folder = run_folder_of(path)
    if out and out.resolve() == folder.resolve():
        raise InputError("--out would replace the baseline. Write somewhere else.")
    results = read_results(folder)
    same = {data.name: _same_data(folder, results, data) for data in sets}
    outcomes: dict[CellName, dict[tuple[str, str], Outcome]] = {}
    for file in read_run(folder):
        for name, samples in file.cells.items():
            outcomes.setdefault(name, {}).update(
                ((file.data.name, s.example.id), Outcome(s.judgement.accurate, s.judgement.valid))
                for s in samples
            )
    alike = [each for each in outcomes if each.decoding == cell.decoding]
    if not alike and len(outcomes) > 1:
        raise InputError(f"{folder} has no {cell.decoding} cell. Name another baseline.")
    chosen = cell if cell in alike else (alike or list(outcomes))[-1]
    by_file = {
        name: {id_: each for (data, id_), each in outcomes[chosen].items() if data == then.name}
        for name, then in same.items()
    }
    return Baseline(str(folder), chosen, by_file, same)


def _same_data(folder: Path, results: Results, data: EvaluationSet) -> DataSummary:
    """Return the baseline's entry for this data, by content: a file may be renamed or reordered."""
    differences, now = {}, summarise_data(data)
    for earlier in sorted(results.data, key=lambda each: each.name != data.name):
        name, difference = earlier.name, None
        if earlier.sha256 != now.sha256:
            difference = _difference(read_examples(folder, earlier), data.examples)
        for key in (*asdict(data.rules), *MATCH_KEYS):
            if not difference and (then := getattr(earlier, key)) != getattr(now, key):
                difference = f"its `{key}` was {strict_json.dumps(then)}"
        if not difference:
            return earlier
        differences[name] = difference
    name, difference = next(iter(differences.items()))
    raise InputError(
        f"the baseline, {folder}, was made on other data than {data.source}. In its {name}, "
        f"{difference}. Use the same data, --limit, seed and settings, or make a new baseline."
    )


def _difference(then: list[Example], now: list[Example]) -> str | None:
    before, after = ({each.id: _content(each) for each in side} for side in (then, now))
    for ids, how in (
        ([id_ for id_ in after if id_ not in before], "are missing"),
        ([id_ for id_ in before if id_ not in after], "are not scored now"),
        ([id_ for id_ in after if before.get(id_) != after[id_]], "differ"),
    ):
        if ids:
            return f"{len(ids)} examples {how} ({some_of(ids)})"
    return None


def _content(example: Example) -> str:
    calls = list(map(vars, example.calls))
    answer = example.form and [vars(example.form), example.text]
    reference = [calls, example.answers, answer, example.has_reference]
    return strict_json.digest([example.turns, example.tools, reference])
