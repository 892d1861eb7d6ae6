"""`compare --decoding`, held against `generate` on the prompts that it stores."""

import json

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from feasible_mass.core.records import Call
from feasible_mass.evaluate.shots import with_shots
from tests.builders import LIMA, OSLO, example, read_lines, record, tool, write_lines

LIMIT = 64
STRATEGIES = ("free", "constrained", "dccd", "retry", "few_shot", "few_shot_constrained", "prefill")


def asking(record_id, text, call):
    written = record(record_id, call)
    return written | {"messages": [{"role": "user", "content": text}, written["messages"][1]]}


@pytest.fixture
def compare(on_adapter, tmp_path, run):
    data = write_lines(tmp_path / "d.jsonl", [record("a", OSLO), asking("b", "And Lima?", LIMA)])

    def compare(*flags, out="out"):
        folder = tmp_path / out
        run(
            "compare",
            *flags,
            *on_adapter,
            "--data",
            data,
            "--max_new_tokens",
            LIMIT,
            "--out",
            folder,
        )
        lines = read_lines(folder / "samples.jsonl")
        return {(line["model"], line["decoding"], line["id"]): line for line in lines}

    return compare


def test_every_strategy_gets_its_prompt_its_output_and_its_cost(
    compare, tiny_folder, tmp_path, run
):
    shots = [asking("s", "Is Lima dry?", LIMA), asking("seen", "And Lima?", LIMA)]
    shots = write_lines(tmp_path / "shots.jsonl", shots)
    samples = compare(
        "base", "lora", "--decoding", *STRATEGIES, "--shots", 1, "--shots_from", shots
    )
    together = compare("base", "lora", out="together")
    for key, sample in together.items():
        assert samples[key]["token_ids"] == sample["token_ids"]

    model = AutoModelForCausalLM.from_pretrained(tiny_folder)
    tokenizer = AutoTokenizer.from_pretrained(tiny_folder)
    base = {decoding: samples["base", decoding, "a"] for decoding in STRATEGIES}
    prompts = {name: tokenizer.decode(sample["prompt_ids"]) for name, sample in base.items()}
    for name in ("retry", "few_shot", "prefill"):
        ids = base[name]["prompt_ids"] + base[name]["token_ids"]
        made = model.generate(torch.tensor([base[name]["prompt_ids"]]), max_new_tokens=LIMIT)
        assert made[0].tolist()[: len(ids)] == ids
    assert prompts["prefill"] == prompts["free"] + '<tool_call>\n{"name": "'
    assert base["prefill"]["output"].startswith('<tool_call>\n{"name": "')
    assert "Is Lima dry?" in prompts["few_shot"] and "And Lima?" not in prompts["few_shot"]
    assert prompts["few_shot_constrained"] == prompts["few_shot"]
    assert base["dccd"]["earlier_outputs"] == [base["free"]["output"]]
    assert prompts["dccd"].startswith(prompts["free"]) and base["dccd"]["log_z"]
    written = len(base["free"]["token_ids"]) + len(base["dccd"]["token_ids"])
    assert base["dccd"]["spent"]["new_tokens"] == written
    assert len(base["retry"]["earlier_outputs"]) == 2
    assert base["free"]["problem"] in prompts["retry"]
    once = samples["lora", "retry", "a"]
    assert once["valid"] and once["earlier_outputs"] == []
    assert once["spent"] == samples["lora", "free", "a"]["spent"]

    out = tmp_path / "out"
    results = json.loads((out / "results.json").read_text())
    assert all(cell["spent"]["seconds"] > 0 for cell in results["cells"][:-1])  # but served
    (dccd,) = (c for c in results["strategies"] if (c["model"], c["decoding"]) == ("base", "dccd"))
    sums = [sum(samples["base", d, i]["log_z"]) for d in ("constrained", "dccd") for i in "ab"]
    assert dccd["tax"]["estimate"] == pytest.approx((sums[0] + sums[1] - sums[2] - sums[3]) / 2)
    stored = ["--data", out / "examples" / "d.jsonl", "--predictions", out / "samples.jsonl"]
    assert "Seconds" in run("score", *stored, "--out", tmp_path / "again").out
    assert "Seconds" in (out / "report_files" / "d" / "strategies.md").read_text()


def test_a_second_model_formats_and_more_drafts_never_raise_the_tax(compare):
    one, four = (
        compare("base", "--decoding", "dccd", "--formatter", "lora", "--drafts", k, out=f"k{k}")
        for k in (1, 4)
    )
    alone = compare("base", "--decoding", "dccd", out="alone")
    gains = [sum(four[key]["log_z"]) - sum(one[key]["log_z"]) for key in one]
    assert min(gains) > -1e-3 and max(gains) > 1e-2
    for key, sample in one.items():
        assert sample["prompt_ids"] == alone[key]["prompt_ids"]
        assert sample["log_z"] != alone[key]["log_z"]
        assert four[key]["spent"]["prompt_tokens"] > 3 * sample["spent"]["prompt_tokens"]


def test_a_sample_depends_on_its_seed_and_not_on_the_batch(compare):
    hot = ["base", "--temperature", 1, "--no_reuse"]
    runs = {
        "first": hot,
        "apart": [*hot, "--decode_batch_size", 1, "--decoding", "free", "constrained"],
        "other": [*hot, "--sampling_seed", 1],
    }
    first, apart, other = (
        {key: sample["token_ids"] for key, sample in compare(*flags, out=name).items()}
        for name, flags in runs.items()
    )
    assert first == apart and all(first[key] != other[key] for key in first)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--drafts", 2], "Add --decoding dccd"),
        (["--sampling_seed", 2], "Pass --temperature"),
        (["--decoding", "few-shot", "--shots_from", "synthetic:test"], "can serve as its 3 shots"),
        (["--decoding", "dccd", "--max_new_tokens", 1900], "exceed the context"),
    ],
)
def test_flags_that_cannot_work_are_refused(flags, cause, on_adapter, tmp_path, refused):
    assert cause in refused("compare", "base", *on_adapter, *flags, "--out", tmp_path / "out")


def test_a_shot_brings_its_own_tool_and_system_message():
    system = {"role": "system", "content": "Today is Friday."}
    namesake = tool("weather", {"place": {"type": "string"}})
    shot = example(Call("weather", {"place": "Graz"}), tools=[namesake])
    shot.messages.insert(0, system)
    own, other = (with_shots(example(OSLO), [each]).messages[0] for each in (example(LIMA), shot))
    assert own["content"] == "What is the weather?"
    assert '"place"' in other["content"] and "Today is Friday." in other["content"]
