"""Judges an output that should have an answer's form."""

import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

from feasible_mass.core import strict_json
from feasible_mass.core.records import AnswerForm, ErrorKind, Example, Judgement, Output
from feasible_mass.data.answer_forms import NO_ANSWER, NUMBER, answer_in, field_of
from feasible_mass.evaluate.scoring.matching import is_equal
from feasible_mass.grammar.answer_forms import form_problem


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
    """Return the answer from wherever it stands. Failing that, a number is the text's last."""
    if form.json_schema is not None:
        found = next((each for each in _fields(text, form) if each is not NO_ANSWER), NO_ANSWER)
    elif form.answer_pattern:
        found = answer_in(text, form)
    else:
        found = NO_ANSWER
    holder = text if found is NO_ANSWER else found
    if _number(expected) is not None and isinstance(holder, str):
        return next(reversed(NUMBER.findall(holder)), NO_ANSWER)
    return found


def _fields(text: str, form: AnswerForm) -> Iterator[Any]:
    """Yield the field from each whole JSON value, then from after its key: JSON may be cut."""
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


def _is_same(given: Any, expected: Any, as_typed: bool) -> bool:
    if not as_typed and _number(expected) is not None:
        return _number(given) == _number(expected)
    return given is not NO_ANSWER and is_equal(given, expected)


def _number(value: Any) -> Decimal | None:
    is_number = type(value) in (int, float) or (isinstance(value, str) and NUMBER.fullmatch(value))
    return Decimal(str(value).replace(",", "")) if is_number else None
