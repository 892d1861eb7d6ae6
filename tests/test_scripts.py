"""The scripts still run. What they measure is not judged here."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[1] / "scripts"


def script(name, *argv, **environment):
    command = [sys.executable, SCRIPTS / name, *map(str, argv)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_gpu_check_passes_its_rehearsal():
    pytest.importorskip("triton")
    assert "ok: lora: greedy tokens" in script("gpu_check.py", TRITON_INTERPRET="1")


def test_the_benchmarks_baselines_give_our_tokens_and_loss(tiny_folder, tmp_path, run):
    config = tmp_path / "config.yaml"
    config.write_text(
        f"model_name_or_path: {tiny_folder}\noutput_dir: {tmp_path / 'adapter'}\nuse_cpu: true\n"
        "dataset_name: synthetic:test\nmax_length: 4096\nmax_steps: 2\nmax_new_tokens: 12\n"
    )
    run("train", "--config", config)
    parts = ["--parts", "generate", "grammars", "training", "--training_steps", 1]
    printed = script("benchmark.py", *parts, "--config", config, "--limit", 3, "--batch_sizes", 2)
    assert "outputs that differ: 0 at a tie, 0 otherwise" in printed
    assert len(set(re.findall(r"loss (\d+\.\d{3})", printed))) == 1
