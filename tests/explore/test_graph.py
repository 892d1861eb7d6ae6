import json
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.records import Call
from feasible_mass.explore.languages import read_language
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.formats.syntaxes import HERMES
from feasible_mass.grammar.grammars import ebnf_accepts
from tests.builders import LIMA, OSLO, WEATHER
from tests.tiny import tiny_tokenizer

PATTERNS = st.recursive(
    st.sampled_from(["a", "b", '"', "[ab]", "[^a]", "a{2}", "b{1,2}"]),
    lambda inner: (
        st.builds("{}{}".format, inner, inner)
        | st.builds("({}|{})".format, inner, inner)
        | st.builds("({}){}".format, inner, st.sampled_from("*+?"))
    ),
    max_leaves=5,
)
TREE = {
    "properties": {
        "tag": {"enum": ["x", "y"]},
        "kids": {"type": "array", "items": {"$ref": "#"}},
        "size": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
    }
}
SUMS = r"""root ::= sum "." # the end
sum ::= sum "+" term | term
term ::= [0-9]{1,2} | "\u0028" sum ")"
"""


def lit(kind, grammar, text, call_format=None, rules=None):
    graph = read_language(kind, grammar, call_format, rules).graph
    return [graph.drawing()["states"][number]["label"] for number in graph.states_after(text)]


@given(PATTERNS, st.text('ab"', max_size=4))
def test_a_regexs_grammar_and_graph_agree_with_re(pattern, text):
    matches = bool(re.fullmatch(pattern, text))
    grammar = read_language("regex", f"^{pattern}$", None, None).grammar["grammar"]
    assert ebnf_accepts(grammar, text) == matches
    assert ("!" in lit("regex", f"{pattern}(!|;;)", text + "!")) == matches


@pytest.mark.parametrize(
    ("kind", "grammar", "text", "labels"),
    [
        ("regex", r"\d{2}-[a-f]+", "42", [r"\d{2}"]),
        ("regex", r"\d{2}-[a-f]+", "42-c", ["[a-f]+"]),
        ("regex", r"\d{2}-[a-f]+", "423", []),
        ("regex", r"^yes$|\Ano\Z", "n", ["no"]),
        ("regex", "/api/{id}", "/api/{", ["/api/{id}"]),
        ("ebnf", 'root ::= "{2024}"', "{2", ["{2024}"]),
        ("ebnf", SUMS, "1+(", ["sum", "sum", "term", "("]),
        ("ebnf", SUMS, "1+(2).", ["."]),
        ("schema", json.dumps(TREE), '{"tag": "y', ['"y"']),
        ("schema", json.dumps(TREE), '{"tag": "y", "si', ['"size":']),
        ("schema", json.dumps(TREE), '{"size": nu', ["null"]),
        ("schema", json.dumps(TREE), '{"kids": [{}, {"size": 3', ["nested value", "integer"]),
        ("schema", '{"type": "array", "items": {"type": "string"}}', '["a", "b]', ["string"]),
    ],
)
def test_the_states_that_a_text_lights(kind, grammar, text, labels):
    assert lit(kind, grammar, text) == labels


@pytest.mark.parametrize("order", ["schema", "any"])
def test_every_beginning_of_a_turn_lights_a_state(order):
    backwards = Call("weather", {"unit": "°C", "city": "Oslo"})
    text = HERMES.write([backwards if order == "any" else OSLO, LIMA])
    call_format = replace(CallFormat.of(tiny_tokenizer("smollm2")), key_order=order)
    how = call_format, CallRules("required", True)
    reply = json.dumps({"jsonrpc": "2.0", "result": {"tools": [WEATHER]}})
    assert all(lit("tools", reply, text[:end], *how) for end in range(1, len(text) + 1))
    assert lit("tools", reply, text[: text.index("3") + 1], *how) == ["integer"]


def test_in_any_order_each_key_is_drawn_once_and_in_its_own_letters():
    call_format = replace(CallFormat.of(tiny_tokenizer("smollm2")), key_order="any")
    schema = json.dumps(
        {"properties": TREE["properties"] | {"é東😀": {"properties": {"a": {"const": "東"}}}}}
    )
    states = read_language("schema", schema, call_format, None).graph.drawing()["states"]
    labels = [state["label"] for state in states]
    assert (
        labels.count('"é東😀":') == labels.count('"a":') == labels.count('"東"') == 2
    )  # and nested
    text = '{"kids": [{"size": 3, "tag": "y'
    assert lit("schema", schema, text, call_format) == ["nested value", '"y"']


def test_a_grammar_too_large_to_draw_has_no_graph():
    assert read_language("regex", "(a|bb)" * 400, None, None).graph is None
