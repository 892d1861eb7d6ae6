"""A fault at each write, two writers at once, and stored files that were damaged."""

import errno
import json
import os
import resource
import shutil
import sys
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest

from feasible_mass.cli import main
from feasible_mass.core.staging import locked
from tests.builders import LIMA, OSLO, WEATHER, read_lines, record, write_lines
from tests.training.helpers import distinct_records, training_flags

FAULT = {"folder": None, "left": 0}


def fail_one_write(event, arguments):
    writes = event == "os.rename" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
    if writes and FAULT["folder"] and str(arguments[0]).startswith(FAULT["folder"]):
        FAULT["left"] -= 1
        if FAULT["left"] == 0:  # a rename that the disk refuses would become a copy
            raise OSError(errno.ENOSPC, "No space left") if event == "open" else KeyboardInterrupt


sys.addaudithook(fail_one_write)


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def assert_each_fault_leaves_it_as_it_was(folder, *argv, stride=1):
    before = contents(folder)
    for number in count(1, stride):
        FAULT.update(folder=str(folder), left=number)
        try:
            code = main(list(map(str, argv)))
        finally:
            FAULT["folder"] = None
        if FAULT["left"] > 0:
            break
        if code == 0:  # a library went on without that file
            shutil.rmtree(folder)
            for path, content in before.items():
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / path).write_bytes(content)
        assert code in (0, 2, 130) and contents(folder) == before, number
    assert code == 0 and number > 2 and contents(folder) != before


