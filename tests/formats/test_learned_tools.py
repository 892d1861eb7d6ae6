"""The template of a specialist, as plain `transformers` renders it."""

from copy import deepcopy
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from feasible_mass.core.call_rules import CallRules
from feasible_mass.data.messages import assistant_turn
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.formats.syntaxes import HERMES, LLAMA
from feasible_mass.formats.templates import PromptStyle
from feasible_mass.grammar.grammars import Grammars
from tests.builders import LIMA, OSLO, WEATHER, example, tool
from tests.tiny import tiny_tokenizer

SCHEMA = WEATHER["function"]["parameters"]
ASKED = example().messages
TEXTS = st.text() | st.sampled_from(["{{ 7 * 7 }}", "%} {% endraw", "\\u0041\\", "\r\n\"'", "#}"])
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=6,
)


def specialist(family="smollm2", syntax=HERMES, learned=None):
    style = PromptStyle(learned=learned or {"weather": [SCHEMA]}, syntax=syntax)
    return CallFormat.of(tiny_tokenizer(family), style=style)


def prompt(tokenizer, tools, messages=ASKED):
    return tokenizer.apply_chat_template(
        messages, tools=tools, add_generation_prompt=True, tokenize=False
    )


@pytest.mark.parametrize("family", ["smollm2", "qwen2_5", "llama3_1", "gemma"])
def test_only_new_or_changed_tools_are_listed(family, tmp_path):
    specialist(family).tokenizer.save_pretrained(tmp_path)
    saved, bare = AutoTokenizer.from_pretrained(tmp_path), prompt(tiny_tokenizer(family), None)
    reordered = {"name": "weather", "parameters": dict(reversed(SCHEMA.items()))}
    assert prompt(saved, [WEATHER]) == prompt(saved, [reordered]) == prompt(saved, None) == bare

    listed = prompt(saved, [WEATHER, tool("tides", {"harbour": {"type": "string"}})])
    assert '"tides":\n- "harbour": optional string' in listed and '"weather"' not in listed
    changed = deepcopy(WEATHER)
    changed["function"]["parameters"]["properties"]["unit"]["enum"].append("K")
    assert '"°F", "K"]' in prompt(saved, [changed])


@pytest.mark.parametrize("syntax", [HERMES, LLAMA])
@pytest.mark.parametrize("family", ["smollm2", "qwen2_5"])
def test_the_syntax_survives_saving_and_holds_the_laws(family, syntax):
    trained = specialist(family, syntax)
    loaded = CallFormat.of(deepcopy(trained.tokenizer))
    assert (loaded.syntax, loaded.tool_prompt) == (syntax, "none")
    assert loaded.tokenizer.chat_template == trained.tokenizer.chat_template

    both = example(OSLO, LIMA)
    target = loaded.target_ids(both)
    assert syntax.parse(loaded.text(target)) == [OSLO, LIMA]
    grammar = loaded.grammar(both, CallRules("auto", True))
    assert Grammars(loaded, len(loaded.tokenizer)).bitmask_along(grammar, target) is not None
    later = [*ASKED, assistant_turn([OSLO, LIMA]), {"role": "tool", "content": "warm"}]
    row = loaded.prompt_ids(both) + target
    assert loaded.prompt_ids(replace(both, messages=later))[: len(row)] == row


@given(TEXTS.filter(bool), VALUES)
def test_any_schema_stays_data_in_the_template(name, value):
    offered = tool(name, {"x": {"const": value}})
    tokenizer = specialist(learned={name: [offered["function"]["parameters"]]}).tokenizer
    assert prompt(tokenizer, [offered]) == prompt(tokenizer, None)
    assert prompt(tokenizer, [tool(name, {"x": {"const": [value]}})]) != prompt(tokenizer, None)
