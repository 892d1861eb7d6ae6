"""The grounded mask and the search, against brute force on small catalogues."""

import json
import re
from dataclasses import replace
from functools import cache
from math import exp

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from feasible_mass import Catalog
from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.records import CONSTRAINED, Call
from feasible_mass.engine.engines import PlainEngine
from feasible_mass.engine.log_z import allowed_tokens
from feasible_mass.engine.loop import decode
from feasible_mass.engine.packed import PackedEngine
from feasible_mass.evaluate.task import Task
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.grammar.grammars import Grammars
from feasible_mass.grammar.grounding.sources import Grounding, Spans
from tests.builders import example, tool
from tests.tiny import FAMILIES, tiny_model, tiny_tokenizer

TEXT = {"type": "string"}
ONE = tool("on", {"device": TEXT}, ["device"])
CROSSING = ['": "a', '", "b', 'a"}', 'b", "', '"]', '["a', 'A\\"']  # they run over a value's edges


@cache
def parts(family="smollm2"):
    tokenizer = tiny_tokenizer(family)
    tokenizer.add_tokens([] if family == "phi3" else CROSSING)
    call_format, model = CallFormat.of(tokenizer), tiny_model(FAMILIES[family][0], tokenizer)
    return call_format, Grammars(call_format, model.config.vocab_size), model


def asked(tools, catalogs=None, said="Turn it on"):
    own = {name: Catalog(entries) for name, entries in (catalogs or {}).items()}
    messages = [{"role": "user", "content": said}]
    return replace(example(tools=tools, catalogs=own), messages=messages)


