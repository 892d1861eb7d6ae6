"""The grammar against `jsonschema`, in both directions."""

import json
import math
import re
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from jsonschema.validators import validator_for

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Call
from feasible_mass.grammar.grammars import accepts
from feasible_mass.grammar.schema import validity
from feasible_mass.grammar.schema.patterns import found_in
from feasible_mass.grammar.schema.respelling import canonical_arguments
from feasible_mass.grammar.schema.simple import simplified
from feasible_mass.grammar.schema.standard import standard_schema
from feasible_mass.grammar.schema.validity import call_problem, matches

INTEGER, STRING, NULL = ({"type": kind} for kind in ("integer", "string", "null"))


def around(schema, **root):
    return standard_schema({"type": "object", "properties": {"x": schema}, **root})


def is_valid(value, root):
    root = meant(root)
    return validator_for(root, Draft202012Validator)(root).is_valid({"x": value})


def meant(schema):
    """What `jsonschema` must be told, so that it reads patterns and nulls as their authors do."""
    if not isinstance(schema, dict):
        return list(map(meant, schema)) if isinstance(schema, list) else schema
    told = {k: v if k in ("enum", "const") else meant(v) for k, v in schema.items()}
    if "pattern" in told:
        told["pattern"] = "(?a)" + told["pattern"]
    lists_null = isinstance(told.get("type"), list) and "null" in told["type"]
    if told.get("nullable") is True or (lists_null and "enum" in told):
        return {"anyOf": [told, NULL]}
    return told


def is_allowed(value, root):
    arguments = canonical_arguments({"x": value}, root)
    assert arguments == {"x": value}
    return accepts(root, strict_json.dumps(arguments))


def obj(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


PET = [obj("k", k={"const": "cat"}, a=INTEGER), obj("k", k={"const": "dog"}, a=STRING)]
EITHER = obj(a=INTEGER, b=INTEGER) | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}
DEFS = {"n": INTEGER, "tree": obj("v", v=INTEGER, kids={"items": {"$ref": "#/$defs/tree"}})}
CASES = {  # a schema, valid values, invalid values
    "python types": ({"type": "dict", "properties": {"a": {"type": "float"}}}, [{"a": 1.5}], [1]),
    "empty enum": ({"anyOf": [{"enum": []}, NULL]}, [None], ["a"]),
    "fractional bounds": (INTEGER | {"minimum": 0.5, "maximum": 2.5}, [1, 2.0], [0, 3]),
    "64 bits": (INTEGER | {"minimum": 0, "maximum": 2**64}, [0, 2**64], [-1, 2**64 + 1]),
    "items as a list": ({"type": "array", "items": [INTEGER, STRING]}, [[1, "a", 2]], [["a"]]),
    "minItems alone": ({"type": "array", "minItems": 2}, [[1, "a"]], [[1]]),
    "unique": ({"items": {"enum": ["a", "b"]}, "uniqueItems": True}, [["b", "a"]], [["a", "a"]]),
    "not, of an enum": ({"enum": [1, 2], "not": {"const": 2}}, [1], [2]),
    "not, as zod has it": ({"anyOf": [{"not": {}}, STRING]}, ["a"], [1]),
    "allOf": ({"allOf": [obj("a", a=INTEGER), obj(b=STRING)]}, [{"b": "", "a": 1}], [{"b": ""}]),
    "oneOf": ({"oneOf": PET}, [{"a": "", "k": "dog"}], [{"k": "cat", "a": ""}]),
    "siblings of $ref": ({"$ref": "#/$defs/n", "maximum": 3}, [3], [4, "a"]),
    "recursion": (
        {"$ref": "#/$defs/tree"},
        [{"kids": [{"v": 2}], "v": 1}],
        [{"v": 1, "kids": [{}]}],
    ),
    "multipleOf": (INTEGER | {"multipleOf": 5, "minimum": 1, "maximum": 20}, [5, 20], [0, 6]),
    "pattern and length": (
        STRING | {"pattern": "^a[b-c]+$", "maxLength": 3},
        ["abc"],
        ["abcc", "a"],
    ),
    "required, undeclared": (obj("b", a=INTEGER), [{"b": [1]}], [{"a": 1}]),
    "enum against type": (INTEGER | {"enum": ["1", 2]}, [2, 2.0], ["1"]),
    "properties and anyOf": (EITHER, [{"b": 1}, {"b": 1, "a": 2}], [{}, {"a": ""}]),
    "escapes in an enum": (
        {"enum": ['é"\n\x7f', {"a": [1, 2]}]},
        ['é"\n\x7f', {"a": [1, 2]}],
        ["é"],
    ),
    "escapes in a key": (obj(**{'é"\\': INTEGER}), [{'é"\\': 1}], [{'é"\\': ""}]),
    "small numbers": ({"type": "number", "exclusiveMinimum": 0}, [1e-05, 0.1234567, 1e300], [0]),
    "draft 4 bounds": (INTEGER | {"minimum": 0, "exclusiveMinimum": True}, [1], [0]),
    "escapes and length": (
        STRING | {"minLength": 2, "maxLength": 3},
        ['\n"', "é😀\0"],
        ["\n", "abcd"],
    ),
    "long strings": (STRING | {"maxLength": 2000}, ["a\n" * 1000], ["a\n" * 1000 + "a"]),
    "unanchored": (STRING | {"pattern": r"\d"}, ['"a1\n'], ["a"]),
    "long patterns": (
        STRING | {"pattern": r"^[\w-]{2,200}$"},
        ["a" * 200],
        ["a", "a" * 201, "a b", "éé"],
    ),
    "nullable": (INTEGER | {"nullable": True}, [None, 1], ["a"]),
    "nullable enum": (STRING | {"enum": ["a"], "nullable": True}, [None, "a"], ["b"]),
    "nullable $ref": ({"allOf": [{"$ref": "#/$defs/n"}], "nullable": True}, [None, 1], ["a"]),
    "not nullable": (INTEGER | {"nullable": False}, [1], [None]),
    "null beside an enum": ({"type": ["string", "null"], "enum": ["a"]}, [None, "a"], ["b"]),
    "ASCII classes": (STRING | {"pattern": r"^\d\w\D[\W]$"}, ["1_٣é"], ["٣a--", "1é--"]),
    "format": (STRING | {"format": "email"}, ["tomorrow"], [1]),
    "no properties": (obj(), [{"a": {"b": 1}}], [[]]),
    "a map": ({"type": "object", "additionalProperties": INTEGER}, [{"a": 1.0}], [{"a": ""}]),
    "keys from an enum": (obj() | {"propertyNames": {"enum": ["a"]}}, [{"a": 1}], [{"b": 1}]),
    "keys by pattern": (obj() | {"patternProperties": {"^x": NULL}}, [{"xy": None}], [{"xy": 1}]),
}