@contextmanager
def disk_with_room_for(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.fixture
def scoring(tmp_path):
    def flags(name, call):
        data = write_lines(tmp_path / f"{name}.jsonl", [record("a", call)])
        line = {"id": "a", "calls": [vars(OSLO)], "log_z": [-1, -2]}
        given = write_lines(tmp_path / "p.jsonl", [line])
        return ["score", "--data", data, "--predictions", given, "--out", tmp_path / "out"]

    return flags


def test_score_and_report(scoring, tmp_path, run):
    run(*scoring("first", OSLO))
    out = tmp_path / "out"
    assert_each_fault_leaves_it_as_it_was(out, *scoring("second", LIMA), "--overwrite")
    (out / "report.html").unlink()
    assert_each_fault_leaves_it_as_it_was(out, "report", out, stride=7)


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_prepare_and_draft(tmp_path, run, suffix):
    rows = write_lines(tmp_path / "in.jsonl", [each | {"x": 1} for each in distinct_records(20)])
    out, tools = tmp_path / "out", write_lines(tmp_path / "tools.json", [WEATHER])
    flags = ["--out", out / f"a.{suffix}", "--overwrite"]
    run("draft", "--tools", tools, *flags)
    assert_each_fault_leaves_it_as_it_was(
        out, "prepare", rows, *flags, "--test_out", out / "b.jsonl"
    )
    assert_each_fault_leaves_it_as_it_was(out, "draft", "--tools", tools, *flags)


def test_export(adapter, tmp_path, run, refused):
    run("export", adapter, "--out", out := tmp_path / "out")
    again, before = ["export", adapter, "--out", out, "--overwrite", "--merge"], contents(out)
    with disk_with_room_for(100_000):
        assert f"{out} could not be written" in refused(*again)
    assert contents(out) == before
    assert_each_fault_leaves_it_as_it_was(out, *again, stride=5)
    assert (out / "model.safetensors").stat().st_mode == (out / "export.json").stat().st_mode


def test_a_full_disk_at_the_first_checkpoint_costs_nothing(tiny_folder, tmp_path, run, refused):
    train = [
        "train",
        *training_flags(tiny_folder, tmp_path, 4),
        "--max_steps",
        2,
        "--save_steps",
        1,
    ]
    folder = tmp_path / "adapter"
    with disk_with_room_for(20_000):
        assert "checkpoint-1 could not be written" in refused(*train)
    run(*train)
    before = contents(folder)
    assert {path.stat().st_mode for path in folder.rglob("*.safetensors")} == {
        (tmp_path / "data.jsonl").stat().st_mode
    }
    with disk_with_room_for(20_000):
        refused(*train, "--overwrite", "--learning_rate", 0.1)
    assert contents(folder) == before


def test_a_fault_at_any_write_of_train_leaves_one_whole_adapter(tiny_folder, tmp_path, run):
    train = ["train", *training_flags(tiny_folder, tmp_path, 4), "--max_steps", 1, "--overwrite"]
    train += ["--warmup_steps", 0]
    run(*train)
    folder, names = tmp_path / "adapter", ["adapter_model.safetensors", "resolved_config.yaml"]
    old = [(folder / name).read_bytes() for name in names]
    for number in count(1, 6):
        FAULT.update(folder=str(folder), left=number)
        code = main([*map(str, train), "--learning_rate", f"0.{number}"])
        FAULT["folder"], now = None, [(folder / name).read_bytes() for name in names]
        assert [a == b for a, b in zip(old, now, strict=True)] == [code != 0] * 2
        old = now
        if FAULT["left"] > 0:
            break
    assert code == 0 and number > 20


def test_a_second_writer_is_refused(scoring, tmp_path, refused):
    flags = scoring("data", OSLO)
    with locked(tmp_path / "out", "--out"):
        assert "another process" in refused(*flags, "--overwrite")
    with locked(tmp_path, "--out", "o.jsonl"):
        assert "another process" in refused("prepare", flags[2], "--out", tmp_path / "o.jsonl")


@pytest.mark.parametrize(
    "name", ["optimizer.pt", "adapter_model.safetensors", "trainer_state.json"]
)
def test_a_cut_file_of_a_checkpoint_is_named(adapter, tiny_folder, tmp_path, refused, name):
    path = shutil.copytree(adapter / "checkpoint-40", tmp_path / "checkpoint-40") / name
    path.write_bytes(path.read_bytes()[:-100])
    flags = [*training_flags(tiny_folder, tmp_path, 4), "--resume_from_checkpoint", path.parent]
    assert f"{path} is cut or damaged" in refused("train", *flags)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("examples/data.jsonl", "Oslo", "Rome"),
        ("samples.jsonl", '"data": "data"', '"data": null'),
        ("samples.jsonl", "[-1.0, -2.0]", "[-1.0]"),
        ("samples.jsonl", '"correct": true', '"correct": false'),
        ("results.json", '"data": "data"', '"data": null'),
    ],
)
def test_an_edited_run_is_named_by_report_and_as_a_baseline(
    scoring, tmp_path, run, refused, name, old, new
):
    run(*(flags := scoring("data", OSLO)))
    path = tmp_path / "out" / name
    path.write_text(path.read_text().replace(old, new))
    assert name in refused("report", tmp_path / "out")
    assert name in refused(*flags[:-1], tmp_path / "new", "--baseline", tmp_path / "out")


@pytest.mark.parametrize(
    "shorten", [lambda t: t["constrained"]["log_z"], lambda t: t["reference_log_z"]]
)
def test_a_shortened_trace_is_named_and_decoded_again(on_adapter, tmp_path, run, shorten):
    data = write_lines(tmp_path / "d.jsonl", [record("a", OSLO)])
    compare = ["compare", "base", *on_adapter, "--data", data, "--max_new_tokens", 4, "--out"]
    run(*compare, tmp_path / "a")
    (store,) = Path(tmp_path, "a", "decoded").iterdir()
    shorten((trace := json.loads(store.read_bytes()))[1]).pop()
    write_lines(store, [trace])
    assert f"{store.name}: line 1 is cut or damaged" in run(*compare, tmp_path / "b").err
    assert read_lines(tmp_path / "b" / "samples.jsonl") == read_lines(
        tmp_path / "a" / "samples.jsonl"
    )
