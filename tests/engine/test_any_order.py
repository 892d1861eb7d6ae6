"""Keys in any order, against `jsonschema` and against a listing of every valid text."""

import json
import random
from dataclasses import replace
from functools import cache
from itertools import chain, combinations, permutations, product

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from xgrammar import GrammarCompiler, GrammarMatcher, TokenizerInfo, allocate_token_bitmask

from feasible_mass import FeasibleMassProcessor, ToolCaller
from feasible_mass.core import strict_json
from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.records import Call
from feasible_mass.engine.log_z import allowed_tokens
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.formats.syntaxes import SYNTAXES
from feasible_mass.grammar.any_order import AnyOrderMatcher, KeyRules
from feasible_mass.grammar.grammars import Grammars, accepted_part, ebnf_accepts, structural_tag
from feasible_mass.grammar.matcher import Vocabulary
from feasible_mass.grammar.schema.respelling import canonical_arguments
from feasible_mass.grammar.schema.simple import simplified
from feasible_mass.grammar.tags import in_any_order, json_value
from tests.builders import OSLO, WEATHER, example, read_lines, record, tool, write_lines
from tests.schema.test_agreement import INTEGER, SCHEMAS, around, is_valid, likely, meant
from tests.tiny import tiny_tokenizer

# Single bytes, and tokens that cross keys, values and objects.
WORDS = [bytes([byte]) for byte in range(256)]
WORDS += [
    b'{"',
    b'": ',
    b'", "',
    b"}}",
    b'"}',
    b"}, ",
    b"ab",
    b'a": 1, "a',
    b'1, "b": 1}',
    b', "a"',
]
WORDS += [b'": {"', b"1}", b"1,", b'"a": 1, "b": 1, "a"', b'b"', b"{}", b'": "x', b"xy"]
WORDS += [b" a", b"a=1", b"1)", b",a:", b"1\n</parameter>\n<p", b"=a>\n", b"</f"]
STOP = len(WORDS)


@cache
def compiler():
    return GrammarCompiler(TokenizerInfo([*WORDS, b"<stop>"], stop_token_ids=[STOP]), max_threads=1)


def matcher_of(root):
    return matcher_of_grammar(json_value(simplified(root).schema))


def matcher_of_grammar(ordered):
    grammar = in_any_order(ordered)
    matcher = GrammarMatcher(compiler().compile_structural_tag(structural_tag(grammar)))
    return AnyOrderMatcher(matcher, KeyRules(grammar), Vocabulary([*WORDS, b"<stop>"], [STOP]))


def mask_of(matcher):
    matcher.fill_next_token_bitmask(bitmask := allocate_token_bitmask(1, STOP + 1), 0)
    return allowed_tokens(bitmask, STOP + 1)[0].nonzero()[:, 0].tolist()


def takes(matcher, text):
    return accepted_part(matcher, tokens := [*text.encode(), STOP]) == tokens


def closed(required=(), more=None, **properties):
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return schema | {"additionalProperties": False} | (more or {})


def objects(**values):
    """Every object of these keys and values, in every order."""
    sets = chain.from_iterable(combinations(values, n) for n in range(len(values) + 1))
    for keys in chain.from_iterable(map(permutations, sets)):
        yield from (dict(zip(keys, v, strict=True)) for v in product(*map(values.get, keys)))


ONE, X, XY = {"enum": [1]}, {"enum": ["x"]}, {"type": "string", "pattern": "^xy?$"}
FINITE = {
    "flat": (closed("b", a=ONE, ab=X, b=ONE), objects(a=[1], ab=["x"], b=[1])),
    "nested": (
        closed("a", a=closed("b", a=ONE, b=ONE), b=ONE),
        objects(a=list(objects(a=[1], b=[1])), b=[1]),
    ),
    "counted": (
        closed("b", {"minProperties": 2, "maxProperties": 2}, a=ONE, ab=ONE, b=ONE),
        objects(a=[1], ab=[1], b=[1]),
    ),
    "a union": (
        {"anyOf": [closed("ab", a=ONE, b=ONE), closed("a", a=X, ab=ONE)]},
        objects(a=[1, "x"], ab=[1], b=[1]),
    ),
    "a union that an inner object decides": (
        {"anyOf": [closed(a=closed("a", a=ONE), b=XY), closed(a=closed(a=ONE), b=X, ab=ONE)]},
        objects(a=[{}, {"a": 1}], ab=[1], b=["x", "xy"]),
    ),
    "in a list": (
        closed("a", a={"type": "array", "maxItems": 2, "items": closed("b", a=ONE, b=ONE)}),
        objects(a=[list(v) for n in range(3) for v in product(objects(a=[1], b=[1]), repeat=n)]),
    ),
}


