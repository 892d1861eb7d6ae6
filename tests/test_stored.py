"""What a release wrote must stay readable. Never edit the files under stored/."""

import csv
import json
import shutil
from pathlib import Path

import pytest

from feasible_mass.engine.adapter_folder import AdapterSettings
from feasible_mass.evaluate.runs.journal import Journal
from feasible_mass.export.folder import ExportManifest, check_can_export, staged_export
from feasible_mass.serving.policy import StoredCalibration
from tests.builders import SYNTHETIC, read_lines, recipe_of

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
    config = recipe_of(V1 / "resolved_config.yaml").config
    assert (config.lora_r, config.dataset_name) == (16, ["synthetic:train"])


def test_prepared_data_is_prepared_again_unchanged(tmp_path, run):
    run("prepare", V1 / "prepared.jsonl", "--out", tmp_path / "again.jsonl")
    assert (tmp_path / "again.jsonl").read_bytes() == (V1 / "prepared.jsonl").read_bytes()


def test_an_unfinished_run_ends_as_a_new_one_would(tiny_folder, tmp_path, run):
    """tests/golden/test_release.py holds the tokens to those that the release decodes."""
    old = shutil.copytree(V1 / "unfinished", tmp_path / "old")
    flags = [*SYNTHETIC, "--model_name_or_path", tiny_folder, "--use_cpu", "--no_reuse"]
    compare = ["compare", "base", *flags, "--limit", 1, "--max_new_tokens", 4, "--out"]
    assert "decoded again" in run(*compare, old).err
    run(*compare, new := tmp_path / "new")
    assert read_lines(old / "samples.jsonl") == read_lines(new / "samples.jsonl")
    files = ({path.relative_to(folder) for path in folder.rglob("*")} for folder in (old, new))
    assert next(files) == next(files)


def test_the_answers_that_an_interrupted_label_had_paid_for_are_read(tmp_path):
    (path := tmp_path / "unfinished.jsonl").write_text('\n["a", {"seconds": 1}]\n["b", {"sec')
    (journal := Journal(path)).add("c", {"seconds": 2})
    assert dict(journal.items()) == {"a": {"seconds": 1}, "c": {"seconds": 2}}


def test_a_version_1_run_serves_as_a_baseline(tmp_path, run):
    flags = ["--data", *(V1 / "run" / "examples").iterdir(), "--out", tmp_path]
    run("score", *flags, "--predictions", V1 / "run" / "samples.jsonl", "--baseline", V1 / "run")
    assert json.loads((tmp_path / "results.json").read_bytes())["gate"]["passed"] is True


def test_a_version_1_export_keeps_its_rules_and_can_be_replaced(tmp_path):
    folder = shutil.copytree(V1 / "export", tmp_path / "export")
    rules = AdapterSettings.of(folder).call_rules
    assert (rules.tool_choice, rules.parallel_tool_calls) == ("required", True)
    (folder / "notes.txt").touch()
    check_can_export(folder, overwrite=True)
    with staged_export(folder, overwrite=True) as staged:
        ExportManifest.read(folder / "export.json").write(staged / "export.json")
    assert {path.name for path in folder.iterdir()} == {"export.json", "notes.txt"}


def test_a_version_1_run_with_traces_shows_where_its_tax_is_paid(tmp_path, run):
    run("report", V1 / "traced-run", "--out", tmp_path)
    table = (tmp_path / "report_files" / "synthetic-test" / "tax-by-part.csv").read_text()
    paid = [sum(map(float, row[1:])) for row in csv.reader(table.splitlines()[1:])]
    cells = json.loads((V1 / "traced-run" / "results.json").read_bytes())["cells"]
    assert paid == pytest.approx([cell["tax"] for cell in cells[1::2]])


def test_a_version_1_calibration_keeps_its_weights_and_threshold():
    stored = json.loads((path := V1 / "served" / "calibration.json").read_bytes())
    calibration = StoredCalibration.read(path)
    assert calibration.model_dump().items() >= stored.items()
    assert calibration.least_confidence == stored["threshold"]


def test_a_version_1_log_gives_the_rows_that_it_gave(tmp_path, run):
    out = tmp_path / "rows.jsonl"
    run("prepare", V1 / "served" / "log.jsonl", "--keep_own_answers", "--out", out)
    assert read_lines(out) == read_lines(V1 / "served" / "prepared.jsonl")