@pytest.mark.parametrize("name", CASES)
def test_each_kind_of_disagreement_is_rewritten_away(name):
    schema, valid, invalid = CASES[name]
    root = around(schema, **{"$defs": DEFS})
    assert not simplified(root).gaps
    for value in (*valid, *invalid):
        assert is_allowed(value, root) == is_valid(value, root) == (value in valid), value


@pytest.mark.parametrize(
    ("schema", "keyword", "valid"),
    [
        ({"items": INTEGER, "uniqueItems": True}, "uniqueItems", [1, 2]),
        (INTEGER | {"not": {"const": 1}}, "not", 2),
        (obj(a=INTEGER) | {"if": {"required": ["a"]}, "then": False}, "if", {}),
        ({"oneOf": [INTEGER, {"type": "number"}]}, "oneOf", 1.5),
        ({"type": "number", "multipleOf": 0.25}, "multipleOf", 0.5),
        (STRING | {"pattern": "^(?=.*1)[a-z1]+$"}, "pattern", "a1"),
        (STRING | {"pattern": r"\bcat\b"}, "pattern", "a cat"),
        (STRING | {"pattern": r"^\p{L}+$"}, "pattern", "é"),
        (STRING | {"pattern": "^a+b+$", "maxLength": 3}, "maxLength", "abb"),
        (obj(a=INTEGER) | {"dependentRequired": {"a": ["b"]}}, "dependentRequired", {}),
        ({"type": "array", "contains": INTEGER}, "contains", [1]),
    ],
)
def test_what_no_grammar_holds_is_named_and_costs_no_valid_value(schema, keyword, valid):
    assert simplified(around(schema)).gaps == [("#/properties/x", keyword)]
    assert is_allowed(valid, around(schema))


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        (STRING | {"minLength": 1, "maxLength": 2**31 - 1, "examples": "a", "$id": "#/x"}, "a", ""),
        (STRING | {"pattern": r"^(?<a>[^])\u{1F600}$"}, "\n😀", "a"),
        ({"type": "OBJECT", "properties": []}, {}, []),
        (obj(a=INTEGER | {"required": True}), {"a": 1}, {}),
    ],
)
def test_the_quirks_of_schema_generators(schema, valid, invalid):
    root = around(schema)
    for value in (valid, invalid):
        problem = call_problem([Call("t", {"x": value})], {"t": root})
        assert is_allowed(value, root) == (problem is None) == (value == valid)


