"""A specialist with tool tokens and int8, from training to other runtimes."""

import json
from itertools import product
from unittest.mock import patch

import httpx2
import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from feasible_mass import ToolCaller
from feasible_mass.cli import main
from feasible_mass.core.records import Call
from feasible_mass.data.messages import assistant_turn
from feasible_mass.engine.products import int8_is_exact
from feasible_mass.training import tool_prompt
from feasible_mass.training.trainer import TargetTrainer
from tests.builders import read_lines, tool, write_lines
from tests.serving.running import listening, needs
from tests.tiny import tiny_model, tiny_tokenizer

TRIP = tool("trip", {"city": {"type": "string"}, "days": {"type": "integer"}}, ["city", "days"])
WORDINGS = {"{city} for {days}": ("city", "days"), "stay {days} in {city}": ("days", "city")}
CITIES, DAYS = ("Oslo", "Lima"), (2, 7)
ASKED = {
    wording.format(city=city, days=days): {key: {"city": city, "days": days}[key] for key in keys}
    for (wording, keys), city, days in product(WORDINGS.items(), CITIES, DAYS)
}

with_int8 = pytest.mark.skipif(not int8_is_exact(), reason="this processor has no int8 kernel")


def user(text):
    return {"role": "user", "content": text}


def rows(ends):
    turns = (
        [user(text + end), assistant_turn([Call("trip", arguments)])]
        for (text, arguments), end in product(ASKED.items(), ends)
    )
    return ({"messages": each, "tools": [TRIP]} for each in turns)


def flags(home):
    given = ["--model_name_or_path", home / "base", "--output_dir", home / "adapter"]
    given += ["--dataset_name", home / "train.jsonl", "--dev_data", home / "dev.jsonl"]
    given += ["--use_cpu", "true", "--scope_encoder", "none", "--unserved_ratio", 0]
    given += ["--max_steps", 60, "--learning_rate", 0.003, "--lora_alpha", 32, "--save_steps", 58]
    return list(map(str, [*given, "--eval_strategy", "no"]))


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home, tokenizer = tmp_path_factory.mktemp("fast"), tiny_tokenizer("smollm2")
    shape = {"hidden_size": 256, "head_dim": 32, "initializer_range": 0.05}
    tiny_model("llama", tokenizer, tie_word_embeddings=True, **shape).save_pretrained(home / "base")
    tokenizer.save_pretrained(home / "base")
    write_lines(home / "train.jsonl", rows(["", ".", "!", "?", " now", " soon", " ok"]))
    write_lines(home / "dev.jsonl", rows([" now.", " soon!", " ok?"]))
    write_lines(home / "test.jsonl", rows([""]))
    with patch.object(tool_prompt, "CALLS_FOR_A_TOKEN", 50):
        assert main(["train", *flags(home)]) == 0
    return home


def test_it_loads_on_the_unchanged_base_and_generates_its_calls_in_few_tokens(home):
    tokenizer = AutoTokenizer.from_pretrained(home / "adapter")
    base = AutoModelForCausalLM.from_pretrained(home / "base")
    model = PeftModel.from_pretrained(base, home / "adapter")
    for text, arguments in ASKED.items():
        prompt = tokenizer.apply_chat_template(
            [user(text)], tools=[TRIP], add_generation_prompt=True, return_tensors="pt"
        )
        stop = tokenizer.convert_tokens_to_ids("<|im_end|>")
        output = model.generate(**prompt, max_new_tokens=12, eos_token_id=stop)
        written = tokenizer.decode(output[0, prompt["input_ids"].shape[1] : -1])
        call = json.dumps({"name": "trip", "arguments": arguments})
        assert written == f"<tool_call>\n{call}\n</tool_call>"
    size = (home / "adapter" / "adapter_model.safetensors").stat().st_size
    assert size < base.get_input_embeddings().weight.nbytes / 2


@with_int8
def test_the_two_by_two_is_in_float32_and_served_is_what_the_server_gives(home, run, tmp_path):
    more = ["--data", home / "test.jsonl", "--out", tmp_path, "--key_order", "schema"]
    run("compare", "lora", "lora:full", "lora:int8", *flags(home), *more)
    samples = read_lines(tmp_path / "samples.jsonl")
    assert all(each["correct"] for each in samples)

    def log_p(model, decoding):
        own = (s for s in samples if (s["model"], s["decoding"]) == (model, decoding))
        return torch.tensor([each for sample in own for each in sample["log_p"]])

    full, int8 = log_p("lora:full", "served"), log_p("lora:int8", "constrained")
    assert 1e-4 < (full - int8).abs().max() < 0.05
    torch.testing.assert_close(log_p("lora", "constrained"), full)
    torch.testing.assert_close(log_p("lora", "served"), int8)
    assert "lora is served in int8" in (tmp_path / "table.md").read_text()

    for name, expected in ((home / "adapter", int8), (f"{home / 'adapter'}:full", full)):
        ask = ToolCaller(name, use_cpu=True)
        replies = [ask([user(text)], [TRIP], logprobs=True) for text in ASKED]
        found = [entry["logprob"] for entry in replies[0].logprobs]
        assert found == pytest.approx(expected[: len(found)].tolist(), abs=1e-5)
        assert [each.calls[0].arguments for each in replies] == list(ASKED.values())