def check_every_mask(matcher, texts):
    starts = {text[:n] for text in texts for n in range(len(text) + 1)}
    assert len(texts) > 2
    for start in starts:
        assert all(map(matcher.accept_token, start))
        expected = [at for at, word in enumerate(WORDS) if start + word in starts]
        assert mask_of(matcher) == expected + [STOP] * (start in texts), start
        matcher.rollback(len(start))


@pytest.mark.parametrize("name", FINITE)
def test_each_mask_is_exactly_the_tokens_that_lead_to_a_valid_text(name):
    schema, candidates = FINITE[name]
    valid = filter(Draft202012Validator(schema).is_valid, candidates)
    check_every_mask(matcher_of(schema), {json.dumps(each).encode() for each in valid})


def with_keys(syntax, keys):
    """A call of the tool `t`, with a 1 under each of the keys."""
    members = syntax.arguments
    pairs = (f"{members.before_key}{key}{members.colon}1{members.after_value}" for key in keys)
    return syntax.head("t") + members.open + members.comma.join(pairs) + members.close + syntax.tail


@pytest.mark.parametrize("name", ["qwen_xml", "gemma4", "lfm2"])
def test_the_masks_are_exact_in_the_other_notations_too(name):
    syntax = SYNTAXES[name]
    schema = closed("b", {"maxProperties": 3}, a=ONE, ab=ONE, b=ONE, é=ONE, è=ONE)
    orders = chain.from_iterable(permutations(schema["properties"], n) for n in range(4))
    texts = {with_keys(syntax, keys).encode() for keys in orders if "b" in keys}
    grammar = syntax.call_grammar("t", simplified(schema).schema, bounded=False)
    check_every_mask(matcher_of_grammar(grammar), texts)


def shuffled(value, rng):
    if isinstance(value, dict):
        return {key: shuffled(value[key], rng) for key in rng.sample(list(value), len(value))}
    return [shuffled(each, rng) for each in value] if isinstance(value, list) else value


@settings(max_examples=150)
@given(SCHEMAS, st.data())
def test_valid_values_are_taken_in_any_order_and_a_walk_never_gets_stuck(schema, data):
    root, rng = around(schema, **{"$defs": {"n": INTEGER}}), random.Random(0)
    simple, matcher = simplified(root), matcher_of(root)
    for value in data.draw(st.lists(likely(schema), min_size=6, max_size=10)):
        written = canonical_arguments({"x": value}, root)
        if "enum" not in str(simple.schema):  # a constant has one spelling
            written = shuffled(written, rng)
        if is_valid(value, root) or not simple.gaps:
            assert takes(matcher, strict_json.dumps(written)) == is_valid(value, root)
    text = b""
    while len(text) < 60 and not matcher.is_terminated():
        allowed = mask_of(matcher)
        likelier = [t for t in allowed if t == STOP or set(WORDS[t]) <= set(b'"a1,:}]{ xtype')]
        token = rng.choice(likelier or allowed)
        assert matcher.accept_token(token)
        text += b"" if token == STOP else WORDS[token]
    if matcher.is_terminated() and not simple.gaps:
        assert Draft202012Validator(meant(root)).is_valid(strict_json.loads(text.decode()))


def test_a_map_takes_no_key_twice_however_it_is_spelled():
    matcher = matcher_of(around({"type": "object"}))
    assert takes(matcher, '{"x": {"b": {"b": 1}, "a": 1, "a\\"": 1}}')
    assert not takes(matcher, '{"x": {"a": 1, "a": 1}}')
    assert not takes(matcher, '{"x": {"a": 1, "\\u0061": 1}}')


