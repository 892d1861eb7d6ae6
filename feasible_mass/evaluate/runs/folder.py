"""The run folder of `compare` and `score`: writing it, and reading that of any release."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, fields
from math import isclose
from pathlib import Path

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError, located
from feasible_mass.core.files import check_output_folder, read_object, write_records
from feasible_mass.core.records import Example, Judgement, Sample
from feasible_mass.core.staging import Staged, staged_folder
from feasible_mass.data.chat import stored_records
from feasible_mass.data.findings import remarks_of_a_row
from feasible_mass.data.json_records import read_records
from feasible_mass.data.load import Loader
from feasible_mass.evaluate.runs.results import FORMAT_VERSION, JudgedFile, Results
from feasible_mass.evaluate.scoring.cells import summarise_cell
from feasible_mass.evaluate.scoring.judge import judge
from feasible_mass.evaluate.scoring.prediction_lines import NO_PREDICTION, read_output
from feasible_mass.evaluate.scoring.results import DataSummary
from feasible_mass.evaluate.scoring.summary import ScoredSet

RUNS = Path("runs")
RESULTS, SAMPLES, TABLE, EXAMPLES = "results.json", "samples.jsonl", "table.md", "examples"
DECODED, UNFINISHED, PAGE, PAGE_FILES = "decoded", "unfinished.json", "report.html", "report_files"
_ONLY_IF_SET = (
    *("thought", "text_unknown", "values", "abstained"),
    *("withheld", "candidate", "reply", "respelled"),
)


def check_run_folder(folder: Path, overwrite: bool) -> None:
    names = RESULTS, SAMPLES, TABLE, EXAMPLES, UNFINISHED, PAGE, PAGE_FILES
    check_output_folder(folder, names, overwrite)


@contextmanager
def staged_run(folder: Path) -> Iterator[Staged]:
    """Yield a place for a run and its report, which then replace the earlier ones together."""
    with staged_folder(folder, RESULTS) as staged:
        with suppress(InputError, OSError):  # under --overwrite, the earlier run's own examples go
            earlier = {data.name for data in Results.read(folder / RESULTS).data}
            staged.stale += (p for p in (folder / EXAMPLES).glob("*.jsonl") if p.stem in earlier)
        staged.stale.append(folder / UNFINISHED)
        yield staged


def store_run(folder: Path, results: Results, scored_sets: list[ScoredSet]) -> list[JudgedFile]:
    for scored in scored_sets:
        examples = stored_records(scored.data.examples)
        write_records(folder / EXAMPLES / f"{scored.data.name}.jsonl", examples)
    lines = (_line(scored.data.name, sample) for scored in scored_sets for sample in scored.samples)
    write_records(folder / SAMPLES, lines)
    results.write(folder / RESULTS)
    pairs = zip(results.data, scored_sets, strict=True)
    return [JudgedFile(results, data, scored.samples) for data, scored in pairs]


def _line(data: str, sample: Sample) -> dict[str, object]:
    output = {k: v for k, v in vars(sample.output).items() if v or k not in _ONLY_IF_SET}
    for key in ("confidence", "scope"):
        if output[key] is None:
            del output[key]
    if sample.output.values:
        output["values"] = list(map(asdict, sample.output.values))
    return {"id": sample.example.id, "data": data} | vars(sample.judgement) | output


_JUDGED = {each.name for each in fields(Judgement)} - {"error_kind"}


def run_folder_of(path: Path) -> Path:
    """Return the run's folder, given it or one of its files."""
    path = path.expanduser()
    return path.parent if path.is_file() else path


def read_results(folder: Path) -> Results:
    if not (path := folder / RESULTS).is_file():
        raise InputError(f"{folder} holds no {RESULTS}. Name the folder of a finished run.")
    if read_object(path).get("format_version") != FORMAT_VERSION:
        raise InputError(
            f"{path} is not a run of format version {FORMAT_VERSION}. "
            "Name a folder that `compare` or `score` wrote, or upgrade feasible-mass."
        )
    return Results.read(path)


def read_run(folder: Path) -> list[JudgedFile]:
    """Return a run's data files. Scores are computed only where an older run lacks them."""
    results = read_results(folder)
    data = {each.name: each for each in results.data}
    if not data or not all(re.fullmatch(r"(?!\.\.?$)[\w.-]+", name) for name in data):
        raise InputError(f"{folder / RESULTS}: its `data` is malformed. Restore it.")
    examples = {name: {e.id: e for e in read_examples(folder, each)} for name, each in data.items()}
    samples = {}
    for source, line in read_records(folder / SAMPLES):
        with located(source), remarks_of_a_row():
            output = read_output(line, results.syntax_of())
            example = examples.get(name := str(line.get("data")), {}).get(str(line.get("id")))
            if not example or not line.keys() >= _JUDGED:
                raise InputError("this is not a sample of the run's examples. Restore the file.")
        if "error_kind" not in line:
            found = judge(example, output, results.syntax_of(output.model), data[name].tool_choice)
            is_absent = line["problem"] == NO_PREDICTION
            line["error_kind"] = "no_prediction" if is_absent else found.error_kind
        judgement = Judgement(*(line[each.name] for each in fields(Judgement)))
        key = name, output.model, output.decoding, example.id
        samples[key] = Sample(example, output, judgement)
    files = {name: JudgedFile(results, each, []) for name, each in data.items()}
    for at, cell in enumerate(results.cells):
        keys = [(cell.data, cell.model, cell.decoding, id_) for id_ in examples[cell.data]]
        if not all(key in samples for key in keys):
            raise InputError(f"{folder / SAMPLES} lacks some of the run's samples. Restore it.")
        own = [samples[key] for key in keys]
        files[cell.data].samples.extend(own)
        anew = summarise_cell(own, data[cell.data].tool_choice == "auto")
        for metric in ("validity", "accuracy", "tax"):
            if not isclose(getattr(anew, metric) or 0, getattr(cell, metric) or 0, abs_tol=1e-9):
                raise InputError(
                    f"{folder / SAMPLES} does not give the {metric} that {RESULTS} holds for "
                    f"{cell.model}, {cell.decoding}. Restore both as the run left them."
                )
        lacking = {key: value for key, value in anew if key not in cell.model_fields_set}
        results.cells[at] = cell.replace(**lacking)
    return list(files.values())


def read_examples(folder: Path, data: DataSummary) -> list[Example]:
    path = folder / EXAMPLES / f"{data.name}.jsonl"
    if strict_json.digest([record for _, record in read_records(path)]) != data.sha256:
        raise InputError(f"{path} has changed since the run was scored on it. Restore the file.")
    return list(Loader().examples(str(path)))
