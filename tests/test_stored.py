"""What a release wrote must stay readable. Never edit the files under stored/."""

import csv
import json
import shutil
from pathlib import Path

import pytest

from feasible_mass.formats.adapter_settings import call_rules
from feasible_mass.report.progress import in_progress
from feasible_mass.shipping.export_folder import check_can_export, staging
from feasible_mass.training.recipe import read_recipe
from tests.builders import read_lines

V1 = Path(__file__).parent / "stored" / "v1"


def test_a_version_1_run_scores_to_the_figures_that_it_holds(tmp_path, run):
    examples = (V1 / "run" / "examples").iterdir()
    samples = V1 / "run" / "samples.jsonl"
    run("score", "--data", *examples, "--predictions", samples, "--out", tmp_path)
    stored, again = (json.loads((f / "results.json").read_bytes()) for f in (V1 / "run", tmp_path))
    for old, new in zip(stored["cells"], again["cells"], strict=True):
        for key, value in old.items():
            assert new[key] == pytest.approx(value)


def test_a_version_1_resolved_config_is_read():
    values = read_recipe(str(V1 / "resolved_config.yaml"), []).values
    assert (values["lora_r"], values["dataset_name"]) == (16, ["synthetic:train"])


def test_prepared_data_is_prepared_again_unchanged(tmp_path, run):
    run("prepare", V1 / "prepared.jsonl", "--out", tmp_path / "again.jsonl")
    assert (tmp_path / "again.jsonl").read_bytes() == (V1 / "prepared.jsonl").read_bytes()


def test_an_unfinished_run_opens_under_its_own_settings(tmp_path):
    folder = shutil.copytree(V1 / "unfinished", tmp_path / "run")
    (stored,) = (folder / "decoded").iterdir()
    lines = read_lines(stored)
    settings = json.loads((folder / "unfinished.json").read_bytes())
    with in_progress(folder, settings, overwrite=False, reuse=False) as progress:
        store, missing = progress.open("m", stored.stem, {line["key"] for line in lines} | {"new"})
        log_z = [list(decoded.constrained.log_z) for _, decoded in store.items()]
    assert missing == {"new"} and log_z == [line["constrained"]["log_z"] for line in lines]


def test_a_version_1_run_serves_as_a_baseline(tmp_path, run):
    flags = ["--data", *(V1 / "run" / "examples").iterdir(), "--out", tmp_path]
    run("score", *flags, "--predictions", V1 / "run" / "samples.jsonl", "--baseline", V1 / "run")
    assert json.loads((tmp_path / "results.json").read_bytes())["gate"]["passed"] is True


def test_a_version_1_export_keeps_its_rules_and_can_be_replaced(tmp_path):
    folder = shutil.copytree(V1 / "export", tmp_path / "export")
    rules = call_rules(json.loads((folder / "call_format.json").read_bytes()), None, None)
    assert (rules.tool_choice, rules.parallel_tool_calls) == ("required", True)
    (folder / "notes.txt").touch()
    check_can_export(folder, overwrite=True)
    with staging(folder, {}):
        pass
    assert {path.name for path in folder.iterdir()} == {"export.json", "notes.txt"}


def test_a_version_1_run_with_traces_shows_where_its_tax_is_paid(tmp_path, run):
    run("report", V1 / "traced-run", "--out", tmp_path)
    table = (tmp_path / "report_files" / "synthetic-test" / "tax-by-part.csv").read_text()
    paid = [sum(map(float, row[1:])) for row in csv.reader(table.splitlines()[1:])]
    cells = json.loads((V1 / "traced-run" / "results.json").read_bytes())["cells"]
    assert paid == pytest.approx([cell["tax"] for cell in cells[1::2]], abs=0.03)
