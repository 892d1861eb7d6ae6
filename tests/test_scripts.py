"""The scripts still run. What they measure is not judged here."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import ablation
from bench import generate_baseline
from bench.measure import Timed, run_in_turns
from feasible_mass.core.errors import InputError
from tests.builders import SYNTHETIC

SCRIPTS = Path(__file__).parents[1] / "scripts"


def script(name, *argv, **environment):
    command = [sys.executable, SCRIPTS / name, *map(str, argv)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_gpu_check_passes_its_rehearsal():
    pytest.importorskip("triton")
    assert "ok: lora: greedy tokens" in script("gpu_check.py", TRITON_INTERPRET="1")


def test_the_ablations_rows_are_those_of_its_runs(tiny_folder, tmp_path, monkeypatch, capsys):
    flags = ["synthetic:test", "--model_name_or_path", tiny_folder, "--out", tmp_path, "--seeds", 1]
    flags += ["--max_prompt", 3000, "--dev_share", 0.1, "--max_steps", 1, "--warmup_steps", 0]
    flags += ["--use_cpu", "true", "--max_new_tokens", 4, "--gradient_accumulation_steps", 1]
    monkeypatch.setattr(sys, "argv", ["ablation.py", *map(str, flags)])
    ablation.main()
    rows = [line for line in capsys.readouterr().out.splitlines() if line.startswith("| ")]
    cells = json.loads((tmp_path / "compare-0" / "results.json").read_text())["cells"]
    for row, cell in zip(rows[2:7], cells[1::2], strict=True):
        assert row.split()[1] in cell["model"] and row.endswith(f" {cell['tax']:.2f} |")
    sys.argv += ["--learning_rate", "0.5"]
    with pytest.raises(InputError, match="other settings"):
        ablation.main()


def test_the_benchmarks_baseline_gives_our_tokens(tiny_folder, tmp_path, run, capsys):
    flags = [*SYNTHETIC, "--model_name_or_path", tiny_folder, "--use_cpu", "true"]
    flags += ["--max_new_tokens", 12]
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
