"""A learned tool as frameworks respell it."""

import json
from dataclasses import replace
from typing import Literal

import jsonschema
import pytest
from agents.strict_schema import ensure_strict_json_schema
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.records import Call
from feasible_mass.data.messages import assistant_turn
from feasible_mass.grammar.grammars import Grammars
from feasible_mass.grammar.schema.respelling import as_learned, fitted
from tests.builders import example, tool
from tests.formats.test_learned_tools import prompt, specialist

PLACE = {"type": "object", "properties": {"x": {"type": "number"}, "name": {"type": "string"}}}
TIMER = tool(
    "timer",
    {
        "minutes": {"type": "integer"},
        "label": {"type": "string"},
        "sound": {"enum": ["bell", "beep"]},
        "at": PLACE | {"required": ["x"]},
    },
    ["minutes"],
)
LEARNED = TIMER["function"]["parameters"]


class Place(BaseModel):
    name: str | None = None
    x: float


class Timer(BaseModel):
    """Starts a timer."""

    at: Place | None = None
    sound: Literal["beep", "bell"] | None = None
    label: str | None = None
    minutes: int


SPELLINGS = {
    "sorted": json.loads(json.dumps(LEARNED, sort_keys=True)),
    "closed": LEARNED | {"additionalProperties": False, "title": "Timer"},
    "pydantic": Timer.model_json_schema(),
    "agents": ensure_strict_json_schema(Timer.model_json_schema()),
}
ARGUMENTS = st.fixed_dictionaries(
    {"minutes": st.integers(0, 99)},
    optional={
        "label": st.text("ab ", max_size=3),
        "sound": st.sampled_from(["bell", "beep"]),
        "at": st.fixed_dictionaries({"x": st.just(1.5)}, optional={"name": st.just("den")}),
    },
)


def offered(schema):
    return {"type": "function", "function": {"name": "timer", "strict": True, "parameters": schema}}


@pytest.fixture(scope="module")
def grammars():
    call_format = specialist(learned={"timer": [LEARNED]})
    return call_format, Grammars(call_format, len(call_format.tokenizer))


@pytest.mark.parametrize("schema", SPELLINGS.values(), ids=SPELLINGS)
@given(arguments=ARGUMENTS)
def test_the_model_sees_and_writes_what_it_learned_and_the_call_fits(grammars, schema, arguments):
    call_format, compiled = grammars
    jsonschema.validate(as_sent := fitted(arguments, schema), schema)
    assert fitted(as_sent, LEARNED) == arguments

    def turn(tool, arguments):
        asked = example(call := Call("timer", arguments), tools=[tool])
        history = [assistant_turn([call]), {"role": "tool", "content": "ok"}]
        return replace(asked, messages=[*asked.messages, *history])

    own, sent = turn(TIMER, arguments), turn(offered(schema), as_sent)
    assert call_format.prompt_ids(sent) == call_format.prompt_ids(own)
    assert call_format.target_ids(sent) == (target := call_format.target_ids(own))
    assert compiled.bitmask_along(call_format.grammar(sent, CallRules("auto")), target) is not None


@pytest.mark.parametrize("schema", SPELLINGS.values(), ids=SPELLINGS)
def test_the_saved_template_knows_them_too(grammars, schema):
    tokenizer = grammars[0].tokenizer
    assert prompt(tokenizer, [offered(schema)]) == prompt(tokenizer, None)


@pytest.mark.parametrize(
    "change",
    [{"minutes": {"type": "string"}}, {"sound": {"enum": ["bell"]}}, {"snooze": {"type": "null"}}],
)
def test_other_names_types_or_values_make_another_tool(grammars, change):
    schema = LEARNED | {"properties": LEARNED["properties"] | change}
    assert as_learned(schema, LEARNED) is None
    assert '"timer"' in prompt(grammars[0].tokenizer, [offered(schema)])


def test_the_limits_that_were_sent_hold(grammars):
    call_format, compiled = grammars
    limited = LEARNED["properties"] | {"minutes": {"type": "integer", "maximum": 9}}
    for minutes in (9, 10):
        asked = example(Call("timer", {"minutes": minutes}), tools=[tool("timer", limited)])
        grammar = call_format.grammar(asked, CallRules("auto"))
        masks = compiled.bitmask_along(grammar, call_format.target_ids(asked))
        assert (masks is not None) == (minutes == 9)
