"""Both commands in this process, on tiny random models with real templates."""

import json
import shutil

import pytest
import torch
import yaml
from peft import AutoPeftModelForCausalLM, PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from feasible_mass.core.records import Call
from feasible_mass.data.messages import assistant_turn
from feasible_mass.data.synthetic import generate
from tests.builders import LIMA, OSLO, SYNTHETIC, WEATHER, read_lines, record, tool, write_lines
from tests.tiny import PADDING, save_tiny

RECORDS = [record("a", OSLO), record("b", OSLO, LIMA), record("c", text="No.")]
ASKED = [{"role": "user", "content": "is it  warm in Lima?"}, assistant_turn([LIMA])]


@pytest.fixture
def flags(tmp_path, tiny_folder):
    data = write_lines(tmp_path / "data.jsonl", RECORDS)
    return [
        *SYNTHETIC,
        *("--model_name_or_path", tiny_folder, "--output_dir", tmp_path / "adapter"),
        *("--dataset_name", data, "--max_steps", 3, "--max_length", 4096, "--use_cpu", "true"),
    ]


@pytest.mark.parametrize("family", ["smollm2", "qwen2_5", "qwen3", "llama3_2"])
def test_the_adapter_loads_with_plain_peft_and_compare_decodes_it(family, flags, tmp_path, run):
    base, adapter, out = (
        save_tiny(family, tmp_path / "base"),
        tmp_path / "adapter",
        tmp_path / "out",
    )
    flags += ["--model_name_or_path", base, "--learning_rate", 0.02, "--max_new_tokens", 12]
    run("train", *flags)
    run("compare", "base", "lora", "--limit", 3, "--out", out, *flags)

    tokenizer = AutoTokenizer.from_pretrained(adapter)
    model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), adapter)
    settings = json.loads((adapter / "call_format.json").read_text())
    assert model.config.vocab_size == len(tokenizer) + PADDING
    examples = {example.id: example for example in generate("test")}
    samples = read_lines(out / "samples.jsonl")
    assert len(samples) == 15 and len({sample["id"] for sample in samples}) == 3
    for sample in samples:
        example = examples[sample["id"]]
        prompt = tokenizer.apply_chat_template(
            example.messages, tools=example.tools, add_generation_prompt=True, return_tensors="pt"
        )
        assert sample["prompt_ids"] == prompt["input_ids"][0].tolist()
        if (sample["model"], sample["decoding"]) == ("lora", "free"):
            ids = model.generate(
                **prompt, max_new_tokens=12, eos_token_id=settings["stop_token_ids"]
            )
            assert ids[0].tolist() == sample["prompt_ids"] + sample["token_ids"]
    cells = json.loads((out / "results.json").read_text())["cells"]
    assert cells[3]["reference_tax"] < cells[1]["reference_tax"]


def test_the_resolved_config_trains_the_same_adapter_again(flags, tmp_path, run, refused):
    run("train", *flags)
    resolved = tmp_path / "adapter" / "resolved_config.yaml"
    assert {"max_steps": 3, "bf16": False}.items() <= yaml.safe_load(resolved.read_text()).items()
    assert "--overwrite" in refused("train", "--config", resolved)
    run("train", "--config", resolved, "--output_dir", tmp_path / "again")
    first, second = (
        AutoPeftModelForCausalLM.from_pretrained(tmp_path / n) for n in ("adapter", "again")
    )
    torch.testing.assert_close(first.state_dict(), second.state_dict())


def test_a_run_folder_scores_again_to_the_same_figures(flags, tmp_path, run):
    out, again = tmp_path / "out", tmp_path / "again"
    data = [tmp_path / "data.jsonl", write_lines(tmp_path / "single.jsonl", RECORDS[:1])]
    flags += ["--parallel_tool_calls", "true"]
    run("train", *flags)
    run("compare", "base", "lora", "--data", *data, "--out", out, "--max_new_tokens", 8, *flags)
    examples = [out / "examples" / path.name for path in data]
    files = ["--data", *examples, "--predictions", out / "samples.jsonl", "--out", again]
    run("score", *files, "--parallel_tool_calls", "true")
    first, second = (json.loads((each / "results.json").read_text()) for each in (out, again))
    assert [each["parallel_tool_calls"] for each in first["data"]] == [True, True]
    for key in ("cells", "gains", "interaction", "verdicts"):
        assert first[key] == second[key]


