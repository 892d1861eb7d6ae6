"""The released code writes each kind of folder, and today's code carries on with it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from feasible_mass import ToolCaller
from tests.builders import WEATHER, example, read_lines
from tests.golden.test_golden import assert_close
from tests.training.helpers import training_flags, weights

RELEASE, ROOT = "a08062c", Path(__file__).parents[2]
ITS_ORDER = ("--key_order", "schema")  # the default for a base is now any order
RUN_THE_RELEASE = """
import json, sys
import feasible_mass
from feasible_mass.commands import main
from feasible_mass.report import run_folder
from feasible_mass.training.trainer import TargetTrainer

assert feasible_mass.__file__.startswith(sys.argv[1])
finished, unfinished = json.loads(sys.argv[2])
assert not any(map(main, finished))

def interrupt(*_):
    raise KeyboardInterrupt

def one_step(self, *arguments, step=TargetTrainer.training_step):
    return interrupt() if self.state.global_step else step(self, *arguments)

TargetTrainer.training_step = one_step
run_folder.report_run = interrupt
assert list(map(main, unfinished)) == [130] * len(unfinished)
"""


@pytest.fixture(scope="module")
def home(tiny_folder, tmp_path_factory):
    code, home = tmp_path_factory.mktemp("code"), tmp_path_factory.mktemp("release")
    archive = subprocess.run(
        ["git", "archive", RELEASE, "feasible_mass"], cwd=ROOT, capture_output=True
    )
    if archive.returncode:
        pytest.skip(f"this checkout's history lacks the release, {RELEASE}")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=code, check=True)
    (home / "c.yaml").write_bytes(
        subprocess.check_output(["git", "show", f"{RELEASE}:configs/toolcall.yaml"], cwd=ROOT)
    )
    given = flags(home, tiny_folder)
    finished = [
        ["train", *given],
        ["compare", "base", "lora", *given, "--out", home / "runs/run"],
        ["export", home / "adapter", "--out", home / "export"],
        ["study", "interaction", "base", "lora", *given, "--out", home / "studies/study"],
    ]
    unfinished = [
        ["train", *given, "--output_dir", home / "halfway"],
        ["compare", "base", "lora", *given, "--out", home / "apart/unfinished"],
    ]
    commands = json.dumps([finished, unfinished], default=str)
    subprocess.run([sys.executable, "-c", RUN_THE_RELEASE, code, commands], cwd=code, check=True)
    return home


def flags(home, model):
    more = ["--config", home / "c.yaml", "--eval_data", home / "data.jsonl", "--max_steps", "3"]
    return [*training_flags(model, home, rows=4), *more, "--max_new_tokens", "4"]


def assert_holds(new, old):
    """Keys may have been added since, and float32 sums run in another order."""
    for a, b in zip(new, old, strict=True):
        assert_close({key: a[key] for key in b}, b)


@pytest.mark.parametrize("out", ["runs/again", "apart/unfinished"])
def test_an_adapter_decodes_the_tokens_that_it_did(home, tiny_folder, run, out):
    given = [*flags(home, tiny_folder), *ITS_ORDER, "--out", home / out]
    run("compare", "base", "lora", *given)
    new, old = (read_lines(home / name / "samples.jsonl") for name in (out, "runs/run"))
    assert_holds([each for each in new if each["decoding"] != "served"], old)


def test_a_study_gives_what_it_gave(home, tiny_folder, run):
    out = home / "studies/again"
    run("study", "interaction", "base", "lora", *flags(home, tiny_folder), *ITS_ORDER, "--out", out)
    new, old = (json.loads((f / "study.json").read_bytes()) for f in (out, out.with_name("study")))
    assert new.keys() == old.keys() and new["data"] == old["data"]
    for name, rows in old["grammars"].items():
        assert_holds(*([row["constrained"] for row in r] for r in (new["grammars"][name], rows)))


def test_unfinished_training_resumes_to_the_same_weights(home, tiny_folder, run):
    said = run("train", *flags(home, tiny_folder), "--output_dir", home / "halfway").err
    assert "Resuming from" in said
    torch.testing.assert_close(
        weights(home / "halfway"), weights(home / "adapter"), atol=1e-4, rtol=0
    )


def test_a_run_an_adapter_and_an_export_open(home, tmp_path, run):
    run("report", home / "runs/run", "--out", tmp_path)
    card = run("push", home / "adapter", "--dry_run", "--results", home / "runs/run").out
    assert "| adapter | constrained |" in card
    adapter, export = (
        ToolCaller(home / name, use_cpu=True)(example().messages, [WEATHER], max_new_tokens=4)
        for name in ("adapter", "export")
    )
    assert adapter.token_ids == export.token_ids
    run("export", home / "adapter", "--out", home / "export", "--overwrite", "--merge")
    assert not (home / "export/adapter_config.json").exists()
