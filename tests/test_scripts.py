"""The scripts still run. What they measure is not judged here."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from bench import generate_baseline
from bench.measure import Timed, run_in_turns

SCRIPTS = Path(__file__).parents[1] / "scripts"


def script(name, *argv, **environment):
    command = [sys.executable, SCRIPTS / name, *map(str, argv)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_gpu_check_passes_its_rehearsal():
    pytest.importorskip("triton")
    assert "ok: lora: greedy tokens" in script("gpu_check.py", TRITON_INTERPRET="1")


def test_the_benchmarks_baseline_gives_our_tokens(tiny_folder, tmp_path, run, capsys):
    flags = ["--model_name_or_path", tiny_folder, "--use_cpu", "true", "--max_new_tokens", 12]
    run("compare", "base", "--limit", 3, "--out", tmp_path, *flags)
    generate_baseline.main(str(tmp_path), "2")
    _, free, constrained = map(json.loads, capsys.readouterr().out.splitlines())
    assert not (free["gaps"] or constrained["gaps"] or free["other_lengths"])
    assert 0 < constrained["log_z_error"] < 1e-4


def test_processes_that_take_turns_keep_their_own_lines_and_failures(tmp_path):
    counting = "import time\nfor n in range(3): time.sleep(0.02); print('{}', n)"
    runs = [Timed("-c", counting.format(name), log=tmp_path / name, turn=0.01) for name in "ab"]
    run_in_turns(*runs)
    for name, done in zip("ab", runs, strict=True):
        assert [line for _, line in done.printed] == [f"{name} {n}" for n in range(3)]
    with pytest.raises(SystemExit, match="ZeroDivisionError"):
        run_in_turns(Timed("-c", "1 / 0", log=tmp_path / "c"))