@needs("llama-server")
def test_an_export_is_merged_and_llama_cpp_makes_the_same_calls(home, run, tmp_path):
    assert "is merged" in run("export", home / "adapter", "--out", tmp_path / "plain").err
    run("export", home / "adapter", "--gguf", "f32", "--out", tmp_path / "out")
    command = ["llama-server", "--model", tmp_path / "out/model-f32.gguf", "--jinja", "-t", 1]
    with listening(
        lambda port: [*command, "--host", "127.0.0.1", "--port", port], "/health"
    ) as url:
        for text, arguments in ASKED.items():
            request = {
                "messages": [user(text)],
                "tools": [TRIP],
                "temperature": 0,
                "max_tokens": 12,
            }
            (choice,) = httpx2.post(f"{url}/v1/chat/completions", json=request).json()["choices"]
            (call,) = choice["message"]["tool_calls"]
            assert json.loads(call["function"]["arguments"]) == arguments


def test_what_the_hub_gets_makes_the_same_calls(home, hub, run, tmp_path):
    run("push", home / "adapter", "--hub_model_id", "me/trips")
    (copy := tmp_path / "copy").mkdir()
    for name, content in hub.files["me/trips"].items():
        (copy / name).write_bytes(content)
    ask = ToolCaller(copy, min_confidence=0)
    for text, arguments in ASKED.items():
        assert ask([user(text)], [TRIP]).calls == [Call("trip", arguments)]


def test_a_padded_batch_trains_the_tokens_rows_as_a_pack_does(home, run, tmp_path, monkeypatch):
    """A GPU takes that path, through TRL's loss or through ours."""

    def rows_after_a_step(name, *more):
        more += (
            "--max_steps",
            1,
            "--warmup_steps",
            0,
            "--optim",
            "sgd",
            "--tool_tokens",
            "--dtype",
            "float32",
        )
        more += ("--dev_data", home / "test.jsonl", "--dataset_name", home / "dev.jsonl")
        run("train", *flags(home), *more, "--output_dir", tmp_path / name)
        saved = load_file(tmp_path / name / "adapter_model.safetensors")
        return next(rows for key, rows in saved.items() if "trainable_tokens" in key)

    expected = rows_after_a_step("packed")
    monkeypatch.setattr(TargetTrainer, "_runs_unpadded", False)
    torch.testing.assert_close(rows_after_a_step("trl"), expected)
    torch.testing.assert_close(rows_after_a_step("ours", "--mass_weight", 1), expected)


def test_a_checkpoint_keeps_its_tokens_on_other_data(home, run, refused, tmp_path):
    other = write_lines(tmp_path / "other.jsonl", list(rows([";", ":", "-"]))[12:])
    more = ["--resume_from_checkpoint", home / "adapter" / "checkpoint-58", "--dataset_name", other]
    more += ["--output_dir", tmp_path / "more"]
    assert "has tool tokens" in refused("train", *flags(home), *more, "--tool_tokens", "false")
    run("train", *flags(home), *more)
    for name in ("tokenizer.json", "adapter_config.json"):
        first, second = (
            json.loads((f / name).read_bytes()) for f in (home / "adapter", tmp_path / "more")
        )
        key = "model" if "model" in first else "trainable_token_indices"
        assert first[key] == second[key]


@pytest.mark.parametrize(
    ("more", "cause"),
    [(["--kl_weight", 0.1], "the base"), (["--tool_prompt", "full"], "specialist")],
)
def test_tool_tokens_that_cannot_work_are_refused_only_if_asked_for(
    home, run, refused, more, cause
):
    with patch.object(tool_prompt, "CALLS_FOR_A_TOKEN", 50):
        assert "tool tokens" not in run("check", *flags(home), *more).err
    assert cause in refused("check", *flags(home), *more, "--tool_tokens")


def test_auto_gives_tool_tokens_only_to_plentiful_calls(home, run, monkeypatch):
    assert "tool tokens" not in run("check", *flags(home)).err
    assert "tool tokens" in run("check", *flags(home), "--tool_tokens").err
    monkeypatch.setattr(tool_prompt, "CALLS_FOR_A_TOKEN", 56)
    assert "tool tokens" in run("check", *flags(home)).err
    assert "tool tokens" not in run("check", *flags(home), "--copy_arguments", "city").err


@with_int8
def test_only_plentiful_calls_train_in_int8(home, run, tmp_path, monkeypatch):
    def tries_int8(name):
        more = ["--tool_tokens", "--max_steps", 1, "--output_dir", tmp_path / name]
        return "gradients in int8" in run("train", *flags(home), *more).err

    assert not tries_int8("few")
    monkeypatch.setattr(tool_prompt, "CALLS_FOR_A_TOKEN", 50)
    assert tries_int8("plentiful")
