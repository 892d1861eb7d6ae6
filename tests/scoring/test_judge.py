import hypothesis
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feasible_mass.core.records import Call, MatchRules, Output
from feasible_mass.evaluate.scoring.judge import judge
from feasible_mass.evaluate.scoring.matching import is_correct
from feasible_mass.formats.syntaxes import HERMES, LLAMA
from tests.builders import LIMA, OSLO, example, tool

RIGHT = HERMES.write([OSLO])


def verdict(text, case=None, tool_choice="required", finish_reason="stop", syntax=HERMES):
    output = Output("m", "free", text, finish_reason)
    judged = judge(case or example(OSLO), output, syntax, tool_choice)
    return judged.valid, judged.accurate, judged.lenient_correct


def weather(**arguments):
    return Call("weather", {"city": "Oslo"} | arguments)


@pytest.mark.parametrize(
    ("text", "valid", "accurate", "lenient"),
    [
        (RIGHT, True, True, True),
        (
            '\n<tool_call>{"arguments":{"city":"Oslo"},"name":"weather"}</tool_call> ',
            True,
            True,
            True,
        ),
        ("Sure! " + RIGHT, False, False, True),
        (RIGHT + " Done.", False, False, True),
        (RIGHT.removesuffix("</tool_call>"), False, False, True),
        ('```json\n{"name": "weather", "arguments": {"city": "Oslo"}}\n```', False, False, True),
        (HERMES.write([LIMA]), True, False, False),
        (HERMES.write([OSLO, OSLO]), True, False, False),
        (HERMES.write([Call("other", OSLO.arguments)]), False, False, False),
        (HERMES.write([weather(days="1")]), False, False, False),
        (HERMES.write([weather(extra=1)]), False, False, False),
        (RIGHT.replace('"Oslo"', '"Lima", "city": "Oslo"'), False, False, False),
        (RIGHT.replace('"Oslo"', '"Oslo", "margin": NaN'), False, False, False),
        ("It rains.", False, False, False),
        ("<tool_call>" + "[" * 5000, False, False, False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_validity_accuracy_and_lenient_accuracy(text, valid, accurate, lenient):
    assert verdict(text) == (valid, accurate, lenient)


def test_a_cut_output_is_invalid():
    assert verdict(RIGHT, finish_reason="length") == (False, False, True)


def test_under_auto_a_reply_is_valid_and_a_broken_call_is_no_reply():
    assert verdict("No.", example(), "auto") == (True, True, True)
    assert verdict("No.", example(OSLO), "auto") == (True, False, False)
    untagged = '{"name": "weather", "arguments": {"city": "Oslo"}}'
    assert verdict(untagged, example(), "auto") == (False, False, False)
    assert verdict("<tool_call>{oops", example(), "auto") == (False, False, False)


def test_llamas_calls_have_no_tags():
    assert verdict("<|python_tag|>" + LLAMA.write([OSLO]), syntax=LLAMA) == (True,) * 3
    assert verdict(LLAMA.write([LIMA, OSLO]), example(OSLO, LIMA), syntax=LLAMA) == (True,) * 3


def test_an_undeclared_argument_is_valid_only_where_the_schema_says_so():
    tools = [tool("weather", {"city": {}}, additionalProperties=True)]
    assert verdict(HERMES.write([weather(extra=1)]), example(OSLO, tools=tools))[0]


@pytest.mark.parametrize(
    ("given_call", "reference", "same"),
    [
        (weather(margin=1), weather(margin=1.0), True),
        (weather(margin=True), weather(margin=1), False),
        (weather(margin="1"), weather(margin=1), False),
        (weather(days=1), weather(), True),
        (weather(), weather(days=1), True),
        (weather(days=2), weather(), False),
        (weather(margin=None), weather(), False),
        (weather(city="oslo"), weather(), False),
        (weather(city="Zu\u0308rich"), weather(city="Zürich"), True),
        (weather(margin=[1, 2]), weather(margin=[2, 1]), False),
    ],
)
def test_typed_equality(given_call, reference, same):
    assert is_correct([given_call], example(reference)) is same


@given(*[st.lists(st.integers(2, 4), max_size=4)] * 2)
def test_calls_match_as_multisets(given_days, reference_days):
    calls, reference = ([weather(days=n) for n in days] for days in (given_days, reference_days))
    assert is_correct(calls, example(*reference)) == (sorted(given_days) == sorted(reference_days))


@given(st.lists(st.sampled_from([*RIGHT.split(), "{", "}", '"', "\\", ";", " "])).map("".join))
@hypothesis.example(RIGHT)  # random texts are almost never accurate
def test_any_text_gets_a_judgement_and_lenient_is_never_stricter(text):
    for syntax in (HERMES, LLAMA):
        valid, accurate, lenient = verdict(text, tool_choice="auto", syntax=syntax)
        assert accurate <= valid and accurate <= lenient


@pytest.mark.parametrize("as_bfcl", [False, True])
@pytest.mark.parametrize(
    ("calls", "kind"),
    [
        ([LIMA, OSLO], None),
        ([OSLO], "call_count"),
        ([LIMA, Call("other", {})], "wrong_tool"),
        ([Call("weather", {"city": "Lima"}), OSLO], "missing_argument"),
        ([LIMA, weather(hourly=True)], "extra_argument"),
        ([LIMA, weather(unheard_of=1)], "extra_argument"),
        ([LIMA, weather(city="Rome")], "wrong_argument"),
        ([LIMA, weather(city=1)], "wrong_argument"),
    ],
)
def test_the_error_kind_is_that_of_the_best_pairing(calls, kind, as_bfcl):
    answers = [{c.name: {k: [v] for k, v in c.arguments.items()}} for c in (OSLO, LIMA)]
    case = example(OSLO, LIMA, answers=answers if as_bfcl else None)
    assert judge(case, Output("m", "free", HERMES.write(calls)), HERMES, "auto").error_kind == kind


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (RIGHT, None),
        ("Sure! " + RIGHT, "no_parse"),
        (HERMES.write([Call("weather", {})]), "missing_argument"),
        (HERMES.write([weather(unheard_of=1)]), "extra_argument"),
        (HERMES.write([weather(days="1")]), "wrong_argument"),
    ],
)
def test_without_a_reference_only_an_invalid_output_has_an_error(text, kind):
    judged = judge(example(has_reference=False), Output("m", "free", text), HERMES, "required")
    assert (judged.valid, judged.correct, judged.error_kind) == (kind is None, None, kind)


@pytest.mark.parametrize(
    ("marks", "given_values", "same"),
    [
        (MatchRules(), {"to": [{"name": "ADA"}]}, False),
        (MatchRules(caseless=("mail.send.to.name",)), {"to": [{"name": "ADA"}]}, True),
        (MatchRules(caseless=("to",)), {"to": [{"name": "ADA"}]}, True),
        (MatchRules(caseless=("to",)), {"to": [{"name": "Eva"}]}, False),
        (MatchRules(caseless=("tone",)), {"tone": "WARM"}, True),
        (MatchRules(free_text=("body",)), {"body": "Hello there"}, True),
        (MatchRules(free_text=("body",)), {"body": " "}, False),
        (MatchRules(free_text=("other.body",)), {"body": "Hello there"}, False),
    ],
)
def test_marked_arguments(marks, given_values, same):
    tools = [tool("mail.send", {"to": {}, "body": {}, "tone": {"default": "Warm"}})]
    values = {"to": [{"name": "Ada"}], "body": "Hi"}
    case = example(Call("mail.send", values), tools=tools, match_rules=marks)
    assert is_correct([Call("mail.send", values | given_values)], case) is same
