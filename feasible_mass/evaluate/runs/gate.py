"""Sets up a run's gate before any model loads: its thresholds, and the baseline's outcomes."""

from dataclasses import asdict, dataclass
from pathlib import Path

from feasible_mass.core import strict_json
from feasible_mass.core.config import MATCH_KEYS
from feasible_mass.core.errors import InputError, notice, some_of
from feasible_mass.core.records import SERVED, Example
from feasible_mass.data.evaluation_set import EvaluationSet
from feasible_mass.evaluate.runs.folder import read_examples, read_results, read_run, run_folder_of
from feasible_mass.evaluate.runs.results import Results
from feasible_mass.evaluate.scoring.gate import Baseline, Gate, Outcome, gated_cell
from feasible_mass.evaluate.scoring.results import DataSummary
from feasible_mass.evaluate.scoring.summary import CellName, summarise_data


@dataclass(frozen=True)
class GateOptions:
    limits: dict[str, float]  # by metric
    baseline: Path | None
    max_drop: float | None
    model: str | None
    decoding: str | None

    def gate(
        self, sets: list[EvaluationSet], has_tax: dict[CellName, bool], out: Path | None
    ) -> Gate | None:
        """Return None where nothing is to be checked. `has_tax` lists the run's cells."""
        if self.max_drop is not None and not self.baseline:
            raise InputError("--max_drop has nothing to compare with. Pass --baseline.")
        if not self.limits and not self.baseline:
            if self.model or self.decoding:
                raise InputError("the gate has nothing to check. Pass a threshold, or --baseline.")
            return None
        cell = gated_cell(list(has_tax), self.model, self.decoding)
        if self.baseline and not self.decoding and cell.decoding == SERVED:
            cell = self._cell_of_both(cell, list(has_tax), self.baseline)
        if "tax" in self.limits and not has_tax[cell]:
            raise InputError(
                f"{' '.join(cell)} has no `log_z`, and so no tax. Leave --max_tax out."
            )
        for data in sets:
            if "accuracy" in self.limits and not any(each.has_reference for each in data.examples):
                raise InputError(f"{data.source} has no references. Leave --min_accuracy out.")
        turns = (
            e
            for data in sets
            for e in data.examples
            if (e.has_reference or e.absent) and not e.form
        )
        due = {"a call" if each.kind == "call" else "a reply" for each in turns}
        for metric, kind in (("missed_calls", "a call"), ("false_calls", "a reply")):
            if metric in self.limits and kind not in due:
                raise InputError(f"no scored example expects {kind}. Leave --max_{metric} out.")
        baseline = read_baseline(self.baseline, sets, cell, out) if self.baseline else None
        return Gate(cell, self.limits, baseline, self.max_drop or 0.0)

    def _cell_of_both(self, served: CellName, cells: list[CellName], baseline: Path) -> CellName:
        """Return a cell that both runs have. Guarded and unguarded cells are not comparable."""
        others = [each for each in cells if each.model == served.model and each != served]
        earlier = read_results(run_folder_of(baseline)).cells
        if not others or any(each.decoding == SERVED for each in earlier):
            return served
        cell = gated_cell(others, served.model, None)
        notice(f"The baseline has no served cell, so the gate judges {' '.join(cell)}.")
        return cell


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