def test_a_named_draft_keeps_its_own_rules():
    schema = {
        "items": [INTEGER, {"$ref": "#/definitions/n", "maximum": 0}],
        "additionalItems": False,
    }
    draft = {"$schema": "http://json-schema.org/draft-07/schema#", "definitions": {"n": INTEGER}}
    for value in ([1, 2], [1, 2, 3], [1, ""]):
        assert is_allowed(value, around(schema, **draft)) == (value == [1, 2])


def test_half_a_surrogate_pair_and_empty_parameters_are_rejected():
    for schema in (STRING, STRING | {"maxLength": 1}):
        assert accepts(around(schema), r'{"x": "\ud83d\ude00"}')
        assert not accepts(around(schema), r'{"x": "\ud83d"}')
    assert [accepts(standard_schema({}), t) for t in ("{}", "1", '{"a": 1}')] == [
        True,
        False,
        False,
    ]


def test_references_that_multiply_are_refused_quickly():
    doubling = {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)}
    with pytest.raises(InputError, match="past the limit"):
        around({"$ref": "#/$defs/d0"}, **{"$defs": doubling | {"d40": INTEGER}})


FLOATS = st.floats(allow_nan=False, allow_infinity=False) | st.decimals(-200, 200, places=2).map(
    float
)
BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")


@settings(max_examples=150)
@given(st.dictionaries(st.sampled_from(BOUNDS), FLOATS, min_size=1, max_size=2), st.lists(FLOATS))
def test_a_bounded_number_is_allowed_exactly_where_it_is_valid(bounds, values):
    near = [math.nextafter(b, towards) for b in bounds.values() for towards in (-1e308, b, 1e308)]
    root = around({"type": "number", **bounds})
    for value in (*values, *near, 0, -0.0):
        assert is_allowed(value, root) == is_valid(value, root), value


ATOMS = st.sampled_from(
    [
        "a",
        "b",
        ".",
        r"\d",
        r"\w",
        r"[^\W1]",
        r"\D",
        r"\s",
        '[^a"]',
        r"[\\b]",
        '"',
        "(a|b1)",
        "(ab*)",
        "(a*)",
        "é",
    ]
)
PIECES = st.tuples(ATOMS, st.sampled_from(["", "", "*", "+", "?", "{1,2}"])).map("".join)
PATTERNS = st.tuples(
    st.sampled_from(["", "^"]),
    st.lists(PIECES, max_size=3).map("".join),
    st.sampled_from(["", "$"]),
).map("".join)
TEXTS = st.text('ab1 "\\\té٣', max_size=4)


@settings(max_examples=100)
@given(
    st.lists(PATTERNS, min_size=1, max_size=2, unique=True).map("|".join),
    st.lists(TEXTS, min_size=10),
)
def test_a_pattern_means_what_it_means_to_re(pattern, texts):
    root = around(STRING | {"pattern": pattern})
    for text in texts:
        found = bool(re.search(pattern, text, re.ASCII))
        assert is_allowed(text, root) == matches(pattern, text) == found, text
        assert validity._fits(found_in(pattern), text) == found, text


@given(st.integers(-(10**9), 10**9), st.sampled_from(["0.01", "0.1", "0.05", "0.001", "2.5"]))
def test_a_decimal_multiple_is_valid_and_allowed(count, step):
    root = around({"type": "number", "multipleOf": float(step)})
    multiple, between = (float(Decimal(step) * (count + off)) for off in (0, Decimal("0.5")))
    assert is_allowed(multiple, root) and not call_problem(
        [Call("t", {"x": multiple})], {"t": root}
    )
    assert "not a multiple" in call_problem([Call("t", {"x": between})], {"t": root})


SENTENCE = "The printer on the second floor is jammed again this morning"


