"""A training run loses nothing when it is stopped, and replaces nothing unasked."""

import json
import signal
import subprocess
import sys
import time

import pytest
import torch
from filelock import FileLock

from feasible_mass.cli import main
from feasible_mass.core.errors import InputError
from feasible_mass.core.staging import LOCK
from feasible_mass.training import run as run_module
from feasible_mass.training.trainer import TargetTrainer
from tests.builders import recipe_of, write_lines
from tests.training.helpers import distinct_records, logged, training_flags, weights


@pytest.fixture
def train(tiny_folder, tmp_path):
    """An epoch is three steps, of which the last is short."""
    flags = training_flags(tiny_folder, tmp_path, rows=5)
    return ["train", *flags, "--gradient_accumulation_steps", "2", "--max_steps", "8"]


@pytest.fixture
def interrupt(monkeypatch):
    """Presses Ctrl-C once `steps` steps are done."""

    def interrupt(steps, *argv):
        def step(self, *args, training_step=TargetTrainer.training_step):
            if self.state.global_step == steps:
                raise KeyboardInterrupt
            return training_step(self, *args)

        with monkeypatch.context() as patch:
            patch.setattr(TargetTrainer, "training_step", step)
            assert main(list(map(str, argv))) == 130

    return interrupt


def assert_identical(first, second):
    torch.testing.assert_close(weights(first), weights(second), rtol=0, atol=0)


def test_a_killed_run_resumes_to_the_same_weights(train, tmp_path, run):
    train += ["--max_steps", "20", "--lora_dropout", "0.1"]
    killed = tmp_path / "adapter"
    with subprocess.Popen([sys.executable, "-m", "feasible_mass", *train]) as process:
        while not [p for p in killed.glob("checkpoint-*") if int(p.name.split("-")[1]) > 4]:
            assert process.poll() is None
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    (killed / "checkpoint-19").mkdir()  # as a kill in the middle of a save leaves it
    (killed / "checkpoint-19" / "trainer_state.json").write_text('{"global_st')

    assert "Resuming from" in run(*train).err
    run(*train, "--output_dir", tmp_path / "whole")
    assert_identical(killed, tmp_path / "whole")
    assert {p.name for p in killed.iterdir()} == {p.name for p in (tmp_path / "whole").iterdir()}
    assert not [*killed.glob("checkpoint-*"), *killed.glob("unfinished.json")]


@pytest.mark.parametrize(("steps", "strategy"), [(3, "random"), (4, "group_by_length")])
def test_it_resumes_at_and_after_an_epochs_end(train, tmp_path, run, interrupt, steps, strategy):
    train += ["--lora_dropout", "0.1", "--train_sampling_strategy", strategy, "--dev_size", "1"]
    write_lines(tmp_path / "data.jsonl", distinct_records(6))
    interrupt(steps, *train)
    assert f"Resuming from {tmp_path}/adapter/checkpoint-{steps}" in run(*train).err
    run(*train, "--output_dir", tmp_path / "whole")
    assert_identical(tmp_path / "adapter", tmp_path / "whole")
    taxes = logged(tmp_path / "whole", "eval_tax")
    assert taxes and logged(tmp_path / "adapter", "eval_tax") == taxes


def test_an_unfinished_run_refuses_other_settings_but_not_a_smaller_batch(
    train, tmp_path, run, refused, interrupt
):
    interrupt(2, *train, "--per_device_train_batch_size", 2, "--gradient_accumulation_steps", 1)
    assert "(learning_rate;" in refused(*train, "--learning_rate", 0.5)
    other = write_lines(tmp_path / "other.jsonl", distinct_records(5, start=1))
    assert "(training rows;" in refused(*train, "--dataset_name", other)
    with FileLock(tmp_path / "adapter" / LOCK):
        assert "another process" in refused(*train)
    assert "Resuming" in run(*train, "--logging_steps", 1).err
    run(*train, "--output_dir", tmp_path / "whole")
    torch.testing.assert_close(weights(tmp_path / "adapter"), weights(tmp_path / "whole"))