def check_every_mask(outputs, asked, copied=(), family="smollm2", order="schema"):
    """Walk along outputs. `outputs` is the whole language, which says what may come next."""
    call_format, grammars, _ = parts(family)
    grammar = replace(call_format, key_order=order).grammar(asked, CallRules())
    language, texts = [each.encode() for each in outputs], grammars.tokens.texts
    for output in outputs[:: len(outputs) // 6 + 1]:
        matcher, done = grammars.matcher(grammar, Grounding(asked, copied)), b""
        for token in call_format.encode_continuation(output):
            bitmask = grammars.full_bitmask(1)
            grammars.fill_along(matcher, [], bitmask, [0])
            allowed = allowed_tokens(bitmask, len(texts))[0].nonzero()[:, 0].tolist()
            rests = {each[len(done) :] for each in language if each.startswith(done)}
            beginnings = {rest[:end] for rest in rests for end in range(1, len(rest) + 1)}
            assert {texts[at] for at in allowed} == beginnings & set(texts), done
            assert matcher.accept_token(token)
            done += texts[token]


def in_every_case(name):
    cased = [""]
    for letter in name:
        own = {letter, letter.swapcase()} if letter.isascii() else {letter}
        cased = [each + form for each in cased for form in sorted(own)]
    return cased


def written(name, arguments, family="smollm2"):
    return parts(family)[0].syntax.write([Call(name, arguments)])


NAMES = st.lists(
    st.text('ab é"\\7', min_size=1, max_size=4).filter(lambda n: n == " ".join(n.split()) != ""),
    min_size=1,
    max_size=4,
    unique=True,
)


@settings(max_examples=15)
@given(NAMES, st.sampled_from(["smollm2", "llama3_2", "phi3"]))
def test_a_mask_allows_exactly_the_tokens_that_lead_to_a_name(names, family):
    outputs = [written("on", {"device": each}, family) for n in names for each in in_every_case(n)]
    check_every_mask(outputs, asked([ONE], {"device": names}), family=family)


@pytest.mark.parametrize("order", ["schema", "any"])
def test_catalogues_hold_at_depth_in_lists_and_by_tool_in_place_of_an_ids_own_rules(order):
    ids = {"type": "array", "items": {"type": "integer"}, "minItems": 1, "maxItems": 2}
    box = {"type": "object", "properties": {"ids": {"$ref": "#/$defs/ids"}}, "required": ["ids"]}
    nested = tool("all", {"box": box}, ["box"], **{"$defs": {"ids": ids}})
    other = tool("off", {"device": {"type": ["string", "null"], "pattern": "^x$"}}, ["device"])
    catalogs = {"box.ids": [{"value": 7, "aliases": ["b"]}], "device": ["a"], "off.device": ["9"]}
    items = ["7", "b", "B"]
    lists = [[each] for each in items] + [[one, two] for one in items for two in items]
    outputs = [written("all", {"box": {"ids": each}}) for each in lists]
    outputs += [written("on", {"device": each}) for each in "aA"]
    outputs += [written("off", {"device": each}) for each in ("9", None)]
    for _ in range(3):
        outputs = outputs[1:] + outputs[:1]
        check_every_mask(outputs, asked([nested, ONE, other], catalogs), order=order)


def spans_of(text):
    pieces = [each.span() for each in re.finditer(r"[^\W_]+|\S", text)]
    return sorted({text[a:b] for a, _ in pieces for _, b in pieces if a < b})


@settings(max_examples=15)
@given(st.text('ab  é"\\,\n', min_size=1, max_size=7).filter(str.strip))
def test_a_mask_allows_exactly_the_tokens_that_lead_to_a_span(said):
    outputs = [written("on", {"device": each}) for each in spans_of(said)]
    check_every_mask(outputs, asked([ONE], said=said), ["device"])


@pytest.mark.parametrize(
    ("value", "is_a_span"),
    [
        ("Oslo", True),
        ("oslo", False),
        ("Osl", False),
        ("to Oslo.", True),
        ("Oslo. 東", False),
        ("京", True),
        ("cafe", False),
        ("cafe\u0301", True),
        ("", False),
        (" Oslo", False),
    ],
)
def test_a_span_has_whole_words_of_one_message_and_their_case(value, is_a_span):
    assert (value in Spans(("Go to Oslo.", "東京 cafe\u0301"))) is is_a_span


def test_a_plain_reply_and_a_string_with_rules_of_its_own_are_not_held_to_spans():
    call_format, grammars, _ = parts()
    ruled = asked([tool("on", {"device": {"enum": ["x"]}, "note": TEXT})])
    grammar = call_format.grammar(ruled, CallRules("auto"))
    for text, is_allowed in (
        (written("on", {"device": "x", "note": "it on"}), True),
        (written("on", {"note": "it off"}), False),
        ('Try {"name": "on", "arguments": {"note": "it off"}}', True),
    ):
        matcher = grammars.matcher(grammar, Grounding(ruled, ["*"]))
        assert all(map(matcher.accept_token, call_format.encode_continuation(text))) is is_allowed


def grounded(examples, beams, engine=PackedEngine, limit=80, nearness=0):
    call_format, grammars, model = parts()
    tasks = [
        Task(
            e,
            call_format,
            CallRules(),
            limit,
            only=CONSTRAINED,
            grounding=Grounding(e, nearness=nearness, beams=beams),
            is_grounded=bool(beams),
        )
        for e in examples
    ]
    try:
        decoded = dict(decode([task.job for task in tasks], engine(model, 8, 10**6), grammars))
    finally:
        model.set_attn_implementation("sdpa")
    return [task.output("m", CONSTRAINED, decoded[task.job]) for task in tasks]


@torch.inference_mode()
def log_probabilities(tokens):
    return parts()[2](torch.tensor([tokens])).logits[0].double().log_softmax(-1)


def probability_of(name, before):
    """Sum over every way to spell the name and close it, in float64."""
    texts, total = parts()[1].tokens.texts, 0.0
    tail, paths = written("on", {"device": "?"}).partition("?")[2].encode(), [([], b"", 0.0)]
    while paths:
        tokens, done, log_p = paths.pop()
        if len(done) > len(name):
            total += exp(log_p)
            continue
        log_ps, rest = log_probabilities(before + tokens)[-1], (name.encode() + tail)[len(done) :]
        for token, text in enumerate(texts):
            if text and rest.startswith(text):
                paths.append(([*tokens, token], done + text, log_p + float(log_ps[token])))
    return total


DIGITS = ["1", "12", "13", "2", "345", "31", "9", "80"]  # they have no case, so few spellings
REQUESTS = [asked([ONE], {"device": DIGITS}, f"Turn on number {n}") for n in range(8)]


def test_the_search_finds_the_most_probable_entry_where_the_greedy_mask_does_not():
    missed = 0
    for greedy, output in zip(grounded(REQUESTS, 1), grounded(REQUESTS, 16), strict=True):
        opened = next(
            at
            for at in range(99)
            if "".join(output.tokens[:at]).endswith('e": "')
            and "device" in "".join(output.tokens[:at])
        )
        before = [*output.prompt_ids, *output.token_ids[:opened]]
        truth = {name: probability_of(name, before) for name in DIGITS}
        (value,), best = output.values, max(truth, key=truth.get)
        assert (
            value.matches
            == (best,)
            == (json.loads(output.output.split("\n")[1])["arguments"]["device"],)
        )
        assert value.candidates[0].probability == pytest.approx(truth[best], rel=0.05)
        assert all(each.probability <= truth[each.value] * 1.001 for each in value.candidates)
        rivals = sorted((name for name in truth if truth[name] > truth[best] / 10), key=truth.get)
        assert set(rivals[-4:]) <= {each.value for each in value.candidates}
        assert exp(-value.tax) == pytest.approx(sum(truth.values()), rel=0.2)
        missed += greedy.values[0].matches != (best,)
    assert missed


def test_nearness_favours_the_entry_that_the_request_resembles_and_keeps_the_probabilities():
    request = asked([ONE], {"device": DIGITS}, "Turn on number 345")
    ((own,), (near,)) = (grounded([request], 4, nearness=n)[0].values for n in (0, 100))
    assert own.matches != near.matches == ("345",)
    assert near.candidates[0].probability < near.candidates[1].probability
    assert near.candidates[1].probability == pytest.approx(own.candidates[0].probability, rel=0.01)


@pytest.mark.parametrize("beams", [1, 3])
def test_z_and_the_tax_of_a_value_are_those_of_a_float64_sum_in_both_engines(beams):
    packed, plain = (grounded(REQUESTS[:3], beams, each) for each in (PackedEngine, PlainEngine))
    texts = parts()[1].tokens.texts
    language = [written("on", {"device": name}).encode() for name in DIGITS]
    for output, other in zip(packed, plain, strict=True):
        assert list(output.token_ids) == list(other.token_ids)
        assert output.log_z == pytest.approx(other.log_z, abs=1e-4)
        log_ps = log_probabilities([*output.prompt_ids, *output.token_ids])[
            len(output.prompt_ids) - 1 :
        ]
        done, tax, start = b"", 0.0, written("on", {"device": "?"}).index("?")
        for step, token in enumerate(output.token_ids[:-1]):
            allowed = [
                at
                for at, text in enumerate(texts)
                if text and any(e.startswith(done + text) for e in language)
            ]
            log_z = float(log_ps[step, allowed].logsumexp(0))
            assert output.log_z[step] == pytest.approx(log_z, abs=1e-4)
            assert output.log_p[step] == pytest.approx(float(log_ps[step, token]), abs=1e-4)
            tax -= log_z * (start <= len(done) <= start + len(output.values[0].written))
            done += texts[token]
        if beams == 1:
            assert output.values[0].tax == pytest.approx(tax, abs=1e-3)


def test_an_output_that_runs_out_of_tokens_inside_a_value_is_cut():
    long = asked([ONE], {"device": ["7" * 200, "8" * 200]})
    (output,) = grounded([long], 4)
    assert (output.finish_reason, len(output.token_ids), output.values) == ("length", 80, [])
