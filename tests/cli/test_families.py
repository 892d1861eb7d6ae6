"""Models that write other syntaxes, or think first, from training to serving."""

import json
from pathlib import Path

import pytest
import torch
from openai import OpenAI
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    Mistral3Config,
    Mistral3ForConditionalGeneration,
)

from feasible_mass import FeasibleMassProcessor, ToolCaller
from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Call
from feasible_mass.engine.log_z import allowed_tokens
from feasible_mass.engine.sources import find_model
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.formats.probes import Probe, split_thought, thought_of
from feasible_mass.grammar.grammars import Grammars
from feasible_mass.serving.served_model import ServedModel
from tests.builders import LIMA, OSLO, SYNTHETIC, WEATHER, example, read_lines, record, write_lines
from tests.serving.running import serving
from tests.tiny import save_tiny, tiny_tokenizer

ASKED = example().messages


@pytest.fixture
def flags_for(tmp_path):
    def flags_for(family):
        data = write_lines(tmp_path / "data.jsonl", [record("a", OSLO, LIMA)])
        model = save_tiny(family, tmp_path / "base")
        flags = [*SYNTHETIC, "--model_name_or_path", model, "--output_dir", tmp_path / "adapter"]
        return [*flags, "--dataset_name", data, "--eval_data", data, "--max_length", 4096]

    return flags_for


@pytest.mark.parametrize(
    "family", ["qwen3_coder", "gemma4_v5", "lfm2", "mistral_medium_3_5", "phi4_mini"]
)
def test_an_adapter_learns_its_familys_syntax_and_is_served_in_it(family, flags_for, run, tmp_path):
    flags = flags_for(family)
    run("train", *flags, "--max_steps", 110, "--learning_rate", 0.02, "--save_strategy", "no")
    printed = run("compare", "base", "lora", *flags, "--out", tmp_path / "out").out
    samples = read_lines(tmp_path / "out" / "samples.jsonl")
    assert [each["correct"] for each in samples[:4]] == [False, False, True, True]
    assert -sum(samples[3]["log_z"]) < 0.1 * -sum(samples[1]["reference_log_z"])
    assert "hermes" not in {each["syntax"] for each in samples} and "other than" not in printed

    model = ServedModel(find_model(str(tmp_path / "adapter")), {"use_cpu": True}, None, 0).load()
    with serving({"lora": model}) as url:
        chat = OpenAI(base_url=url, api_key="unused").chat.completions
        with chat.stream(model="lora", messages=ASKED, tools=[WEATHER]) as stream:
            message = stream.get_final_completion().choices[0].message
    calls = [Call(c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls]
    assert calls == [OSLO, LIMA] and not message.content


@pytest.mark.parametrize("moving", [["--call_syntax", "hermes"], ["--copy_arguments", "city"]])
def test_the_table_says_that_a_model_is_moved_to_hermes(moving, flags_for, run, tmp_path):
    flags = [*flags_for("qwen3_coder"), "--max_new_tokens", 12, "--out", tmp_path / "out"]
    run("compare", "base", *flags, *moving)
    assert "than its own, qwen" in (tmp_path / "out" / "table.md").read_text()
    assert read_lines(tmp_path / "out" / "samples.jsonl")[-1]["output"].startswith("<tool_call>\n{")


def test_an_adapter_is_never_moved_from_the_syntax_that_it_learned(
    flags_for, run, refused, tmp_path
):
    run("train", *(flags := flags_for("qwen3_coder")), "--max_steps", 1)
    assert "need JSON" in refused("compare", "lora", *flags, "--copy_arguments", "city")
    with pytest.raises(InputError, match="need JSON"):
        ToolCaller(tmp_path / "adapter")(ASKED, [WEATHER], catalogs={"city": ["Oslo"]})
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "adapter")
    with pytest.raises(InputError, match="need JSON"):
        FeasibleMassProcessor(tokenizer, [WEATHER], catalogs={"city": ["Oslo"]})


@pytest.mark.parametrize(
    ("family", "switch"), [("qwen3_thinking_2507", []), ("qwen3", ["--thinking", "true"])]
)
@torch.no_grad()
def test_the_grammar_and_z_start_after_the_thought(family, switch, flags_for, run, tmp_path):
    flags = [
        *flags_for(family),
        "--max_new_tokens",
        10,
        "--max_thought_tokens",
        7,
        "--key_order",
        "schema",
    ]
    said = run("compare", "base", *flags, *switch, "--out", tmp_path / "out")
    free, constrained = read_lines(tmp_path / "out" / "samples.jsonl")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "base")
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    prompt = tokenizer.apply_chat_template(
        ASKED, [WEATHER], add_generation_prompt=True, tokenize=False
    )
    prompt = tokenizer.encode(prompt + "<think>\n" * bool(switch))
    thought = model.generate(torch.tensor([prompt]), max_new_tokens=7, do_sample=False)[0].tolist()
    assert (
        free["prompt_ids"]
        == constrained["prompt_ids"]
        == thought + tokenizer.encode("\n</think>\n\n")
    )
    assert free["thought"] == tokenizer.decode(thought[len(prompt) :]).strip()

    call_format, tokens = CallFormat.of(tokenizer), constrained["token_ids"]
    logits = model(torch.tensor([free["prompt_ids"] + tokens[:-1]])).logits[0, -len(tokens) :]
    grammar, size = call_format.grammar(example(), CallRules("required", True)), logits.shape[-1]
    allowed = allowed_tokens(Grammars(call_format, size).bitmask_along(grammar, tokens), size)
    expected = (logits.double().softmax(-1) * allowed).sum(-1).log()
    assert constrained["log_z"] == pytest.approx(expected.tolist(), abs=1e-3)
    assert "reached max_thought_tokens, 7" in said.err
    assert (
        f"base {'always ' * (not switch)}thinks first"
        in (tmp_path / "out" / "table.md").read_text()
    )


