"""Reads a finished run's folder, whichever release wrote it."""

import re
from dataclasses import fields
from math import isclose
from pathlib import Path

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError, located
from feasible_mass.core.files import read_object
from feasible_mass.core.records import Example, Judgement, Sample
from feasible_mass.data.findings import remarks_of_a_row
from feasible_mass.data.json_records import read_records
from feasible_mass.data.load import Loader
from feasible_mass.evaluate.runs.folder import EXAMPLES, RESULTS, SAMPLES
from feasible_mass.evaluate.runs.results import FORMAT_VERSION, JudgedFile, Results
from feasible_mass.evaluate.scoring.cells import summarise_cell
from feasible_mass.evaluate.scoring.judge import judge
from feasible_mass.evaluate.scoring.prediction_lines import NO_PREDICTION, read_output
from feasible_mass.evaluate.scoring.results import DataSummary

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