@pytest.mark.parametrize(
    ("pattern", "valid", "invalid"),
    [
        (r"^(\w+\s?)+$", SENTENCE, SENTENCE + "."),
        (r"^(a|a|aa)*$", "a" * 90, "a" * 90 + "!"),
        (r"^(\w{1,100} ?){1,100}$", SENTENCE, SENTENCE + "."),
        ("^/{id}$", "/{id}", "/"),
    ],
)
def test_a_pattern_that_backtracks_gets_its_answer(pattern, valid, invalid):
    as_a_key = obj() | {"patternProperties": {pattern: NULL}, "additionalProperties": False}
    for schema, value_of in ((STRING | {"pattern": pattern}, str), (as_a_key, lambda k: {k: None})):
        calls = ([Call("t", {"x": value_of(text)})] for text in (valid, invalid))
        assert [not call_problem(each, {"t": around(schema)}) for each in calls] == [True, False]
    assert is_allowed(valid, around(STRING | {"pattern": pattern}))


def test_a_pattern_that_no_bounded_search_can_answer_is_refused(monkeypatch):
    monkeypatch.setattr(validity, "MOST_SECONDS", 0.05)
    with pytest.raises(InputError, match="takes over"):
        matches(r"^(?=a)(a|a|aa)*\1$", "a" * 90 + "!")
    for pattern in ("^((a{1000}){1000}){1000}$", r"((\p{L}{1000}){1000}){1000}"):
        with pytest.raises(InputError, match="past the limit"):
            around(STRING | {"pattern": pattern})


KEYS, SMALL = st.sampled_from(["a", "type", "é"]), st.integers(0, 3)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 5) | st.sampled_from([1.5, 2.0]) | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner),
    max_leaves=4,
)


def typed(kind, **optional):
    return st.fixed_dictionaries({"type": st.just(kind)}, optional=optional)


def composites(inner):
    several = st.lists(inner, min_size=1, max_size=3)
    objects = st.fixed_dictionaries(
        {  # unless it says otherwise, an object that declares keys is closed on purpose
            "type": st.just("object"),
            "properties": st.dictionaries(KEYS, inner),
            "additionalProperties": st.booleans() | inner,
        },
        optional={"required": st.lists(KEYS, unique=True), "maxProperties": SMALL},
    )
    return (
        objects
        | typed("array", items=inner, prefixItems=several, minItems=SMALL, maxItems=SMALL)
        | typed("array", items=inner, uniqueItems=st.booleans())
        | st.dictionaries(st.sampled_from(["allOf", "anyOf", "oneOf"]), several, max_size=2)
        | st.fixed_dictionaries({"not": inner})
    )


SCHEMAS = st.recursive(
    typed("string", minLength=SMALL, maxLength=SMALL, pattern=PATTERNS, nullable=st.booleans())
    | typed("integer", minimum=SMALL, exclusiveMaximum=SMALL, multipleOf=st.integers(1, 3))
    | typed(["number", "null", "boolean"], minimum=SMALL, enum=st.lists(VALUES))
    | st.fixed_dictionaries({"enum": st.lists(VALUES)}, optional={"nullable": st.booleans()})
    | st.just({"$ref": "#/$defs/n"}),
    composites,
    max_leaves=5,
)


def likely(schema):
    """Values of which a fair share are valid."""
    if not isinstance(schema, dict):
        return VALUES
    options = [likely(s) for key in ("allOf", "anyOf", "oneOf") for s in schema.get(key, [])]
    options += map(st.just, schema.get("enum", []))
    if "properties" in schema:
        optional = {key: likely(child) for key, child in schema["properties"].items()}
        options.append(st.fixed_dictionaries({}, optional=optional))
    if schema.get("type") == "array":
        options.append(st.lists(likely(schema.get("items")), max_size=3))
    return st.one_of(*options, {"string": TEXTS}.get(str(schema.get("type")), SMALL), VALUES)


@settings(max_examples=300)
@given(SCHEMAS, st.data())
def test_valid_values_are_allowed_and_others_only_where_a_gap_is_named(schema, data):
    root = around(schema, **{"$defs": {"n": INTEGER}})
    for value in data.draw(st.lists(likely(schema), min_size=6, max_size=10)):
        assert is_valid(value, root) == (not call_problem([Call("t", {"x": value})], {"t": root}))
        if is_valid(value, root):
            assert is_allowed(value, root)
        elif not simplified(root).gaps:
            assert not is_allowed(value, root)
            assert not accepts(root, json.dumps({"x": value}))
