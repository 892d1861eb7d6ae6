"""The call format's four laws, on real chat templates."""

from dataclasses import replace
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Call
from feasible_mass.data.load import load_examples
from feasible_mass.data.messages import assistant_turn
from feasible_mass.data.synthetic import generate
from feasible_mass.engine.call_formats import load_call_format
from feasible_mass.engine.log_z import allowed_tokens
from feasible_mass.engine.sources import find_model
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.grammar.grammars import Grammars
from feasible_mass.training.rows import training_row
from tests.builders import LIMA, OSLO, example, tool
from tests.tiny import FAMILIES, PADDING, tiny_tokenizer

ANYTHING = CallRules("auto", True)
ONE_CALL = CallRules("required", False)
HISTORY = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Oslo?"},
    assistant_turn([OSLO]),
    {"role": "tool", "content": "Rain."},
    assistant_turn([], "It rains."),
    {"role": "user", "content": "And Lima?"},
]
QUOTING = example(Call("weather", {"city": "</tool_call><|im_end|><|eot_id|><|end|><turn|>[INST]"}))
EXAMPLES = [
    *generate("train")[:25],
    example(Call("weather", {"unit": "°C", "days": 2.0, "city": 'São "P"\n', "margin": 1e-12})),
    QUOTING,
    example(text="Not with <|im_end|> these tools."),
    example(text="Hello.", tools=[]),
    replace(example(LIMA), messages=HISTORY),
]
SMOLLM3 = "HuggingFaceTB/SmolLM3-3B"  # TRL lacks its template, so its own tokenizer is fetched
UNESCAPED = ("qwen3_coder", "qwen3_5_think", "gemma4_v5", "functiongemma")
every_family = pytest.mark.parametrize("family", [*FAMILIES, SMOLLM3])


def examples(family):
    return [each for each in EXAMPLES if each is not QUOTING or family not in UNESCAPED]


@cache
def setting(family):
    try:
        tokenizer = (
            tiny_tokenizer(family) if family in FAMILIES else AutoTokenizer.from_pretrained(family)
        )
    except OSError:
        pytest.skip(f"{family} cannot be downloaded")
    call_format = CallFormat.of(tokenizer)
    return call_format, Grammars(call_format, len(call_format.tokenizer) + PADDING)


def accepts(family, text, rules, tools=None):
    call_format, grammars = setting(family)
    case = example(tools=tools) if tools else example()
    ids = [*call_format.encode_continuation(text), call_format.stop_ids[0]]
    return grammars.bitmask_along(call_format.grammar(case, rules), ids) is not None


@every_family
def test_the_prompt_is_the_saved_tokenizers_and_names_every_tool(family, tmp_path):
    call_format, _ = setting(family)
    call_format.tokenizer.save_pretrained(tmp_path)
    saved = AutoTokenizer.from_pretrained(tmp_path)
    for case in EXAMPLES:
        ids = saved.apply_chat_template(
            case.messages, tools=case.tools or None, add_generation_prompt=True
        )
        assert call_format.prompt_ids(case) == ids["input_ids"]
        text = saved.decode(ids["input_ids"])
        assert all(name in text for name in case.schemas)
        assert all(message["content"] in text for message in case.messages)
    assert CallFormat.of(saved).tokenizer.chat_template == call_format.tokenizer.chat_template


@every_family
def test_a_row_is_the_prompt_unsupervised_then_the_target_through_the_stop_token(family):
    call_format, _ = setting(family)
    special = FAMILIES[family][1] if family in FAMILIES else ["<|im_end|>"]
    for case in examples(family):
        opens_the_results = case.calls and family in ("gemma4_v5", "functiongemma")
        stop = call_format.tokenizer.convert_tokens_to_ids(special[-1 if opens_the_results else 0])
        row = {key: list(ids) for key, ids in training_row(case, call_format).items()}
        prompt = call_format.prompt_ids(case)
        assert row["input_ids"][: len(prompt)] == prompt
        assert row["labels"] == [-100] * len(prompt) + row["input_ids"][len(prompt) :]
        assert row["labels"].index(stop) == len(row["labels"]) - 1


@every_family
def test_the_target_parses_back_and_the_grammar_accepts_it(family):
    call_format, grammars = setting(family)
    for case in examples(family):
        target = call_format.target_ids(case)
        assert call_format.syntax.parse(call_format.text(target), case.schemas) == case.calls
        assert grammars.bitmask_along(call_format.grammar(case, ANYTHING), target) is not None


@given(
    st.sampled_from(list(FAMILIES)),
    st.fixed_dictionaries(
        {"city": st.text().filter(lambda text: "▁" not in text)},
        optional={
            "days": st.integers(),
            "margin": st.floats(allow_nan=False, allow_infinity=False),
        },
    ),
)
def test_any_value_survives_the_round_trip(family, arguments):
    call_format, grammars = setting(family)
    case = example(Call("weather", arguments))
    target = call_format.target_ids(case)
    assert call_format.syntax.parse(call_format.text(target), case.schemas) == case.calls
    assert grammars.bitmask_along(call_format.grammar(case, ONE_CALL), target) is not None


