"""An earlier run as a gate's baseline: the same examples, and how each one fared."""

from dataclasses import asdict, dataclass
from pathlib import Path

from feasible_mass import strict_json
from feasible_mass.data.json_records import read_records
from feasible_mass.data.load import Loader
from feasible_mass.errors import InputError, some_of
from feasible_mass.records import Example, Json
from feasible_mass.report.run_folder import EXAMPLES, SAMPLES
from feasible_mass.report.stored import read_results, run_folder_of
from feasible_mass.scoring.evaluation_set import EvaluationSet
from feasible_mass.scoring.gate import Cell, Earlier, Outcome

_SAMPLE_KEYS = {"id", "data", "model", "decoding", "valid", "correct"}


@dataclass(frozen=True)
class Baseline:
    folder: Path
    data: dict[str, Json]  # for each data file of this run, its entry in the earlier one
    outcomes: dict[Cell, dict[tuple[str, str], Outcome]]

    def against(self, cell: Cell) -> Earlier:
        """The cell of the same model, or else the last model's, with the same decoding."""
        alike = [each for each in self.outcomes if each.decoding == cell.decoding]
        if not alike and len(self.outcomes) > 1:
            raise InputError(f"{self.folder} has no {cell.decoding} cell. Name another baseline.")
        earlier = cell if cell in alike else (alike or list(self.outcomes))[-1]
        found = self.outcomes[earlier]
        return Earlier(
            str(self.folder),
            earlier,
            {
                name: {id_: each for (data, id_), each in found.items() if data == then["name"]}
                for name, then in self.data.items()
            },
            self.data,
        )


def read_baseline(path: Path, sets: list[EvaluationSet], out: Path | None) -> Baseline:
    folder = run_folder_of(path)
    if out and out.resolve() == folder.resolve():
        raise InputError("--out would replace the baseline. Write somewhere else.")
    results = read_results(folder)
    same = {data.name: _same_data(folder, results, data) for data in sets}
    outcomes: dict[Cell, dict[tuple[str, str], Outcome]] = {}
    for source, sample in read_records(folder / SAMPLES):
        if not sample.keys() >= _SAMPLE_KEYS:
            raise InputError(f"{source}: not a sample of a run. Restore the file.")
        cell = outcomes.setdefault(Cell(sample["model"], sample["decoding"]), {})
        outcome = Outcome(bool(sample["valid"] and sample["correct"]), bool(sample["valid"]))
        cell[sample["data"], sample["id"]] = outcome
    wanted = {(same[data.name]["name"], each.id) for data in sets for each in data.examples}
    cells = {Cell(cell["model"], cell["decoding"]) for cell in results["cells"]}
    if not all(outcomes.get(cell, {}).keys() >= wanted for cell in cells):
        raise InputError(f"{folder / SAMPLES} lacks some of the run's samples. Restore the file.")
    return Baseline(folder, same, outcomes)


def _same_data(folder: Path, results: Json, data: EvaluationSet) -> Json:
    """Found by content, since a file may have been renamed or put in another order."""
    differences, description = {}, data.description()
    for earlier in sorted(results["data"], key=lambda each: each["name"] != data.name):
        name, difference = earlier["name"], None
        if earlier["sha256"] != description["sha256"]:
            stored = Loader().examples(str(folder / EXAMPLES / f"{name}.jsonl"))
            difference = _difference(list(stored), data.examples)
        for key in (*asdict(data.rules), "free_text_arguments", "caseless_arguments"):
            if not difference and earlier[key] != description[key]:
                difference = f"its `{key}` was {strict_json.dumps(earlier[key])}"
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
    turns = [
        [each["role"], each["content"], [call["function"] for call in each.get("tool_calls", [])]]
        for each in example.messages
    ]
    calls = list(map(vars, example.calls))
    answer = example.form and [vars(example.form), example.text]
    reference = [calls, example.answers, answer, example.has_reference]
    return strict_json.digest([turns, example.tools, reference])