def test_a_run_that_was_stored_with_the_key_short_prompt_resumes(train, tmp_path, run, interrupt):
    interrupt(2, *train, "--tool_prompt", "short")
    stored = list((tmp_path / "adapter").rglob("unfinished.json"))
    assert len(stored) == 2  # the run's and its checkpoint's
    for path in stored:
        settings = json.loads(path.read_bytes())
        del settings["tool_prompt"]
        path.write_text(json.dumps(settings | {"short_prompt": True}))
    said = run(*train, "--tool_prompt", "short").err
    assert f"Resuming from {tmp_path}/adapter/checkpoint-2" in said


def test_before_training_is_called_after_the_checks_and_before_the_weights_load(
    train, tmp_path, interrupt, monkeypatch
):
    def stop():
        raise InputError("called")

    def attempt(*more):
        run_module.train(recipe_of(*train[2:], *more), False, before_training=stop)

    interrupt(2, *train)
    monkeypatch.delattr(run_module, "load_base")
    with pytest.raises(InputError, match="other settings"):
        attempt("--learning_rate", "0.5")
    with pytest.raises(InputError, match="called"):
        attempt()
    assert (tmp_path / "adapter" / "checkpoint-2").is_dir()


def test_a_finished_adapter_stays_until_its_replacement_is_whole(
    train, tmp_path, run, refused, interrupt
):
    folder = tmp_path / "adapter"
    run(*train, "--save_steps", 4)
    (folder / "README.md").write_text("mine")
    before = (folder / "adapter_model.safetensors").read_bytes()
    assert "--overwrite" in refused(*train)
    interrupt(2, *train, "--learning_rate", 0.01, "--overwrite")
    assert "--overwrite" in refused(*train)
    assert (folder / "adapter_model.safetensors").read_bytes() == before
    assert [p.name for p in folder.glob("checkpoint-*")] == ["checkpoint-2"]
    assert "Resuming" in run(*train, "--learning_rate", 0.01, "--overwrite").err
    assert (folder / "adapter_model.safetensors").read_bytes() != before
    assert (folder / "README.md").read_text() == "mine"


def test_checkpoints_that_were_asked_for_stay_and_one_can_be_named(train, tmp_path, run, refused):
    folder = tmp_path / "adapter"
    run(*train, "--save_steps", 2, "--save_total_limit", 3)
    assert {p.name for p in folder.glob("checkpoint-*")} == {f"checkpoint-{n}" for n in (4, 6, 8)}
    named = ["--resume_from_checkpoint", folder / "checkpoint-4"]
    run(*train, *named, "--output_dir", tmp_path / "again")
    assert_identical(folder, tmp_path / "again")
    (folder / "adapter_config.json").unlink()
    assert "--resume_from_checkpoint" in refused(*train)
    assert "is not a checkpoint" in refused(*train, "--resume_from_checkpoint", tmp_path)


def test_a_mistake_costs_no_checkpoint(train, tmp_path, run, refused, interrupt):
    folder, keep = tmp_path / "adapter", ["--save_steps", 1]
    interrupt(3, *train, *keep)
    before = sorted(folder.rglob("*"))
    assert "whether checkpoints are kept" in refused(*train)
    assert "does not suit" in refused(*train, "--overwrite", "--lora_target_modules", "nope")
    for key in ("lora_r", "lora_alpha", "learning_rate"):
        named = ["--resume_from_checkpoint", folder / "checkpoint-2"]
        assert f"fixes {key}." in refused(*train, *keep, *named, f"--{key}", 8)
    assert sorted(folder.rglob("*")) == before

    assert "Resuming" in run(*train, "--save_steps", 4).err
    assert {p.name[-1] for p in folder.glob("checkpoint-*")} == set("12348")


def test_a_save_strategy_keeps_the_last_checkpoint(train, tmp_path, run):
    run(*train, "--save_strategy", "steps")
    assert [p.name for p in (tmp_path / "adapter").glob("checkpoint-*")] == ["checkpoint-8"]
