"""Reading a finished run's folder, whichever release wrote it."""

import re
from dataclasses import fields
from pathlib import Path

from feasible_mass.config import MARK_KEYS
from feasible_mass.data.files import read_object
from feasible_mass.data.json_records import read_records
from feasible_mass.data.load import Loader
from feasible_mass.errors import InputError, located
from feasible_mass.records import Example, Json, Judgement, Sample
from feasible_mass.report.judged_run import JudgedFile, syntax_of
from feasible_mass.report.run_folder import EXAMPLES, RESULTS, SAMPLES
from feasible_mass.scoring.cells import summarise_cell
from feasible_mass.scoring.judge import judge
from feasible_mass.scoring.prediction_lines import NO_PREDICTION, read_output
from feasible_mass.scoring.results import FORMAT_VERSION

_ADDED_TO_DATA: Json = {"synthetic": False} | {
    key: [] for key in ("skipped", "unenforced", *MARK_KEYS)
}


def run_folder_of(path: Path) -> Path:
    """The folder, or one of its files."""
    path = path.expanduser()
    return path.parent if path.is_file() else path


def read_results(folder: Path) -> Json:
    """With the keys that later releases added."""
    if not (folder / RESULTS).is_file():
        raise InputError(f"{folder} holds no {RESULTS}. Name the folder of a finished run.")
    results = read_object(folder / RESULTS)
    if results.get("format_version") != FORMAT_VERSION or not {"data", "cells"} <= results.keys():
        raise InputError(
            f"{folder / RESULTS} is not a run of format version {FORMAT_VERSION}. "
            "Name a folder that `compare` or `score` wrote, or upgrade feasible-mass."
        )
    data = [_ADDED_TO_DATA | each for each in results["data"]]
    return {"strategies": [], "call_gains": [], "call_interaction": []} | results | {"data": data}


def read_run(folder: Path) -> list[JudgedFile]:
    """The stored figures and judgements stand. Only what an early release lacks is made anew."""
    results = read_results(folder)
    files = _files(folder, results)
    for file in files:
        for cell in file.entries("cells"):
            samples = file.cells[cell["model"], cell["decoding"]]
            cell |= summarise_cell(samples, file.data["tool_choice"] == "auto") | cell
    return files


def _files(folder: Path, results: Json) -> list[JudgedFile]:
    data = {each["name"]: each for each in results["data"]}
    if not data or not all(re.fullmatch(r"(?!\.\.?$)[\w.-]+", name) for name in data):
        raise InputError(f"{folder / RESULTS}: its `data` is not as a run writes it. Restore it.")
    examples = {name: _examples(folder / EXAMPLES / f"{name}.jsonl") for name in data}
    samples = {}
    for source, record in read_records(folder / SAMPLES):
        with located(source):
            output = read_output(record, syntax_of(results))
        name = record["data"]
        example = examples[name][record["id"]]
        if "error_kind" not in record:
            kind = judge(
                example, output, syntax_of(results, output.model), data[name]["tool_choice"]
            ).error_kind
            record["error_kind"] = "no_prediction" if record["problem"] == NO_PREDICTION else kind
        judgement = Judgement(*(record[each.name] for each in fields(Judgement)))
        samples[name, output.model, output.decoding, example.id] = Sample(
            example, output, judgement
        )
    cells = [(cell["data"], cell["model"], cell["decoding"]) for cell in results["cells"]]
    return [
        JudgedFile(
            results,
            data[name],
            [samples[*cell, id_] for cell in cells if cell[0] == name for id_ in examples[name]],
        )
        for name in data
    ]


def _examples(path: Path) -> dict[str, Example]:
    return {example.id: example for example in Loader().examples(str(path))}
