"""Decides whether an output is valid, whether it is correct, and what kind of error it makes.

- Valid: all of it parses, and each call names an offered tool and passes `jsonschema`. A plain
  reply is valid only under `tool_choice: auto`. A cut output is invalid. No grammar is consulted.
- Correct: its calls match the reference's, or it is a reply that passes `replies.py`. An
  output that is valid and correct is accurate.
- Leniently correct: the calls in it match, wherever they stand and in whichever syntax. This keeps
  a free cell from measuring only the parser.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any

from feasible_mass.core import strict_json
from feasible_mass.core.records import (
    AnswerForm,
    Call,
    ErrorKind,
    Example,
    Judgement,
    Output,
    ToolChoice,
    Withheld,
)
from feasible_mass.data.answer_forms import NO_ANSWER, NUMBER, answer_in, field_of
from feasible_mass.evaluate.scoring.matching import is_correct, is_equal, is_same_answer, mismatch
from feasible_mass.evaluate.scoring.replies import Flaw, kind_of_reply, reply_flaw
from feasible_mass.formats.syntax import Syntax
from feasible_mass.formats.syntaxes import find_calls
from feasible_mass.grammar.answer_forms import form_problem
from feasible_mass.grammar.grounding.names import catalog_problem, with_ids
from feasible_mass.grammar.schema.respelling import fitted
from feasible_mass.grammar.schema.validity import Fault, first_fault

CALL_IN_A_REPLY = "a call that is not in the form asked for"  # stored runs are read by this text
WITHHELD: dict[Withheld, str] = {
    "doubt": "the call's confidence is below the threshold",
    "invented_value": "a value is nowhere in the conversation",
    "overridden_value": "the grammar forced a value that the model did not mean",
    "not_in_catalog": "the catalogue may lack what was asked for",
    "invalid_call": "the call is not valid",
    "repeated_call": "this call has been answered already",
    "after_result": "the adapter has not learned what to do with this result",
    "garbled_call": "the reply was an attempt at a call",
    "false_statement": "the reply stated something that the conversation does not hold",
    "partial_call": "the call does only a part of what was asked",
}
_CUT = "cut at the token limit"
_RESULT_MARKER = re.compile(
    r"<[/|]{0,2}(start_)?(tool|function)[_ ▁]?(response|result|output)s?\|?>|\[TOOL_RESULTS\]"
    r"|^[ \t]*(function|tool)[ _](response|result|output):|^[ \t]*observation:"
    r"|\A(```\w*)?[\s\[]*\{\s*\"",
    re.IGNORECASE | re.MULTILINE,
)
_FENCED = re.compile(r"```\w*\s*(.*?)\s*```", re.DOTALL)


def judge(example: Example, output: Output, syntax: Syntax, tool_choice: ToolChoice) -> Judgement:
    """Judge one output. A withheld call, and a call to a `no_call` tool, count as no call."""
    if example.form:
        return _judge_answer(example, example.form, output)
    if output.abstained:
        is_right = _may_withhold(output, example) if example.has_reference else None
        why = WITHHELD[output.withheld or "not_in_catalog"]
        return Judgement(
            True, is_right, is_right, False, why, "abstained" if is_right is False else None
        )
    found = find_calls(output.output, example.schemas)
    tried = bool(found) or syntax.tries_to_call(output.output)
    calls, fault = _parsed(output, example, syntax, holds_a_call=bool(found))
    if calls == [] and tool_choice == "required":
        fault = Fault("no_parse", "a plain reply where a call is required")
    kind, problem = fault or (None, None)
    valid, declines = fault is None, bool(calls and not example.match_rules.acts(calls))
    if not example.has_reference:
        return Judgement(valid, None, None, tried and not declines, problem, kind)
    if declines:
        is_right = example.kind != "call"
        kind = kind or (None if is_right else "call_count")
        return Judgement(valid, is_right, is_right, False, problem, kind)
    if example.kind != "call":
        if not (tried or output.text_unknown) and (flaw := _flaw(output.output, example)):
            return Judgement(valid, False, False, False, problem or flaw.problem, kind or flaw.kind)
        example = replace(example, calls=[])
    elif output.respelled:
        example = replace(example, calls=_fitted(example.calls, example))
    difference = None if calls is None else mismatch(calls, example)
    correct = calls is not None and difference is None
    lenient = correct or (is_correct(found, example) and (bool(found) or not tried))
    if kind not in ("no_parse", "cut", "wrong_tool"):
        kind = difference or kind
    return Judgement(valid, correct, lenient, tried, problem, kind)


def has_judged_reply(example: Example) -> bool:
    """Return whether the reference is a reply in words. BFCL says only that no call is due."""
    return bool(example.text.strip()) and not (example.calls or example.answers or example.form)


def _flaw(text: str, example: Example) -> Flaw | None:
    if problem := reply_problem(text, example):
        return Flaw("bad_reply", problem)
    return reply_flaw(text, example) if has_judged_reply(example) else None


def _may_withhold(output: Output, example: Example) -> bool:
    """Where a question or a report is due, what the guard says instead has to serve as one."""
    if not has_judged_reply(example) or kind_of_reply(example.text, example) == "talk":
        return example.kind != "call"
    return not reply_flaw(output.reply or "", example)


def calls_of(output: Output, example: Example, syntax: Syntax) -> list[Call]:
    """Parse the output's calls, leaving catalogue names as written. Raises ValueError."""
    calls = syntax.parse(output.output, example.schemas)
    return _fitted(calls, example) if output.respelled else calls


