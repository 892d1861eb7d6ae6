"""The grammars of the syntaxes that are not JSON, against `jsonschema`."""

from itertools import permutations, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feasible_mass.core.records import Call
from feasible_mass.formats.syntaxes import SYNTAXES
from feasible_mass.grammar.grammars import ebnf_accepts
from feasible_mass.grammar.schema.respelling import canonical_arguments
from feasible_mass.grammar.schema.simple import simplified
from feasible_mass.grammar.schema_grammar import rules_of
from tests.engine.test_any_order import matcher_of_grammar, takes, with_keys
from tests.schema.test_agreement import (
    CASES,
    DEFS,
    INTEGER,
    SCHEMAS,
    STRING,
    around,
    is_valid,
    likely,
    obj,
)

NAMES = ["qwen_xml", "gemma4", "lfm2"]
each_syntax = pytest.mark.parametrize("name", NAMES)


def allows(syntax, root, text, is_ordered=True):
    call = text.removeprefix(syntax.before).removesuffix(syntax.after)
    grammar = syntax.call_grammar("t", simplified(root).schema, bounded=False)
    if not is_ordered:
        return takes(matcher_of_grammar(grammar), call)
    arguments = call.removeprefix(syntax.head("t")).removesuffix(syntax.tail)
    return ebnf_accepts(rules_of(grammar["elements"][1]).ebnf, arguments)


def check(syntax, root, value, is_ordered):
    text = syntax.write([Call("t", canonical_arguments({"x": value}, root))])
    (call,) = syntax.parse(text, {"t": root})
    if is_valid(value, root):
        assert allows(syntax, root, text, is_ordered), text
    if allows(syntax, root, text, is_ordered) and not simplified(root).gaps:
        assert is_valid(call.arguments["x"], root), text
    if not syntax.arguments.after_value:
        assert call.arguments == {"x": value}


@each_syntax
def test_each_kind_of_schema_in_each_spelling(name):
    for (schema, valid, invalid), variant in product(CASES.values(), SYNTAXES[name].variants()):
        for value in (*valid, *invalid):
            check(variant, around(schema, **{"$defs": DEFS}), value, True)


@settings(max_examples=250)
@given(st.sampled_from(NAMES), SCHEMAS, st.booleans(), st.data())
def test_valid_values_are_allowed_and_what_is_allowed_is_valid(name, schema, is_ordered, data):
    syntax = data.draw(st.sampled_from(list(SYNTAXES[name].variants())))
    for value in data.draw(st.lists(likely(schema), min_size=6, max_size=10)):
        check(syntax, around(schema, **{"$defs": {"n": INTEGER}}), value, is_ordered)


@each_syntax
def test_keys_come_once_each_and_in_the_order_that_is_asked_for(name):
    syntax, root = SYNTAXES[name], obj("b", c=INTEGER, b=INTEGER, a=INTEGER)
    own_order = "abc" if name == "gemma4" else "cba"
    for keys in (each for size in range(5) for each in product("abcd", repeat=size)):
        is_whole = len(set(keys)) == len(keys) and "b" in keys and "d" not in keys
        is_in_order = list(keys) == [key for key in own_order if key in keys]
        assert allows(syntax, root, with_keys(syntax, keys), False) == is_whole
        assert allows(syntax, root, with_keys(syntax, keys), True) == (is_whole and is_in_order)


@each_syntax
def test_a_wide_object_takes_any_order_and_keeps_its_required_keys(name):
    syntax, root = SYNTAXES[name], obj(["k7", "k30"], **{f"k{n}": INTEGER for n in range(40)})
    for keys in permutations(["k7", "k30", "k0", "k39"], 3):
        assert allows(syntax, root, with_keys(syntax, keys), False) == ({"k7", "k30"} < {*keys})
    assert not allows(syntax, root, with_keys(syntax, ["k7", "k0", "k30", "k0"]), False)


@each_syntax
def test_many_required_keys_take_any_order(name):
    syntax, keys = SYNTAXES[name], [f"k{n}" for n in range(12)]
    root = obj(keys, **dict.fromkeys(keys, INTEGER))
    assert allows(syntax, root, with_keys(syntax, reversed(keys)), False)
    assert not allows(syntax, root, with_keys(syntax, keys[1:]), False)


@each_syntax
def test_an_undeclared_key_comes_once_in_any_order(name):
    syntax, root = SYNTAXES[name], obj() | {"additionalProperties": INTEGER}
    assert allows(syntax, root, with_keys(syntax, ["a", "ab"]), False)
    assert not allows(syntax, root, with_keys(syntax, ["a", "ab", "a"]), False)


@each_syntax
def test_a_declared_key_cannot_pass_for_another(name):
    syntax, root = SYNTAXES[name], obj(ab={"type": "null"}) | {"additionalProperties": INTEGER}
    found = [allows(syntax, root, with_keys(syntax, [key])) for key in ("a", "ab", "abc", "b")]
    assert found == [True, False, True, True]


@pytest.mark.parametrize("name", ["qwen_xml", "gemma4"])
@pytest.mark.parametrize("string", [STRING, STRING | {"minLength": 1}])
def test_a_string_without_escapes_cannot_run_past_its_end(name, string):
    syntax, root = SYNTAXES[name], obj(a=string, b=INTEGER)
    assert allows(syntax, root, syntax.write([Call("t", {"a": "x\n'\"\\", "b": 1})]))
    assert not allows(syntax, root, syntax.write([Call("t", {"a": "x", "b": "y"})]))
