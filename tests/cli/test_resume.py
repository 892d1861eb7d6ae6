"""`compare` never decodes twice what it can trust, and never trusts what differs."""

import json
import shutil
import signal
import subprocess
import sys
import time

import pytest
from filelock import FileLock
from safetensors.torch import load_file, save_file

from feasible_mass.cli import main
from feasible_mass.core.staging import LOCK
from feasible_mass.evaluate import runner
from tests.builders import SYNTHETIC, read_lines
from tests.tiny import save_tiny


@pytest.fixture
def compare(tiny_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = [*SYNTHETIC, "--model_name_or_path", str(tiny_folder), "--use_cpu", "true"]
    return ["compare", "base", *flags, "--limit", "6", "--max_new_tokens", "8"]


@pytest.fixture
def decoded(monkeypatch):
    """Counts the jobs decoded. Setting `stop_after` presses Ctrl-C."""
    real = runner.decode

    def counting(*arguments):
        for finished in real(*arguments):
            if counting.jobs == counting.stop_after:
                counting.stop_after = None
                raise KeyboardInterrupt
            counting.jobs += 1
            yield finished

    counting.jobs, counting.stop_after = 0, None
    monkeypatch.setattr(runner, "decode", counting)
    return counting


def interrupt(decoded, *argv):
    decoded.stop_after = 2
    assert main(list(argv)) == 130


def assert_same_samples(first, second):
    for a, b in zip(*(read_lines(run / "samples.jsonl") for run in (first, second)), strict=True):
        for key in ("log_z", "reference_log_z", "log_p"):
            assert a.pop(key) == pytest.approx(b.pop(key), abs=1e-4)
        assert a.pop("top_log_p") == pytest.approx(b.pop("top_log_p"), abs=2e-3)
        for key in ("top_tokens", "top_allowed"):  # runners-up that nearly tie may change places
            assert (a.pop(key) or [])[::5] == (b.pop(key) or [])[::5]
        assert a == b


def test_a_killed_run_resumes_to_the_same_samples(compare, tmp_path, run, decoded):
    compare += ["--limit", "40", "--decode_batch_size", "2"]
    entry = "import sys; from feasible_mass.cli import main; main(sys.argv[1:])"
    with subprocess.Popen([sys.executable, "-c", entry, *compare, "--out", "killed"]) as process:
        while not (stores := [p for p in tmp_path.glob("*/decoded/*.jsonl") if p.stat().st_size]):
            assert process.poll() is None
            time.sleep(0.02)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    done = stores[0].read_bytes().count(b"\n")
    with stores[0].open("a") as file:
        file.write('["key", {"cut short by the ki')

    run(*compare, "--out", "killed", "--decode_batch_size", 5)
    assert decoded.jobs == 40 - done < 40
    assert not (tmp_path / "killed" / "unfinished.json").exists()
    run(*compare, "--out", "whole", "--no_reuse")
    assert decoded.jobs == 80 - done
    assert_same_samples(tmp_path / "killed", tmp_path / "whole")


def test_without_out_the_same_command_finishes_the_same_folder(compare, tmp_path, run, decoded):
    interrupt(decoded, *compare)
    (folder,) = (tmp_path / "runs").iterdir()
    folder = folder.rename(folder.with_name("compare-earlier"))
    run(*compare)
    assert decoded.jobs == 6
    assert list(tmp_path.glob("runs/*/results.json")) == [folder / "results.json"]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (["--max_new_tokens", "9"], "max_new_tokens"),
        (["--limit", "7"], "data"),
        (["--seed", "1"], "data"),
        (["--tool_choice", "auto"], "tool_choice"),
        (["--parallel_tool_calls", "true"], "parallel_tool_calls"),
        (["--no_reuse"], "no_reuse"),
    ],
)
def test_other_settings_are_refused(compare, run, refused, decoded, change, named):
    interrupt(decoded, *compare, "--out", "out")
    assert f"other settings ({named};" in refused(*compare, "--out", "out", *change)
    run(*compare, "--out", "out")
    assert decoded.jobs == 6
    assert "--overwrite" in refused(*compare, "--out", "out")


def test_overwrite_replaces_an_unfinished_run(compare, tmp_path, run, decoded):
    interrupt(decoded, *compare, "--out", "out")
    run(*compare, "--out", "out", "--max_new_tokens", 3, "--overwrite")
    assert {len(s["token_ids"]) for s in read_lines(tmp_path / "out" / "samples.jsonl")} == {3}


def test_only_what_no_neighbour_has_is_decoded(compare, tiny_folder, tmp_path, run, decoded):
    run(*compare, "--out", "first")
    assert "reusing 6 of 6" in run(*compare, "--out", "again").err
    assert decoded.jobs == 6
    assert read_lines(tmp_path / "first/samples.jsonl") == read_lines(
        tmp_path / "again/samples.jsonl"
    )

    shutil.rmtree(tmp_path / "first")
    moved = shutil.copytree(tiny_folder, tmp_path / "moved")
    run(*compare, "--out", "more", "--limit", 8, "--model_name_or_path", moved)
    assert decoded.jobs == 8

    weights = load_file(moved / "model.safetensors")
    weights["lm_head.weight"] *= 2
    save_file(weights, moved / "model.safetensors")
    run(*compare[:2], moved, *compare[2:], "--out", "changed")
    assert decoded.jobs == 14
    base, changed = json.loads((tmp_path / "changed/results.json").read_text())["cells"][1::2]
    assert base["tax"] != changed["tax"]


def test_an_adapter_trained_again_is_decoded_again(compare, run, decoded):
    compare.insert(2, "lora")
    train = ["train", *compare[3:7], "--dataset_name", "synthetic:test", "--max_length", 4096]
    for steps, jobs in ((2, 18), (3, 30)):
        run(*train, "--max_steps", steps, "--overwrite")
        run(*compare, "--out", "out", "--overwrite")
        assert decoded.jobs == jobs


def test_two_processes_cannot_share_a_folder(compare, tmp_path, refused):
    (tmp_path / "out" / "decoded").mkdir(parents=True)
    with FileLock(tmp_path / "out" / LOCK):
        assert "another process" in refused(*compare, "--out", "out")


def test_a_model_that_cannot_load_leaves_things_as_they_were(compare, tmp_path, run, refused):
    broken = save_tiny("smollm2", tmp_path / "broken")
    (broken / "model.safetensors").write_bytes(b"")
    assert "cannot load" in refused(*compare, "--model_name_or_path", broken, "--out", "out")
    assert not (tmp_path / "out").exists()
    run(*compare, "--out", "out")
    before = sorted((tmp_path / "out").rglob("*"))
    refused(*compare, "--model_name_or_path", broken, "--out", "out", "--overwrite")
    assert sorted((tmp_path / "out").rglob("*")) == before


def test_outputs_of_another_cache_version_are_decoded_again(compare, run, decoded, monkeypatch):
    with monkeypatch.context() as earlier:
        for module in ("runner", "runs.cache"):
            earlier.setattr(f"feasible_mass.evaluate.{module}.CACHE_VERSION", 0)
        interrupt(decoded, *compare, "--out", "out")
        run(*compare, "--out", "finished", "--no_reuse")
    assert "decoded again" in run(*compare, "--out", "out").err
    assert decoded.jobs == 6 + 2 + 6
