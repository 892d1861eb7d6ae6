import json
from dataclasses import replace
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.config import Config
from feasible_mass.core.records import Call
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.grammar.grammars import Grammars
from feasible_mass.training.tool_prompt import CALLS_FOR_A_TOKEN, prompt_style, with_tool_tokens
from tests.builders import LIMA, OSLO, WEATHER, example, tool
from tests.tiny import FAMILIES, tiny_tokenizer

STOP = {"type": "object", "properties": {"place": {"type": "string"}, "tags": {"type": "array"}}}
TRIP = tool("trip", {"stops": {"type": "array", "items": STOP}, "notes": {"type": "object"}})
TOOLS, NEW = [WEATHER, TRIP], tool("tides", {"city": {"type": "string"}})
SEEN = [OSLO, LIMA, Call("trip", {"stops": [{"place": "a", "tags": []}], "notes": {"x": 1}})]
KINDS = [("smollm2", "hermes"), ("smollm2", "llama"), ("qwen2_5", "hermes"), ("llama3_2", "llama")]

TEXT = st.lists(
    st.sampled_from(
        ['"city": "', '", "days": ', "}}", "<tool_call>", "<|im_end|>", "\\", "\n", " "]
    )
    | st.text(max_size=3),
    max_size=4,
).map("".join)
STOPS = st.lists(st.fixed_dictionaries({}, optional={"place": TEXT, "tags": st.lists(TEXT)}))
NOTES = st.dictionaries(TEXT | st.just("place"), TEXT | st.none() | st.integers(), max_size=2)
CALLS = st.one_of(
    st.fixed_dictionaries({"city": TEXT}, optional={"days": st.integers(-9, 99)}).map(
        lambda arguments: Call("weather", arguments)
    ),
    st.fixed_dictionaries({}, optional={"stops": STOPS, "notes": NOTES}).map(
        lambda arguments: Call("trip", arguments)
    ),
)


def plain_format(family, syntax="hermes", bare=True):
    style = prompt_style("none", TOOLS, Config.of({"call_syntax": syntax}))
    return CallFormat.of(tiny_tokenizer(family), style=replace(style, is_bare=bare))


@cache
def specialist(family, syntax="hermes", is_rare=False):
    seen = [example(each, tools=TOOLS) for each in SEEN] * (1 if is_rare else CALLS_FOR_A_TOKEN)
    call_format, _ = with_tool_tokens(plain_format(family, syntax), seen, None)
    return call_format, Grammars(call_format, len(call_format.tokenizer))


def asking(text, *calls, tools=TOOLS):
    return replace(example(*calls, tools=tools), messages=[{"role": "user", "content": text}])


@pytest.mark.parametrize(("family", "syntax"), KINDS)
@given(st.lists(CALLS, min_size=1, max_size=2), st.booleans())
def test_a_target_spells_its_calls_and_the_grammar_takes_it(family, syntax, calls, is_rare):
    (call_format, grammars), asked = (
        specialist(family, syntax, is_rare),
        example(*calls, tools=TOOLS),
    )
    target = call_format.target_ids(asked)
    assert call_format.syntax.parse(call_format.text(target)) == calls
    grammar = call_format.grammar(asked, CallRules("auto", parallel_tool_calls=True))
    assert grammars.bitmask_along(grammar, target) is not None


def test_a_tool_with_few_calls_keeps_its_name_in_plain_tokens():
    call_format, _ = specialist("smollm2", is_rare=True)
    target, encode = call_format.target_ids(example(OSLO)), call_format.tokenizer.encode
    fixed = '<tool_call>\n{"name": "', '", "arguments": {', '"city": "', '"}}\n</tool_call>'
    opening, middle, key, close = map(call_format.tool_tokens.get, fixed)
    assert target[:-1] == [opening, *encode("weather"), middle, key, *encode("Oslo"), close]


def test_each_fixed_piece_is_one_token_and_keys_follow_the_request():
    call_format, _ = specialist("smollm2", "llama")

    def pieces(text):
        target = call_format.target_ids(asking(text, LIMA))
        return [call_format.text([at]) for at in target if at in call_format.tool_tokens.values()]

    opening = '{"name": "weather", "parameters": {'
    assert pieces("Lima, for 3 days") == [opening, '"city": "', '", ', '"days": ']
    for text, keys in {
        "3 days in lima": ["days", "city"],
        "13 days in Lima": ["city", "days"],
    }.items():
        written = call_format.text(call_format.target_ids(asking(text, LIMA)))
        assert list(json.loads(written)["parameters"]) == keys


@pytest.mark.parametrize(("family", "syntax"), KINDS)
def test_no_text_encodes_to_a_tool_token_once_saved_either(family, syntax, tmp_path):
    call_format, _ = specialist(family, syntax)
    call_format.tokenizer.save_pretrained(tmp_path)
    saved, base = AutoTokenizer.from_pretrained(tmp_path), tiny_tokenizer(family)
    assert len(saved) == len(base) and saved.get_added_vocab() == base.get_added_vocab()
    own = call_format.tool_tokens
    assert len(own) > 5
    for text, at in own.items():
        assert saved.decode([at]) == text
        for said in (text, f"x{text}", base.decode([at])):  # the last is what its id used to spell
            ids = saved.encode(said, add_special_tokens=False)
            assert saved.decode(ids) == said and not {*ids} & {*own.values()}


def test_a_tokenizer_that_looks_up_whole_words_reaches_no_tool_token():
    plain = plain_format("llama3_2", "llama")
    plain.tokenizer.backend_tokenizer.model.ignore_merges = True
    call_format, _ = with_tool_tokens(
        plain, [example(each, tools=TOOLS) for each in SEEN] * 200, None
    )
    assert call_format.tool_tokens
    for text, at in call_format.tool_tokens.items():
        assert at not in call_format.tokenizer.encode(text)


def test_a_tool_that_was_not_learned_is_written_in_plain_tokens():
    call_format, _ = specialist("qwen2_5")
    call = Call("tides", {"city": "Oslo"})
    target = call_format.target_ids(example(call, tools=[*TOOLS, NEW]))
    assert target[:-1] == call_format.tokenizer.encode(call_format.syntax.write([call]))


@pytest.mark.parametrize("family", FAMILIES)
def test_the_bare_prompt_loses_only_the_stock_system_text(family):
    bare, stock = (plain_format(family, bare=each) for each in (True, False))
    asked = asking("Hi")
    system = replace(asked, messages=[{"role": "system", "content": "Be brief."}, *asked.messages])
    for kept in (system, asking("Hi", tools=[*TOOLS, NEW])) if family != "gemma" else ():
        assert bare.prompt(kept) == stock.prompt(kept)
    if family in ("smollm2", "qwen2_5"):
        assert "You are" in stock.prompt(asked)
        assert bare.prompt(asked) == "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    else:
        assert stock.prompt(asked).endswith(bare.prompt(asked).removeprefix("<|begin|>"))
