"""Uploads through the real client, to a stand-in on loopback."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import ModelCard

from tests.builders import OSLO, SYNTHETIC, record, write_lines
from tests.serving.hub_stand_in import TOKEN
from tests.training.helpers import training_flags

SHIPPED = {
    *("README.md", "adapter_config.json", "adapter_model.safetensors", "call_format.json"),
    *("chat_template.jinja", "tokenizer.json", "tokenizer_config.json", "calibration.json"),
}


@pytest.fixture
def train(tiny_folder, tmp_path):
    flags = training_flags(tiny_folder, tmp_path, rows=2)
    return ["train", *flags, "--max_steps", 2, "--save_steps", 1, "--push_to_hub", "true"]


def test_the_card_holds_the_table_and_its_example_runs_on_what_was_uploaded(
    hub, adapter, tiny_folder, tmp_path, run
):
    data = write_lines(tmp_path / "held|out.jsonl", [record("a", OSLO)])
    flags = [*SYNTHETIC, "--model_name_or_path", tiny_folder, "--use_cpu", "true"]
    flags += ["--max_new_tokens", 64]
    run(
        "compare",
        "base",
        adapter / "checkpoint-40",
        adapter / "checkpoint-80",
        adapter,
        *flags,
        "--data",
        data,
    )
    (results,) = tmp_path.glob("runs/*/results.json")
    run(
        "compare",
        adapter,
        *flags,
        "--data",
        adapter.parent / "secret-log.jsonl",
        "--out",
        "runs/seen",
    )
    seen = run("push", adapter, "--dry_run", "--results", "runs/seen", "--hub_revision", "v2").out
    assert "trained on this file" in seen and "model-index" not in seen
    assert seen.count("revision='v2'") == 2
    run("push", adapter, "--hub_model_id", "me/calls", "--data_credit", "<b>Our</b> own logs")
    assert hub.private == {"me/calls": True} and hub.files["me/calls"].keys() == SHIPPED

    card = ModelCard(hub.files["me/calls"]["README.md"].decode())
    *_, cell, served = json.loads(results.read_text())["cells"]
    indexed = {each.metric_name: each.metric_value for each in card.data.eval_results}
    assert indexed["accuracy, constrained"] == cell["accuracy"] == 1
    assert indexed["accuracy, served"] == served["accuracy"]
    assert indexed["tax, constrained"] == pytest.approx(cell["tax"], abs=1e-4)
    assert (
        card.text.count("| adapter | constrained | 100.0") == 1
        and "| base | free | 0.0" in card.text
    )
    assert "Seal-Tools" in card.text and r"\<b\>Our\</b\> own logs" in card.text
    assert str(tmp_path.parent) not in card.content and "checkpoint" not in card.content

    (example,) = re.findall(r"```python\n(.*?)```", card.text, re.DOTALL)
    example += f"""
from feasible_mass import ToolCaller
call = ToolCaller(name, min_confidence=0)  # a tiny model is never sure
print(call(*{[record("a")["messages"][:1], record("a")["tools"]]!r}).calls)"""
    done = subprocess.run([sys.executable, "-c", example], capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.endswith(f"{[OSLO]}\n"), done.stderr


def test_training_pushes_and_leaves_the_token_nowhere(hub, train, tmp_path, run):
    printed = run(*train)
    assert hub.private == {"me/adapter": True} and hub.files["me/adapter"].keys() == SHIPPED
    written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    for content in (*written, *hub.files["me/adapter"].values(), "".join(printed).encode()):
        assert TOKEN.encode() not in content


def test_a_missing_or_wrong_token_is_found_before_training(hub, train, refused, monkeypatch):
    monkeypatch.delattr("feasible_mass.training.run.load_base")
    for token, message in (
        ("", "there is none"),
        ("hf_wrong", "401"),
        ("hf_é", "non-ASCII character"),
    ):
        monkeypatch.setenv("HF_TOKEN", token)
        said = refused(*train)
        assert message in said and "HF_TOKEN" in said and "hf_" not in said
    said = refused(*train, "--hub_token", TOKEN)
    assert "HF_TOKEN" in said and TOKEN not in said


def test_a_failed_upload_loses_nothing_and_says_how_to_repeat_it(hub, train, run, refused):
    hub.commits_fail = True
    said = refused(*train, "--hub_model_id", "team/calls")
    assert "Storage limit reached" in said and not hub.files
    said = refused(*shlex.split(said.splitlines()[-1])[1:], "--data_credit", "Our team's logs")
    hub.commits_fail = False
    run(*shlex.split(said.splitlines()[-1])[1:])
    weights = Path("adapter/adapter_model.safetensors").read_bytes()
    assert hub.files["team/calls"]["adapter_model.safetensors"] == weights
    assert b"Our team's logs" in hub.files["team/calls"]["README.md"]


def test_a_repository_is_public_only_on_request(hub, adapter, run, refused):
    push = ["push", adapter, "--hub_model_id", "me/open"]
    run(*push, "--dry_run")
    assert not hub.private
    run(*push, "--hub_private_repo", "false")
    assert hub.private == {"me/open": False}
    assert "stays public" in run(*push).err
    assert "is public" in refused(*push, "--hub_private_repo", "true")


def test_what_was_said_of_one_repository_opens_no_other(hub, train, tmp_path, run, refused):
    run(*train, "--hub_model_id", "me/open", "--hub_private_repo", "false")
    (config := tmp_path / "c.yaml").write_text("output_dir: adapter\nhub_model_id: me/secret\n")
    run("push", "--config", config)
    run("push", "adapter", "--hub_model_id", "me/third")
    assert hub.private == {"me/open": False, "me/secret": True, "me/third": True}
    config.write_text(config.read_text() + "hub_private_repo: true\n")
    assert "is public" in refused("push", "--config", config, "--hub_model_id", "me/open")


def test_the_card_names_the_base_and_takes_no_other_weights_figures(
    adapter, tmp_path, run, refused
):
    other = Path(__file__).parents[1] / "stored" / "v1" / "run"
    assert "did not score" in refused("push", adapter, "--dry_run", "--results", other)
    copy = shutil.copytree(adapter, tmp_path / "copy")
    config = json.loads((copy / "adapter_config.json").read_text())
    (copy / "adapter_config.json").write_text(
        json.dumps(config | {"base_model_name_or_path": "a/b"})
    )
    card = ModelCard(run("push", copy, "--dry_run").out)
    assert card.data.base_model == "a/b" and "Not evaluated" in card.text
    assert "holds no adapter_config.json" in refused("push", tmp_path)


def test_a_read_only_token_stops_training_before_it_starts(hub, train, tmp_path, refused):
    hub.private["me/adapter"], hub.read_only = True, True
    assert "a token that may write" in refused(*train, "--hub_model_id", "me/adapter")
    assert not (tmp_path / "adapter").exists()


def test_a_cards_error_keeps_its_reason(hub, adapter, refused):
    hub.card_error = "base_model is not a model id"
    assert hub.card_error in refused("push", adapter)
