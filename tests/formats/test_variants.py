"""The short prompt, and bounded whitespace."""

import json
from dataclasses import replace

import pytest

from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.records import Call
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.formats.templates import PromptStyle
from feasible_mass.grammar.grammars import Grammars
from tests.builders import LIMA, OSLO, example, read_lines, record, tool, write_lines
from tests.tiny import tiny_tokenizer

STOP = {"type": "object", "properties": {"items": {"type": "integer"}}, "required": ["items"]}
TRIP = tool(
    "trip",
    {
        "stops": {"type": "array", "description": "In order.", "items": STOP, "minItems": 1},
        "mode": {"type": "string", "enum": ["car", "bus"], "default": "car"},
        "note": True,
    },
    ["stops"],
)
OUTLINE = """"trip":
- "stops": array minItems 1. In order. Each: object
  - "items": integer
  Required: ["items"]
- "mode": optional string enum ["car", "bus"] default "car"
- "note": optional true
Required: ["stops"]"""


@pytest.mark.parametrize("family", ["smollm2", "qwen3", "llama3_2", "gemma"])
def test_the_short_prompt_shows_every_rule_and_survives_saving(family):
    short = CallFormat.of(tiny_tokenizer(family), style=PromptStyle(short=True))
    prompt = short.tokenizer.decode(short.prompt_ids(example(tools=[TRIP])))
    assert OUTLINE in prompt and '"properties"' not in prompt
    template = short.tokenizer.chat_template
    for again in (False, True):
        loaded = CallFormat.of(short.tokenizer, style=PromptStyle(short=again))
        assert loaded.tokenizer.chat_template == template


def test_an_adapter_keeps_its_short_prompt_and_its_base_gets_the_full_one(
    tiny_folder, tmp_path, run
):
    data = write_lines(tmp_path / "d.jsonl", [record("a", OSLO)])
    flags = [
        "--model_name_or_path",
        tiny_folder,
        "--output_dir",
        tmp_path / "a",
        "--use_cpu",
        "true",
    ]
    run("train", *flags, "--dataset_name", data, "--max_steps", 1, "--tool_prompt=short")
    flags += ["--data", data, "--max_new_tokens", 2]
    run("compare", "base", "lora", *flags, "--out", tmp_path / "b")
    run("compare", "base", *flags, "--out", tmp_path / "c")
    both, alone = (
        [s["prompt_ids"] for s in read_lines(tmp_path / o / "samples.jsonl")] for o in "bc"
    )
    assert both[:2] == alone and both[2] == both[3] and len(both[2]) < len(both[0])


@pytest.mark.parametrize("family", ["smollm2", "qwen3", "llama3_2"])
def test_bounded_whitespace_allows_indented_calls_and_no_endless_gap(family):
    fixed = CallFormat.of(tiny_tokenizer(family))
    bounded, syntax = replace(fixed, bounded_whitespace=True), fixed.syntax
    grammars = Grammars(fixed, len(fixed.tokenizer))
    rules, call = CallRules("required", True), Call("weather", {"city": "a  b", "unit": "°C"})

    def allows(call_format, **style):
        written = {"name": call.name, syntax.arguments_key: call.arguments}
        text = syntax.open_tag + json.dumps(written, ensure_ascii=False, **style) + syntax.close_tag
        assert syntax.parse(text) == [call]
        ids = [*fixed.encode_continuation(text), fixed.stop_ids[0]]
        return grammars.bitmask_along(call_format.grammar(example(), rules), ids) is not None

    assert allows(bounded, indent=4) and allows(bounded, separators=(",", ":"))
    assert not allows(fixed, indent=4) and not allows(bounded, indent=9)
    both = example(OSLO, LIMA)
    assert grammars.bitmask_along(bounded.grammar(both, rules), fixed.target_ids(both)) is not None