@pytest.mark.parametrize("syntax", ["hermes", "llama", "mistral", "phi4_mini"])
@pytest.mark.parametrize("bounded", [False, True])
def test_a_turn_of_several_calls_or_a_reply(syntax, bounded):
    wide = tool("wide", {f"k{n}": INTEGER for n in range(40)}, ["k7"])
    call_format = CallFormat.of(tiny_tokenizer("smollm2"))
    call_format = replace(
        call_format, syntax=SYNTAXES[syntax], bounded_whitespace=bounded, key_order="any"
    )
    grammar = call_format.grammar(example(tools=[WEATHER, wide]), CallRules("auto", True))
    grammars = Grammars(call_format, len(call_format.tokenizer))

    def allows(text):
        tokens = [*call_format.encode_continuation(text), call_format.stop_ids[0]]
        return grammars.bitmask_along(grammar, tokens) is not None

    backwards = Call("wide", {f"k{n}": n for n in reversed(range(40))})
    text = call_format.syntax.write([Call("weather", {"days": 2, "city": "a\\"}), backwards])
    assert allows(text) and allows('No: {"city": 1, "city": 1}')
    assert not allows(text.replace('"k7": 7, ', ""))
    assert not allows(text.replace('"k8"', '"k9"'))


def test_a_reply_and_text_after_calls_are_free_of_the_rules():
    lfm2 = SYNTAXES["lfm2"]
    schemas = {"t": simplified(closed("a", a=ONE, b=ONE)).schema}
    matcher = matcher_of_grammar(lfm2.turn_grammar(schemas, CallRules("auto", True), bounded=False))
    assert takes(matcher, "[t(a=1, a=1)]")
    assert takes(matcher, f"{lfm2.before}t(b=1, a=1), t(a=1){lfm2.after} t(a=1, a=1)")
    assert not takes(matcher, f"{lfm2.before}t(b=1, a=1), t(b=1){lfm2.after}")


def test_a_long_string_does_not_hide_the_keys_after_it():
    matcher = matcher_of(closed("a", a={"type": "string", "maxLength": 200}, b=ONE))
    assert takes(matcher, '{"a": "é\\n😀", "b": 1}')
    assert not takes(matcher, '{"a": "é\\n😀", "a": ""}')


def test_a_base_gets_any_order_and_an_adapter_its_own(on_adapter, tmp_path, run):
    data = write_lines(tmp_path / "d.jsonl", [record("a", OSLO)])
    orders, taxes = {}, {}
    for flag in ("", "schema", "any"):
        out = tmp_path / f"run-{flag}"
        flags = [
            "--data",
            data,
            "--out",
            out,
            "--max_new_tokens",
            4,
            *["--key_order", flag] * bool(flag),
        ]
        run("compare", "base", "lora", *on_adapter, *flags)
        results = json.loads((out / "results.json").read_bytes())
        orders[flag] = [model["key_order"] for model in results["models"]]
        taxes[flag] = [-sum(s["reference_log_z"]) for s in read_lines(out / "samples.jsonl")[1::2]]
    assert orders == {"": ["any", "schema"], "schema": ["schema"] * 2, "any": ["any"] * 2}
    assert taxes[""] == [taxes["any"][0], taxes["schema"][1]]
    assert taxes["any"][0] < taxes["schema"][0]


def test_the_caller_and_the_processor_choose_alike(tiny_folder, adapter):
    from transformers import AutoTokenizer

    def may_start_with_days(folder, **options):
        tokenizer = AutoTokenizer.from_pretrained(folder)
        processor = FeasibleMassProcessor(tokenizer, [WEATHER], **options)
        ids = [0, *tokenizer.encode(SYNTAXES["hermes"].head("weather") + '{"days"')]
        masks = [
            processor(torch.tensor([ids[:n]]), torch.zeros(1, len(tokenizer)))
            for n in range(1, len(ids))
        ]
        order = ToolCaller(folder, use_cpu=True, **options)._model.call_format.key_order
        allowed = all(mask[0, token] == 0 for mask, token in zip(masks, ids[1:], strict=True))
        assert allowed == (order == "any")
        return allowed

    assert may_start_with_days(tiny_folder) and not may_start_with_days(adapter)
    assert may_start_with_days(adapter, key_order="any")


@pytest.mark.parametrize("required", ["", "b", "abc"])
def test_an_exported_grammar_takes_each_key_once_with_no_second_matcher(required):
    schema = tool("t", dict.fromkeys("abc", INTEGER), required)["function"]["parameters"]
    tag = structural_tag(in_any_order(json_value(simplified(schema).schema)), stands_alone=True)
    for keys in chain.from_iterable(product("abcd", repeat=count) for count in range(5)):
        text = "{" + ", ".join(f'"{key}": 1' for key in keys) + "}"
        is_valid = len({*keys}) == len(keys) and {*required} <= {*keys} <= {*"abc"}
        assert ebnf_accepts(tag["format"]["grammar"], text) == is_valid, text
