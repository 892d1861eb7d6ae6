import json

import pytest
import torch
from peft import AutoPeftModelForCausalLM

from feasible_mass.data.load import load_examples
from feasible_mass.engine.call_formats import load_call_format
from feasible_mass.engine.sources import find_model
from feasible_mass.training.rows import training_row
from tests.builders import record, write_lines
from tests.training.helpers import distinct_records, logged, training_flags, weights


@pytest.fixture
def flags(tiny_folder, tmp_path):
    return [*training_flags(tiny_folder, tmp_path, rows=6), "--max_steps", 4]


@pytest.fixture
def dev(tmp_path):
    return write_lines(tmp_path / "dev.jsonl", [*distinct_records(3, 50), record("r", text="No.")])


def test_the_logged_tax_and_loss_are_those_of_the_checkpoint(flags, dev, tmp_path, run):
    folder, out = tmp_path / "adapter", tmp_path / "out"
    flags += ["--tool_choice", "auto", "--learning_rate", 0.02]
    printed = run("train", *flags, "--dev_data", dev, "--eval_steps", 2, "--save_steps", 2)
    assert "eval_tax" in printed.out
    checkpoints = [folder / f"checkpoint-{step}" for step in (2, 4)]
    run("compare", *checkpoints, *flags, "--data", dev, "--max_new_tokens", 1, "--out", out)
    cells = json.loads((out / "results.json").read_text())["cells"]
    taxes = {2: cells[1]["reference_tax"], 4: cells[4]["reference_tax"]}
    assert logged(folder, "eval_tax") == pytest.approx(taxes, rel=1e-4)

    model = AutoPeftModelForCausalLM.from_pretrained(checkpoints[0])
    call_format = load_call_format(find_model(str(folder)))
    total = tokens = 0
    for example in load_examples(str(dev)):
        row = {
            k: torch.tensor(v)[None].long() for k, v in training_row(example, call_format).items()
        }
        count = (row["labels"] >= 0).sum().item()
        total, tokens = total + model(**row).loss.item() * count, tokens + count
    assert logged(folder, "eval_loss")[2] == pytest.approx(total / tokens, rel=1e-4)


def test_held_out_examples_are_not_trained_on(flags, tmp_path, run):
    assert (
        "4 of 4 examples can be trained on. Another 2" in run("check", *flags, "--dev_size", 2).out
    )
    assert "5 of 5" in run("check", *flags, "--eval_strategy", "epoch").out


def test_the_best_checkpoint_is_the_one_with_the_least_tax(flags, dev, tmp_path, run):
    flags += ["--dev_data", dev, "--eval_steps", 1, "--save_steps", 1, "--learning_rate", 0.02]
    run("train", *flags, "--load_best_model_at_end", "--metric_for_best_model", "tax")
    taxes = logged(folder := tmp_path / "adapter", "eval_tax")
    best = folder / f"checkpoint-{min(taxes, key=taxes.get)}"
    torch.testing.assert_close(weights(folder), weights(best))


def test_a_split_that_is_none_is_refused(flags, dev, tmp_path, refused):
    assert "`eval_data`" in refused("train", *flags, "--dev_data", "synthetic:test")
    assert "the training data" in refused("train", *flags, "--dev_data", tmp_path / "data.jsonl")
    assert "Hold out fewer" in refused("train", *flags, "--dev_size", 6)
    assert "Keep one" in refused("train", *flags, "--dev_size", 1, "--dev_data", dev)
    assert "loss or tax" in refused(
        "train", *flags, "--dev_size", 1, "--metric_for_best_model", "f1"
    )
    long = write_lines(tmp_path / "long.jsonl", [record("long", text="word " * 5000)])
    assert "long.jsonl:1" in refused("train", *flags, "--dev_data", long)
