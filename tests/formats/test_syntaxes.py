"""The syntaxes that are not Hermes's or Llama's: their spelling, their parsers, and `score`."""

import ast
import json
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from feasible_mass.core.records import Call, Output
from feasible_mass.data.messages import assistant_turn
from feasible_mass.evaluate.scoring.judge import judge
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.formats.probes import Probe, thought_of
from feasible_mass.formats.syntaxes import HERMES, SYNTAXES, find_calls
from feasible_mass.formats.templates import PromptStyle, displaced_syntax
from tests.builders import LIMA, OSLO, example, read_lines, record, tool, write_lines
from tests.formats.test_call_format import ONE_CALL, accepts
from tests.tiny import tiny_tokenizer

OWN = [name for name, syntax in SYNTAXES.items() if not syntax.is_plain]
RICH = Call(
    "a.b",
    {
        "s": "it is",
        "b": True,
        "n": None,
        "f": -1.5,
        "l": ["a", False, None],
        "o": {"z": 1, "k": []},
    },
)
RICH_SCHEMAS = {"a.b": {"type": "object", "additionalProperties": {}}}
REVISIONS = {
    "qwen_xml": (
        "qwen3_coder",
        ["qwen3_coder", "qwen3_coder_v2", "qwen3_coder_next", "qwen3_5_nothink", "qwen3_6"],
    ),
    "gemma4": ("gemma4_v5", ["gemma4", "gemma4_v2", "gemma4_v5", "gemma4_v10"]),
    "lfm2": ("lfm2", ["lfm2", "lfm2_v2", "lfm2_v3", "lfm2_2_5_v3", "lfm2_2_5_vl"]),
    "mistral": ("mistral_medium_3_5", ["mistral_medium_3_5_v2", "mistral_large_4"]),
    "phi4_mini": ("phi4_mini", ["phi4_mini"]),
}
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3)
    ),
    max_leaves=6,
)


@pytest.mark.parametrize(
    ("name", "family", "revision"),
    [(name, family, each) for name, (family, own) in REVISIONS.items() for each in own],
)
def test_each_revision_of_a_template_gets_its_own_spelling(name, family, revision):
    call_format = CallFormat.of(tokenizer := tiny_tokenizer(family, revision))
    assert (
        call_format.syntax.name == name and displaced_syntax(tokenizer, call_format.syntax) is None
    )
    text = call_format.syntax.write([RICH])
    assert text in Probe(tokenizer, tokenizer.chat_template).answered(RICH)
    assert SYNTAXES[name].parse(text, RICH_SCHEMAS) == [RICH]


def test_functiongemmas_calls_are_those_of_bfcls_handler(monkeypatch):
    base = "bfcl_eval.model_handler.local_inference.base_oss_handler"  # imports vendors' clients
    monkeypatch.setitem(sys.modules, base, SimpleNamespace(OSSHandler=object))
    monkeypatch.setitem(sys.modules, "overrides", SimpleNamespace(override=lambda each: each))
    module = pytest.importorskip("bfcl_eval.model_handler.local_inference.functiongemma")
    handler = object.__new__(module.FunctionGemmaHandler)
    turn = {"role": "assistant", "tool_calls": [{"function": vars(each)} for each in (RICH, OSLO)]}
    assert SYNTAXES["functiongemma"].write([RICH, OSLO]) in handler._build_model_turn(turn)


@given(st.dictionaries(st.sampled_from("abc"), VALUES))
def test_python_calls_are_read_as_python_reads_them(arguments):
    lfm2 = SYNTAXES["lfm2"]
    written = ", ".join(f"{key}={value!r}" for key, value in arguments.items())
    assert lfm2.parse(f"{lfm2.before}f({written}){lfm2.after}") == [Call("f", arguments)]
    python = list(lfm2.variants())[-1].write([Call("f", arguments)])
    (call,) = ast.parse(python[len(lfm2.open_tag) : -len(lfm2.close_tag)], mode="eval").body.elts
    assert {each.arg: ast.literal_eval(each.value) for each in call.keywords} == arguments


@given(st.sampled_from(OWN), VALUES)
def test_any_value_is_read_back(name, value):
    schemas = {"f": {"properties": {"x": {"type": "string"} if isinstance(value, str) else {}}}}
    calls = [Call("f", {"x": value}), Call("g", {})]
    for variant in SYNTAXES[name].variants():
        assert SYNTAXES[name].parse(text := variant.write(calls), schemas) == calls
        assert find_calls(f"Sure! {text} Done.", schemas) == calls


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": "string"}, "02134", "02134"),
        ({"type": "string"}, "5", "5"),
        ({"type": "string"}, '["a"]', '["a"]'),
        ({"type": "string"}, " two\nlines\n", " two\nlines\n"),
        ({"type": "integer"}, "5", 5),
        ({"type": "integer"}, "five", "five"),
        ({"type": ["string", "null"]}, "None", None),
        ({"enum": ["1", 2]}, "1", "1"),
        ({"type": "boolean"}, "True", True),
    ],
)
def test_the_schema_says_what_an_xml_value_is(schema, text, value):
    written = (
        f"<tool_call>\n<function=f>\n<parameter=x>\n{text}\n</parameter>\n</function>\n</tool_call>"
    )
    (call,) = SYNTAXES["qwen_xml"].parse(written, example(tools=[tool("f", {"x": schema})]).schemas)
    assert json.dumps(call.arguments) == json.dumps({"x": value})