def test_a_long_or_invalid_row_is_reported_and_never_cut(flags, tmp_path, run):
    invalid = record("bad", OSLO) | {"tools": [tool("weather", {"city": {"type": "integer"}})]}
    write_lines(tmp_path / "data.jsonl", [RECORDS[0], record("long", text="word " * 5000), invalid])
    said = run("train", *flags).err
    assert "1 of 3 examples" in said and "data.jsonl:2" in said and "data.jsonl:3" in said


def test_compare_before_training_says_what_to_run(flags, refused):
    message = refused("compare", "--tool_choice", "auto", "base", "lora", *flags)
    assert "accelerate launch train/lora.py --config configs/synthetic.yaml" in message


def test_an_adapter_of_another_base_is_refused(flags, tmp_path, run, refused):
    other = save_tiny("llama3_2", tmp_path / "other")
    run("train", *flags)
    assert "was trained on" in refused(
        "compare", "base", "lora", *flags, "--model_name_or_path", other
    )


def test_prompts_alone_get_validity_and_z_and_the_grammars_gaps_are_named(flags, tmp_path, run):
    tools = [tool("weather", {"city": {"enum": []}, "at": {"type": "array", "uniqueItems": True}})]
    prompts = write_lines(tmp_path / "p.jsonl", [{"prompt": "Oslo?"}, {"prompt": "Lima?"}])
    flags += ["--tools", write_lines(tmp_path / "tools.json", tools), "--max_new_tokens", 6]
    printed = run("compare", "base", "--data", prompts, "--out", tmp_path / "out", *flags)
    assert "p.jsonl:1: tool 'weather': `uniqueItems` at #/properties/at" in printed.err
    assert "no value fits #/properties/city" in printed.err
    _, cell = json.loads((tmp_path / "out" / "results.json").read_text())["cells"]
    assert (cell["n"], cell["validity"], cell["accuracy"], cell["rescued"]) == (2, 0, None, None)
    assert cell["tax"] > 0 and cell["errors"]["cut"] == 2


def test_the_check_names_each_row_and_needs_no_weights(flags, tiny_folder, tmp_path, run):
    model = shutil.copytree(tiny_folder, tmp_path / "m", ignore=shutil.ignore_patterns("*.safet*"))
    nested = [tool("weather", {"city": {}, "at": {"properties": {"x": {}}}})]
    rows = [
        record("kept", OSLO),
        record("twice", OSLO),
        record("long", text="word " * 5000),
        record("invalid", Call("weather", {"city": 1})),
        record("undeclared", Call("weather", {"at": {"y": 1}})) | {"tools": nested},
        record("broken") | {"messages": [{"role": "bot"}]},
        {"id": "alone", "prompt": "Is it warm in Lima?", "tools": [WEATHER]},
    ]
    write_lines(tmp_path / "data.jsonl", rows)
    evaluation = write_lines(tmp_path / "e.jsonl", [record("e", LIMA) | {"messages": ASKED}])
    flags += ["--model_name_or_path", model, "--eval_data", evaluation]
    printed = run("check", *flags, "--out", tmp_path / "found.jsonl").out
    assert "3 of 6 examples can be trained on" in printed and "The limit is 4096" in printed
    found = {(int(f["source"][-1]), f["kind"]) for f in read_lines(tmp_path / "found.jsonl")}
    assert found == {
        *((1, "shared_tool"), (2, "duplicate"), (3, "too_long"), (4, "invalid_reference")),
        *((5, "outside_grammar"), (6, "skipped"), (7, "no_reference"), (7, "shared_query")),
    }


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--bf16", "true"], "needs a GPU"),
        (["--dtype", "bfloat16"], "needs a GPU"),
        (["--model_name_or_path", "./no/such/model"], "cannot load './no/such/model'"),
        (["--lora_target_modules", "nothing"], "does not suit this model"),
        (["--max_length", "5"], "no example can be trained on"),
    ],
)
def test_training_refuses_what_cannot_work(flags, refused, more, message):
    assert message in refused("train", *flags, *more)
