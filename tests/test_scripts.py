"""The scripts still run. What they measure is not judged here."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.builders import LIMA, record, write_lines
from tests.training.helpers import training_flags

SCRIPTS = Path(__file__).parents[1] / "scripts"


def script(name, *argv, **environment):
    command = [sys.executable, SCRIPTS / name, *map(str, argv)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_gpu_check_passes_its_rehearsal():
    pytest.importorskip("triton")
    assert "ok: lora: greedy tokens" in script("gpu_check.py", TRITON_INTERPRET="1")


def test_the_benchmark_gives_both_trainers_the_same_work(tiny_folder, tmp_path):
    config, keys = tmp_path / "config.yaml", "tool_prompt: none, tool_tokens: no, lora_dropout: 0"
    config.write_text(f"{{model_name_or_path: {tiny_folder}, {keys}}}")
    flags = ["--config", config, "--steps", 2, "--batch_size", 4]
    flags += ["--training_data", "synthetic:assistant-dev"]
    printed = script("benchmark.py", "--parts", "training", *flags)
    losses = dict(re.findall(r"(\w+): .* examples/s, .* loss (.*)", printed))
    assert float(losses["ours"]) == pytest.approx(float(losses["stock"]), abs=1e-4)


def test_the_benchmark_times_the_server_and_counts_its_right_answers(adapter, tmp_path):
    # This adapter is unsure of every call, so the server replies in words, which suits two rows.
    rows = [record("a", LIMA), record("b", text="No."), record("c", text="No.")]
    data = write_lines(tmp_path / "data.jsonl", rows)
    flags = ["--served_model", adapter, "--served_data", data, "--warm_up_data", data]
    flags += ["--servers", "ours", "--clients", 1, 2, "--requests", 1, 2]
    printed = script("benchmark.py", "--parts", "serving", *flags)
    assert len(re.findall(r"ours: [\d.]+ calls/s", printed)) == 2
    assert printed.endswith("Right, of 3 requests:\n  ours: 2\n")


def set_up(tmp_path, **programs):
    """Source setup.sh with stand-ins for these programs. The stand-in for pip prints its flags."""
    (folder := tmp_path / "venv" / "bin").mkdir(parents=True)
    (folder / "activate").write_text(f'PATH="{folder}:$PATH"')
    programs = {"python": "true", "uname": "echo Linux"} | programs
    programs["pip"] = 'echo "$*"; [[ $* != *--no-index* ]]'
    for name, body in programs.items():
        (folder / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (folder / name).chmod(0o755)
    environment = os.environ | {"FEASIBLE_MASS_VENV": str(folder.parent)}
    command = ["bash", "-ec", f"source {SCRIPTS / 'setup.sh'}"]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("has_gpu", [True, False])
def test_set_up_takes_the_cpu_build_without_a_gpu(tmp_path, has_gpu):
    done = set_up(tmp_path, **{"nvidia-smi": str(has_gpu).lower()})
    assert done.returncode == 0 and ("/whl/cpu" in done.stdout) != has_gpu


def test_set_up_refuses_another_python(tmp_path):
    done = set_up(tmp_path, python='[ "$1" = --version ] && echo Python 3.9.2')
    assert (done.returncode, done.stdout) == (2, "") and "is Python 3.9.2" in done.stderr


def test_a_good_run_prints_no_warning_of_a_dependency(tiny_folder, tmp_path):
    flags = [*training_flags(tiny_folder, tmp_path, 2), "--max_steps", "1"]
    command = [sys.executable, "-m", "feasible_mass", "train", *flags]
    told = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert not re.search(
        "warn|deprecat|failed|gemm_4bit", told.replace(str(tmp_path), ""), re.IGNORECASE
    )