def test_a_thought_ends_at_its_tag_and_is_served_beside_the_answer(tmp_path):
    model = AutoModelForCausalLM.from_pretrained(save_tiny("qwen3_thinking_2507", tmp_path))
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    prompt = tokenizer.apply_chat_template(ASKED, [WEATHER], add_generation_prompt=True)[
        "input_ids"
    ]
    *thought, last = model.generate(torch.tensor([prompt]), max_new_tokens=4)[
        0, len(prompt) :
    ].tolist()
    swapped = [last, tokenizer.convert_tokens_to_ids("</think>")]
    model.lm_head.weight.data[swapped] = model.lm_head.weight.data[swapped[::-1]]
    model.save_pretrained(tmp_path)
    reply = ToolCaller(tmp_path)(ASKED, [WEATHER], max_new_tokens=5, tool_choice="required")
    assert reply.message["reasoning_content"] == tokenizer.decode(thought).strip()
    assert reply.text.startswith("<") and len(reply.log_z) == 5
    at_once = ToolCaller(tmp_path, thinking=False)(ASKED, [WEATHER], max_new_tokens=5)
    assert "reasoning_content" not in at_once.message


def test_an_adapter_of_a_model_that_always_thinks_answers_at_once(flags_for, run, tmp_path):
    flags = [*flags_for("qwen3_thinking_2507"), "--max_new_tokens", 5, "--max_thought_tokens", 3]
    run("train", *flags, "--max_steps", 1)
    run("compare", "base", "lora", *flags, "--out", tmp_path / "out")
    tuned = read_lines(tmp_path / "out" / "samples.jsonl")[-1]
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "adapter")
    assert tokenizer.decode(tuned["prompt_ids"]).endswith("<think>\n\n</think>\n\n")
    card = run("push", tmp_path / "adapter", "--dry_run", "--results", tmp_path / "out").out
    assert "always thinks first, for up to 3" in card and "Its thought is left empty" in card

    # An adapter that learned to call inside the open thought keeps its prompt.
    Path(tmp_path, "adapter", "chat_template.jinja").write_text(
        tiny_tokenizer("qwen3_thinking_2507").chat_template
    )
    run("compare", "lora", *flags, "--out", tmp_path / "older")
    older = read_lines(tmp_path / "older" / "samples.jsonl")[-1]
    assert tokenizer.decode(older["prompt_ids"]).endswith("assistant\n<think>\n")


@pytest.mark.parametrize(
    ("family", "template", "ending"),
    [
        ("qwen3", "qwen3_5_think", "</think>\n\n"),
        ("gemma4_v5", "gemma4_v5", "<channel|>"),
        ("lfm2", "lfm2_2_5_v3", "</think>"),
    ],
)
def test_what_leads_from_a_thought_to_the_answer_is_the_templates(family, template, ending):
    tokenizer = tiny_tokenizer(family, template)
    thought = thought_of(Probe(tokenizer, tokenizer.chat_template))
    assert thought.close_tag + thought.joint == ending


def test_a_tag_inside_a_call_ends_no_thought():
    call = '<tool_call>\n{"name": "f", "arguments": {"x": "</think>"}}\n</tool_call>'
    assert split_thought(call) == (None, call)
    assert split_thought(f"Hm.\n</think>\n\n{call}") == ("Hm.", call)


def test_a_mistral_that_also_takes_images_is_trained_and_exported(flags_for, run, tmp_path):
    flags, base = flags_for("mistral_medium_3_5"), tmp_path / "base"
    text = AutoConfig.from_pretrained(base).to_dict() | {"model_type": "mistral"}
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "head_dim": 8}
    vision = {"model_type": "pixtral", "num_attention_heads": 2, **sizes}
    config = Mistral3Config(text_config=text, vision_config=vision, tie_word_embeddings=False)
    (model := Mistral3ForConditionalGeneration(config)).save_pretrained(base)
    run("train", *flags, "--max_steps", 2, "--save_strategy", "no")
    run("compare", "base", "lora", *flags, "--out", tmp_path / "out", "--max_new_tokens", 4)
    run("export", tmp_path / "adapter", "--merge", "--out", tmp_path / "merged")
    free = read_lines(tmp_path / "out/samples.jsonl")[0]
    prompt = torch.tensor([free["prompt_ids"]])
    expected = model.eval().generate(prompt, max_new_tokens=4, do_sample=False)
    assert free["token_ids"] == expected[0, prompt.shape[1] :].tolist()