def _fitted(calls: list[Call], example: Example) -> list[Call]:
    return [Call(c.name, fitted(c.arguments, example.schemas.get(c.name, {}))) for c in calls]


def _parsed(
    output: Output, example: Example, syntax: Syntax, holds_a_call: bool
) -> tuple[list[Call] | None, Fault | None]:
    """Return the calls, or None if the output does not parse, and the first fault in them."""
    if output.finish_reason == "length":
        return None, Fault("cut", _CUT)
    try:
        calls = calls_of(output, example, syntax)
    except ValueError as error:
        return None, Fault("no_parse", f"does not parse: {error}")
    if holds_a_call and not calls:
        return None, Fault("no_parse", CALL_IN_A_REPLY)
    are_offered = all(call.name in example.schemas for call in calls)
    if are_offered and (problem := catalog_problem(calls, example)):
        return calls, Fault("wrong_argument", problem)
    return calls, first_fault(with_ids(calls, example), example.schemas)


def reply_problem(text: str, example: Example) -> str | None:
    """Return why the text cannot count as a plain reply, or None."""
    if not text.strip():
        return "the reply is empty"
    if _imitates_a_result(text, example) and not _imitates_a_result(example.text, example):
        return "the reply imitates a tool's result"
    return None


def _imitates_a_result(text: str, example: Example) -> bool:
    text = text.strip()
    results = (message["content"] for message in example.messages if message["role"] == "tool")
    if _RESULT_MARKER.search(text) or (text and text in map(str.strip, results)):
        return True
    try:
        value = strict_json.loads(fenced[1] if (fenced := _FENCED.fullmatch(text)) else text)
    except ValueError:
        return False
    return isinstance(value, dict | list)


def _judge_answer(example: Example, form: AnswerForm, output: Output) -> Judgement:
    """Judge an answer that must have a form. JSON is compared by type, and other text exactly,
    or as numbers if both are: `1,200.0` equals `1200`."""
    is_cut = output.finish_reason == "length"
    problem = _CUT if is_cut else form_problem(form, output.output)
    kind: ErrorKind | None = ("cut" if is_cut else "no_parse") if problem else None
    if not example.has_reference:
        return Judgement(not problem, None, None, False, problem, kind)
    given, expected = answer_in(output.output, form), answer_in(example.text, form)
    if form.json_schema is None:
        correct = not is_cut and _is_same(given, expected)
    else:
        correct = not is_cut and given is not NO_ANSWER and is_same_answer(given, expected, form)
    lenient = correct or _is_same(_lenient_answer(output.output, form, expected), expected)
    kind = kind or (None if correct else "wrong_answer")
    return Judgement(not problem, correct, lenient, False, problem, kind)


def _lenient_answer(text: str, form: AnswerForm, expected: Any) -> Any:
    """Find the answer anywhere in the text. If a number is expected, the last one counts."""
    found = NO_ANSWER
    if form.json_schema is not None:
        found = next((each for each in _fields(text, form) if each is not NO_ANSWER), NO_ANSWER)
    elif form.answer_pattern:
        found = answer_in(text, form)
    holder = text if found is NO_ANSWER else found
    if _number(expected) is not None and isinstance(holder, str):
        return next(reversed(NUMBER.findall(holder)), NO_ANSWER)
    return found


def _fields(text: str, form: AnswerForm) -> Iterator[Any]:
    """Yield the answer field of each whole JSON value, then what follows its key in broken JSON."""
    for start in re.finditer(r"[{\[]", text):
        if (value := _json_at(text, start.start())) is not NO_ANSWER:
            yield field_of(value, form)
    if form.answer_field:
        key = re.escape(strict_json.dumps(form.answer_field.rpartition(".")[2]))
        for after in re.finditer(rf"{key}\s*:\s*\$?", text):
            number = NUMBER.match(text, after.end())
            yield number[0] if number else _json_at(text, after.end())


def _json_at(text: str, start: int) -> Any:
    with suppress(ValueError):
        return strict_json.decode_at(text, start)[0]
    return NO_ANSWER


def _is_same(given: Any, expected: Any) -> bool:
    if _number(expected) is not None:
        return _number(given) == _number(expected)
    return given is not NO_ANSWER and is_equal(given, expected)


def _number(value: Any) -> Decimal | None:
    is_number = type(value) in (int, float) or (isinstance(value, str) and NUMBER.fullmatch(value))
    return Decimal(str(value).replace(",", "")) if is_number else None
