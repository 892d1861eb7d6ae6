"""The scripts still run. What they measure is not judged here."""

import json
import os
import re
import subprocess
import sys
from itertools import product
from pathlib import Path

import call_threshold
import numpy as np
import over_files
import pytest

import ablation
from bench import generate_baseline
from bench.measure import Timed, run_in_turns
from feasible_mass.core.errors import InputError
from feasible_mass.formats.syntaxes import HERMES
from tests.builders import LIMA, OSLO, SYNTHETIC, record, write_lines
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


def test_the_ablations_rows_are_those_of_its_runs(tiny_folder, tmp_path, monkeypatch, capsys):
    flags = ["synthetic:test", "--model_name_or_path", tiny_folder, "--out", tmp_path, "--seeds", 1]
    flags += ["--max_prompt", 3000, "--dev_share", 0.1, "--max_steps", 1, "--warmup_steps", 0]
    flags += ["--use_cpu", "true", "--max_new_tokens", 4, "--gradient_accumulation_steps", 1]
    monkeypatch.setattr(sys, "argv", ["ablation.py", *map(str, flags)])
    ablation.main()
    rows = [line for line in capsys.readouterr().out.splitlines() if line.startswith("| ")]
    cells = json.loads((tmp_path / "compare-0" / "results.json").read_text())["cells"]
    for row, cell in zip(
        rows[2:7], [c for c in cells if c["decoding"] == "constrained"], strict=True
    ):
        assert row.split()[1] in cell["model"] and row.endswith(f" {cell['tax']:.2f} |")
    sys.argv += ["--learning_rate", "0.5"]
    with pytest.raises(InputError, match="other settings"):
        ablation.main()


def test_the_benchmarks_baseline_gives_our_tokens(tiny_folder, tmp_path, run, capsys):
    flags = [*SYNTHETIC, "--model_name_or_path", tiny_folder, "--use_cpu", "true"]
    flags += ["--max_new_tokens", 12, "--key_order", "schema"]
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


def set_up(tmp_path, **programs):
    """Sources setup.sh with stand-ins for these programs, and gives what pip was asked."""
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


def test_the_mean_over_files_weighs_each_alike_and_narrows_the_interval(tmp_path, run):
    files, predictions = [], []
    for name, size, tuned_right in (("small", 20, 20), ("large", 80, 40)):
        ids = [f"{name}{n}" for n in range(size)]
        files.append(write_lines(tmp_path / f"{name}.jsonl", [record(each, OSLO) for each in ids]))
        for model, decoding, (n, each) in product(
            ("base", "lora"), ("free", "constrained"), enumerate(ids)
        ):
            is_right = n < (tuned_right if model == "lora" else size // 4)
            calls = [vars(OSLO if is_right else LIMA)]
            predictions.append({"id": each, "model": model, "decoding": decoding, "calls": calls})
    lines = write_lines(tmp_path / "predictions.jsonl", predictions)
    run("score", "--data", *files, "--predictions", lines, "--out", tmp_path / "out")
    *rows, mean = over_files.table_of(tmp_path / "out").rows
    assert [each.value for each in mean[1:]] == pytest.approx([0.25, 0.25, 0.75, 0.75, 0.5, 0])
    widths = [np.diff(row[5].interval)[0] for row in (*rows, mean)]
    assert widths[2] == pytest.approx(np.hypot(*widths[:2]) / 2, rel=0.02)


def test_the_call_threshold_is_chosen_on_one_run_and_applied_to_the_other(tmp_path, run):
    def scored(name, *turns):
        """Each turn makes the right call, if any is, with the given probability."""
        text = HERMES.write([OSLO])
        data = [record(f"e{n}", *[OSLO] * is_due) for n, (is_due, _) in enumerate(turns)]
        lines = [
            {"id": f"e{n}", "decoding": "constrained", "output": text}
            | {"token_ids": [1], "tokens": [text], "log_p": [np.log(p)]}
            for n, (_, p) in enumerate(turns)
        ]
        files = [write_lines(tmp_path / f"{name}{n}.jsonl", x) for n, x in enumerate((data, lines))]
        run("score", "--data", files[0], "--predictions", files[1], "--out", tmp_path / name)
        return tmp_path / name

    development = scored("dev", (True, 0.85), (True, 0.99), (False, 0.75), (False, 0.97))
    test = scored("test", (True, 0.7), (True, 0.9), (False, 0.55), (False, 0.6), (False, 0.95))
    plain, gated = call_threshold.table_of(development, test, 0.8).rows
    assert (plain[1], gated[1]) == ("0", "0.8")
    assert [each.value for each in plain[2:]] == pytest.approx([0.8, 0.4, 0.4, 0])
    assert [each.value for each in gated[2:]] == pytest.approx([0.9, 0.6, 0.6, 0.2])
