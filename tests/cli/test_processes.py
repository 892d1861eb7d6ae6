"""Two real processes on CPU, under `accelerate launch` with the shipped config."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.builders import SYNTHETIC, read_lines
from tests.cli.test_resume import assert_same_samples
from tests.training.helpers import logged, training_flags, weights

ROOT = Path(__file__).parents[2]


def launch(script, *argv):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "accelerate.commands.launch", "--main_process_port", port]
    command += ["--config_file", ROOT / "configs/accelerate/ddp.yaml", ROOT / script, *argv]
    environment = os.environ | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {})
    done = subprocess.run(
        list(map(str, command)), env=environment, capture_output=True, text=True, timeout=400
    )
    assert done.returncode == 0, done.stderr
    return done


def test_two_processes_train_the_adapter_of_one(tiny_folder, tmp_path, run):
    """Nine rows leave one for the epoch's last step, and three for development do not divide."""
    flags = [*training_flags(tiny_folder, tmp_path, rows=12), "--dev_size", 3, "--max_steps", 5]
    flags += ["--optim", "sgd", "--learning_rate", 0.3, "--logging_steps", 1, "--save_steps", 4]
    one, two, resumed = (tmp_path / name for name in ("adapter", "two", "resumed"))
    run("train", *flags, "--gradient_accumulation_steps", 8)
    halves = ["--gradient_accumulation_steps", 2, "--per_device_train_batch_size", 2]
    said = launch("train/lora.py", *flags, *halves, "--output_dir", two).stderr
    assert said.count("can be trained on") == 1 and (two / "checkpoint-4/rng_state_1.pth").exists()
    torch.testing.assert_close(weights(two), weights(one))
    for key in ("loss", "eval_loss", "eval_tax"):
        assert logged(two, key) == pytest.approx(logged(one, key), rel=1e-4)
    flags += ["--resume_from_checkpoint", two / "checkpoint-4", "--output_dir", resumed]
    run("train", *flags, "--gradient_accumulation_steps", 8)
    torch.testing.assert_close(weights(resumed), weights(one))


def test_two_processes_split_the_loss_as_one_does(tiny_folder, tmp_path, run):
    """At (1, 1) they are held against plain cross-entropy. One launch serves both modes."""
    flags = [*training_flags(tiny_folder, tmp_path, rows=5), "--max_new_tokens", 16]
    flags += ["--optim", "sgd", "--learning_rate", 0.3, "--logging_steps", 1, "--max_steps", 3]
    modes = {"split": ["--mass_weight", 1], "label_free": ["--label_free"]}
    commands = [
        [
            "train",
            *flags,
            *mode,
            "--gradient_accumulation_steps",
            2,
            "--output_dir",
            tmp_path / name,
        ]
        for name, mode in modes.items()
    ]
    (script := tmp_path / "both.py").write_text(
        "import json, sys\nfrom feasible_mass.cli import main\n"
        "sys.exit(any(map(main, json.loads(sys.argv[1]))))"
    )
    launch(script, json.dumps([list(map(str, command)) for command in commands]))
    for name, mode in (("split", []), ("label_free", ["--label_free"])):
        run("train", *flags, *mode, "--overwrite")
        torch.testing.assert_close(weights(tmp_path / name), weights(tmp_path / "adapter"))
        for key in ("loss", "mass_loss")[: 1 + len(mode)]:
            expected = logged(tmp_path / "adapter", key)
            assert logged(tmp_path / name, key) == pytest.approx(expected, rel=1e-4)


def test_two_processes_decode_each_sample_once(tiny_folder, adapter, tmp_path, run):
    flags = ["base", adapter, *SYNTHETIC, "--model_name_or_path", tiny_folder, "--use_cpu", "true"]
    flags += ["--limit", 7, "--max_new_tokens", 8, "--no_reuse"]
    run("compare", *flags, "--out", tmp_path / "one")
    printed = launch("eval/compare.py", *flags, "--out", tmp_path / "two").stdout
    assert printed.count("n = 7 of") == 1
    assert json.loads((tmp_path / "two" / "results.json").read_text())["processes"] == 2
    stored = sorted(len(read_lines(store)) for store in tmp_path.glob("two/decoded/*"))
    assert stored == [7, 14]  # the adapter is also decoded as it is served, under `auto`
    assert_same_samples(tmp_path / "one", tmp_path / "two")