@pytest.mark.parametrize("name", OWN)
def test_a_call_that_is_cut_repeats_a_key_or_nests_too_deeply_does_not_parse(name):
    syntax, deep = SYNTAXES[name], "[" * 5000 + "]" * 5000
    whole = syntax.write([LIMA])
    cuts = [whole[:end] for end in range(len(syntax.open_tag), len(whole))]
    for text in (*cuts, whole.replace("days", "city"), "So: " + whole, whole.replace("3", deep)):
        judged = judge(example(LIMA), Output("m", "free", text), syntax, "auto")
        assert judged.called and not judged.valid
        assert len(syntax.outline(text).parts) == len(text)


@pytest.mark.parametrize("name", OWN)
def test_the_outline_finds_names_keys_and_values(name):
    found = SYNTAXES[name].outline(text := SYNTAXES[name].write([OSLO, LIMA]))
    for part, expected in {
        "tool name": "weather" * 2,
        "keys": "citycitydays",
        "values": "OsloLima3",
    }.items():
        assert (
            "".join(c for c, own in zip(text, found.parts, strict=True) if own == part) == expected
        )
    assert [[v.path[1] for v in call if len(v.path) == 2] for call in found.calls] == [
        ["city"],
        ["city", "days"],
    ]


@pytest.mark.parametrize("name", OWN)
def test_score_reads_each_syntax_and_takes_none_for_a_refusal(name, tmp_path, run):
    dotted, write = Call("sky.weather", {"city": "5"}), SYNTAXES[name].write
    rows = [record("two", OSLO, LIMA), record("dot", dotted), record("none", text="No.")]
    rows[1]["tools"] = [tool(dotted.name, {"city": {"type": "string"}})]
    outputs = {
        "two": "<think>\nTwo cities.\n</think>\n\n" + write([OSLO, LIMA]) + "<|im_end|>",
        "dot": write([replace(dotted, name="sky_weather")]),
        "none": write([OSLO]),
    }
    lines = write_lines(tmp_path / "p.jsonl", [{"id": k, "output": v} for k, v in outputs.items()])
    flags = [
        "--predictions",
        lines,
        "--data",
        write_lines(tmp_path / "d.jsonl", rows),
        "--tool_choice",
        "auto",
    ]
    run("score", *flags, "--syntax", name, "--out", tmp_path / "own")
    samples = read_lines(tmp_path / "own" / "samples.jsonl")
    assert [(s["valid"], s["correct"]) for s in samples] == [(True, True)] * 2 + [(True, False)]
    assert samples[0]["thought"] == "Two cities."
    assert f"--syntax {name}" in run("score", *flags, "--out", tmp_path / "other").err
    samples = read_lines(tmp_path / "other" / "samples.jsonl")
    assert [s["error_kind"] for s in samples] == ["no_parse"] * 3 and samples[0]["lenient_correct"]


@pytest.mark.parametrize(
    ("template", "style", "own"),
    [
        ("qwen3_coder", PromptStyle(keeps=lambda each: each.writes_json), "qwen_xml"),
        ("llama3_2", PromptStyle(short=True), "llama"),
        ("glm4moe", PromptStyle(), "unsupported"),
        ("qwen3", PromptStyle(short=True), None),
        ("smollm2", PromptStyle(), None),
    ],
)
def test_a_model_that_is_asked_for_hermes_is_known_to_have_been(template, style, own):
    call_format = CallFormat.of(tokenizer := tiny_tokenizer("qwen3", template), style=style)
    assert call_format.syntax == HERMES and displaced_syntax(tokenizer, HERMES) == own
    assert CallFormat.of(tokenizer).syntax == HERMES


def test_lfm2_may_say_what_it_is_doing_after_its_calls():
    lfm2 = SYNTAXES["lfm2"]
    text = '<|tool_call_start|>[weather(city="Oslo",)]<|tool_call_end|>Checking the weather.'
    assert lfm2.parse(text) == [OSLO]
    assert accepts("lfm2", text.replace(",)", ")"), ONE_CALL)
    assert not accepts("lfm2", lfm2.write([OSLO]) * 2, ONE_CALL)


def test_an_xml_value_that_is_not_closed_does_not_swallow_the_next():
    text = SYNTAXES["qwen_xml"].write([LIMA]).replace("</parameter>\n", "", 1)
    with pytest.raises(ValueError, match="close the value of 'city'"):
        SYNTAXES["qwen_xml"].parse(text, example().schemas)
    assert not accepts("qwen3_coder", text, ONE_CALL)


@pytest.mark.parametrize("revision", ["gemma4", "gemma4_v5"])
def test_gemmas_turn_stays_open_after_a_result_whose_call_came_with_text(revision):
    called = assistant_turn([OSLO], "Let me look.")
    messages = [*example().messages, called, {"role": "tool", "content": "Rain."}]
    call_format = CallFormat.of(tiny_tokenizer("gemma4_v5", revision))
    prompt = call_format.prompt(replace(example(), messages=messages))
    assert prompt.endswith("<tool_response|>") and "response:weather" in prompt
    assert prompt.index("Let me look.") < prompt.index("call:weather")


def test_mistrals_reasoning_is_off_unless_it_is_asked_for():
    call_format = CallFormat.of(tokenizer := tiny_tokenizer("mistral_medium_3_5"))
    assert '"reasoning_effort": "none"' in call_format.prompt(example())
    thinking = replace(call_format, thought=thought_of(Probe(tokenizer, tokenizer.chat_template)))
    assert '"high"' in (prompt := thinking.prompt(example())) and prompt.endswith("[THINK]")