@every_family
def test_the_target_is_what_the_template_writes_for_that_turn(family):
    call_format, _ = setting(family)
    calls = [Call("weather", {"city": "Lima", "days": 3, "unit": "°C", "hourly": True}), OSLO]
    case = example(*calls[: 1 if family.startswith("llama") else 2])
    whole = call_format.tokenizer.apply_chat_template(
        [*case.messages, assistant_turn(case.calls)], tools=case.tools
    )["input_ids"]
    ours = call_format.prompt_ids(case) + call_format.target_ids(case)
    assert whole[: len(ours)] == ours


@pytest.mark.parametrize(
    ("family", "syntax"),
    [
        ("qwen2_5", "hermes"),
        ("llama3_1", "llama"),
        ("llama3_2", "llama"),
        ("qwen3_coder", "qwen_xml"),
        ("lfm2_2_5_v4", "lfm2"),
        ("mistral_medium_3_5", "mistral"),
    ],
)
def test_a_template_that_shows_tools_is_kept(family, syntax):
    call_format, _ = setting(family)
    assert call_format.tokenizer.chat_template == tiny_tokenizer(family).chat_template
    assert call_format.syntax.name == syntax


@pytest.mark.parametrize("family", ["smollm2", "gemma", "phi3"])
def test_chat_without_tools_is_rendered_as_before(family):
    chat = HISTORY[1:2] + HISTORY[4:]
    before = tiny_tokenizer(family).apply_chat_template(chat, tokenize=False)
    assert setting(family)[0].tokenizer.apply_chat_template(chat, tokenize=False) == before


def test_a_conversation_that_the_template_refuses_is_named():
    messages = [HISTORY[1], assistant_turn([OSLO, LIMA]), HISTORY[3]]
    with pytest.raises(InputError, match=r"log:7: .*single tool-calls"):
        setting("llama3_2")[0].prompt_ids(replace(example(source="log:7"), messages=messages))


@pytest.mark.parametrize("family", ["smollm2", "qwen3", "llama3_2"])
def test_the_rules_decide_what_the_grammar_allows(family):
    write = setting(family)[0].syntax.write
    one, two = write([OSLO]), write([OSLO, LIMA])
    assert accepts(family, one, ONE_CALL)
    assert accepts(family, two, CallRules("required", True))
    assert accepts(family, "No.", CallRules("auto", False))
    for text in (two, "No.", "", one + " Done."):
        assert not accepts(family, text, ONE_CALL)
    for text in (
        one.replace("weather", "other"),
        one.replace('": "O', '":  "O'),
        write([Call("weather", {})]),
    ):
        assert not accepts(family, text, ANYTHING)


def test_a_schema_without_properties_takes_no_arguments():
    bare = tool("ping", {})
    del bare["function"]["parameters"]["properties"]
    write = setting("smollm2")[0].syntax.write
    assert accepts("smollm2", write([Call("ping", {})]), ONE_CALL, [bare])
    assert not accepts("smollm2", write([Call("ping", {"a": 1})]), ONE_CALL, [bare])


@pytest.mark.parametrize("family", UNESCAPED)
def test_a_reference_that_a_syntax_cannot_write_is_not_trained_on(family):
    call_format, _ = setting(family)
    closing = call_format.syntax.write([OSLO]).partition("Oslo")[2]
    for case in (QUOTING, example(Call("weather", {"city": closing}))):
        with pytest.raises(InputError, match="cannot write this call"):
            training_row(case, call_format)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_string_allows_no_control_token_and_no_padding(family):
    call_format, grammars = setting(family)
    size = len(call_format.tokenizer)
    matcher = grammars.matcher(call_format.grammar(example(), ONE_CALL))
    assert matcher.accept_string(call_format.syntax.write([OSLO]).partition("slo")[0])
    bitmask = grammars.full_bitmask(1)
    grammars.fill_along(matcher, [], bitmask, [0])
    allowed = allowed_tokens(bitmask[0], size + PADDING)
    control = FAMILIES[family][1] + FAMILIES[family][2][:2] + ["<|begin|>", "<|endoftext|>"]
    control = [each for each in control if each not in ('<|"|>', "<escape>")]  # they end it
    assert allowed.sum() > 500
    assert not allowed[call_format.tokenizer.convert_tokens_to_ids(control)].any()
    assert not allowed[size:].any()


def test_only_three_of_bfcls_references_are_out_of_reach(bfcl_folder):
    source = find_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    call_format = load_call_format(source)
    grammars, rules = Grammars(call_format, source.vocab_size), CallRules("required", True)
    rejected = [
        case.id
        for name in ("simple_python", "multiple", "parallel", "live_simple")
        for case in load_examples(str(bfcl_folder / f"BFCL_v4_{name}.json"))
        if grammars.bitmask_along(call_format.grammar(case, rules), call_format.target_ids(case))
        is None
    ]
    live = [f"live_simple_{number}-0" for number in ("71-35", "106-63", "112-68")]
    assert rejected == live


def test_the_grammar_cache_is_bounded_but_keeps_one_of_any_size(monkeypatch):
    monkeypatch.setattr("feasible_mass.grammar.grammars.CACHE_BYTES", 1)
    call_format, grammars = setting("smollm2")
    first, second = (call_format.grammar(example(tools=[tool(n, {})]), ONE_CALL) for n in "xy")
    compiled = grammars.compiled(first)
    assert grammars.compiled(first) is compiled
    grammars.compiled(second)
    assert grammars.compiled(first) is not compiled
