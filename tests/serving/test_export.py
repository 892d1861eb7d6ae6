import json
import os
import shutil
import subprocess

import pytest
import torch
import xgrammar
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM, AutoTokenizer

from feasible_mass.core.records import Call
from feasible_mass.engine.weights import load_base
from feasible_mass.export import export
from feasible_mass.formats.syntaxes import HERMES
from tests.builders import OSLO, WEATHER, example, read_lines, record, tool, write_lines
from tests.training.helpers import training_flags


def served_with(folder, tmp_path):
    """The arguments that serve.sh gives to a mock of vLLM."""
    (mock := tmp_path / "vllm").write_text('#!/bin/sh\nprintf "%s\\n" "$PWD" "$@"\n')
    mock.chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    place, *given = subprocess.check_output(
        [folder / "serve.sh"], env=environment, text=True
    ).splitlines()
    assert place == str(folder) and given[given.index("--host") + 1] == "127.0.0.1"
    return given


@pytest.mark.parametrize("merge", [[], ["--merge"]])
def test_an_export_gives_the_adapters_prompts_and_taxes(merge, adapter, tmp_path, run):
    out, table = tmp_path / "my export", tmp_path / "table"
    run("export", adapter, "--out", out, *merge)
    assert not {"data.findings.jsonl", "resolved_config.yaml"} & {p.name for p in out.iterdir()}
    given = served_with(out, tmp_path)
    assert ("--enable-lora" in given, given[1] == ".") == (not merge, bool(merge))
    assert ("--dtype float32" in " ".join(given)) == bool(merge)

    data = write_lines(tmp_path / "d.jsonl", [record("a", OSLO)])
    run("compare", adapter, out, "--data", data, "--use_cpu", "true", "--out", table, "--no_reuse")
    _, ours, _, _, exported, _ = read_lines(table / "samples.jsonl")
    assert exported["reference_log_z"] == pytest.approx(ours["reference_log_z"], abs=1e-4)
    prompt = AutoTokenizer.from_pretrained(out).apply_chat_template(
        example().messages, tools=[WEATHER], add_generation_prompt=True, return_tensors="pt"
    )
    model = (AutoModelForCausalLM if merge else AutoPeftModelForCausalLM).from_pretrained(out)
    ids = model.generate(**prompt, max_new_tokens=len(ours["token_ids"]))
    assert ids[0].tolist() == ours["prompt_ids"] + ours["token_ids"]


def test_the_grammar_is_for_the_users_tools_and_rules(adapter, tmp_path, run):
    tools = write_lines(
        tmp_path / "tools.json", [tool("ring", {"at": {"type": "integer"}}, ["at"])]
    )
    ring, out = Call("ring", {"at": 7}), tmp_path / "out"
    for flags, valid, invalid in (
        ([], [OSLO], [OSLO, OSLO]),
        (["--tools", tools], [ring], [OSLO]),
        (["--tools", tools, "--parallel_tool_calls", "true"], [ring] * 2, [Call("ring", {})]),
    ):
        run("export", adapter, "--out", out, "--overwrite", *flags)
        sent = json.loads((out / "request.json").read_text())["structured_outputs"][
            "structural_tag"
        ]
        assert json.loads(sent) == json.loads((out / "grammar.json").read_text())
        compiled = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo([])).compile_structural_tag(sent)
        for calls in (valid, invalid):
            matcher = xgrammar.GrammarMatcher(compiled)
            accepted = matcher.accept_string(HERMES.write(calls)) and matcher.is_completed()
            assert accepted == (calls is valid)


def test_a_merge_that_changes_the_model_is_caught(adapter, tmp_path, refused, monkeypatch):
    monkeypatch.setattr(export, "_merged", lambda source, _: load_base(source, "float32"))
    assert "not the adapter's" in refused("export", adapter, "--merge", "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_only_an_export_is_replaced_and_only_on_request(adapter, tmp_path, run, refused):
    out = tmp_path / "out"
    run("export", adapter, "--out", out)
    assert "--overwrite" in refused("export", adapter, "--out", out, "--merge")
    (out / "notes.txt").write_text("mine")
    run("export", adapter, "--out", out, "--merge", "--overwrite")
    assert (out / "notes.txt").exists() and not (out / "adapter_config.json").exists()
    assert "not an export's" in refused("export", adapter, "--out", adapter, "--overwrite")


def test_the_command_fits_the_adapter_and_its_paths_stay_text(tiny_folder, tmp_path, run, refused):
    base = shutil.copytree(tiny_folder, tmp_path / "it's $(a) base")
    flags = [*training_flags(base, tmp_path, rows=1), "--max_steps", 1, "--overwrite"]
    command = ["export", tmp_path / "adapter", "--out", tmp_path / "out", "--overwrite"]
    run("train", *flags, "--lora_r", 20)
    (tmp_path / "data.jsonl").rename(tmp_path / "moved.jsonl")
    assert "No grammar is written" in run(*command).err
    given = served_with(tmp_path / "out", tmp_path)
    assert given[1] == str(base) and given[given.index("--max-lora-rank") + 1] == "32"
    run("train", *flags, "--use_dora", "--dataset_name", tmp_path / "moved.jsonl")
    assert "Pass --merge" in refused(*command)
    run(*command, "--merge")
    assert AutoModelForCausalLM.from_pretrained(tmp_path / "out").dtype == torch.float32
