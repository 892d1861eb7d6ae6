"""Judges an output that should have an answer's form."""

import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

from feasible_mass import strict_json
from feasible_mass.data.forms import NO_ANSWER, NUMBER, answer_in, field_of
from feasible_mass.records import AnswerForm, ErrorKind, Example, Judgement, Output
from feasible_mass.schemas.forms import form_problem
from feasible_mass.scoring.matching import is_equal


def judge_answer(example: Example, form: AnswerForm, output: Output) -> Judgement:
    is_cut = output.finish_reason == "length"
    problem = "cut at the token limit" if is_cut else form_problem(form, output.output)
    kind: ErrorKind | None = ("cut" if is_cut else "no_parse") if problem else None
    if not example.has_reference:
        return Judgement(not problem, None, None, False, problem, kind)
    given, expected = answer_in(output.output, form), answer_in(example.text, form)
    correct = not is_cut and _is_same(given, expected, as_typed=form.json_schema is not None)
    lenient = correct or _is_same(_anywhere(output.output, form, expected), expected, False)
    kind = kind or (None if correct else "wrong_answer")
    return Judgement(not problem, correct, lenient, False, problem, kind)


def _anywhere(text: str, form: AnswerForm, expected: Any) -> Any:
    """The answer from wherever it stands. Failing that, a number is the text's last."""
    if form.json_schema is None:
        found = answer_in(text, form) if form.answer_pattern else NO_ANSWER
    else:
        values = (_json_at(text, start.start()) for start in re.finditer(r"[{\[]", text))
        answers = (field_of(value, form) for value in values if value is not NO_ANSWER)
        found = next((answer for answer in answers if answer is not NO_ANSWER), NO_ANSWER)
    if found is NO_ANSWER and _number(expected) is not None:
        return next(reversed(NUMBER.findall(text)), NO_ANSWER)
    return found


def _json_at(text: str, start: int) -> Any:
    with suppress(ValueError):
        return strict_json.decode_at(text, start)[0]
    return NO_ANSWER


def _is_same(given: Any, expected: Any, as_typed: bool) -> bool:
    if not as_typed and _number(expected) is not None:
        return _number(given) == _number(expected)
    return given is not NO_ANSWER and is_equal(given, expected)


def _number(value: Any) -> Decimal | None:
    is_number = type(value) in (int, float) or (isinstance(value, str) and NUMBER.fullmatch(value))
    return Decimal(str(value).replace(",", "")) if is_number else None
