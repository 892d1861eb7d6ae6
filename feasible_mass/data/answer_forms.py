"""Reads a record's `answer_form`, and extracts the answer that it points to from a text.

A form asks for JSON or patterned text in place of a tool call. It has at most one grammar
(`json_schema`, `regex` or `ebnf`), and is never shown to the model. `answer_field` or
`answer_pattern` selects the part that is scored.
"""

import re
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError, check_keys, located
from feasible_mass.core.records import AnswerForm, Example, Json
from feasible_mass.data.json_records import check_is_text, decoded, read_records
from feasible_mass.grammar.answer_forms import checked_schema, compiled_regex, recogniser
from feasible_mass.grammar.schema.validity import MOST_SECONDS, too_slow

FORM_KEY = "answer_form"
NO_ANSWER = object()
NUMBER = re.compile(r"(?:(?<![\w)])-)?\d+(?:,\d{3}(?!\d))*(?:\.\d+)?")
_GRAMMARS = ("json_schema", "regex", "ebnf")


def read_form(written: Any) -> AnswerForm:
    written = decoded(written, FORM_KEY)
    with located(f"`{FORM_KEY}`"):
        if not isinstance(written, dict):
            raise InputError('it must be an object, such as {"regex": "yes|no"}.')
        check_is_text(given := {key: value for key, value in written.items() if value is not None})
        if given.keys() & {"type", "properties", "$schema"}:
            raise InputError('it is a bare schema. Wrap it as {"json_schema": ...}.')
        check_keys(given, [each.name for each in fields(AnswerForm)])
        _check_combination(given)
        if "json_schema" in given:
            given["json_schema"] = checked_schema(decoded(given["json_schema"], "json_schema"))
        form = AnswerForm(**given)
        if form.regex or form.ebnf:
            recogniser(form.regex, form.ebnf)
        compiled_regex(form.answer_pattern or "")
    return form


def read_form_file(path: Path) -> Json:
    (source, written), *more = read_records(path.expanduser())
    with located(source):
        if more:
            raise InputError("the file holds several objects. Keep one form.")
        return form_record(read_form(written.get(FORM_KEY, written)))


def _check_combination(given: Json) -> None:
    for key, value in given.items():
        if key != "json_schema" and not (isinstance(value, str) and value):
            raise InputError(f"`{key}` is {value!r}. Give a non-empty string, or remove it.")
    if len(grammars := [key for key in _GRAMMARS if key in given]) > 1:
        raise InputError(f"it has both `{grammars[0]}` and `{grammars[1]}`. Keep one.")
    if "answer_field" in given and "json_schema" not in given:
        raise InputError("`answer_field` needs a `json_schema`. For text, use `answer_pattern`.")
    if {"answer_pattern", "json_schema"} <= given.keys():
        raise InputError("`answer_pattern` is for text. With a `json_schema`, use `answer_field`.")


def form_record(form: AnswerForm) -> Json:
    return {key: value for key, value in vars(form).items() if value is not None}


def with_form(example: Example) -> Example:
    """Strip the reference, and reject it if it holds no answer, since no output could match it."""
    example = replace(example, text=example.text.strip())
    if (form := example.form) and answer_in(example.text, form) is NO_ANSWER:
        cause = f"has no match of {form.answer_pattern}" if form.answer_pattern else "is not JSON"
        cause += f" with the field `{form.answer_field}`" if form.answer_field else ""
        raise InputError(f"the assistant's answer {cause}. Correct it, or the `{FORM_KEY}`.")
    return example


def answer_in(text: str, form: AnswerForm) -> Any:
    """Return the answer that the form points to in the text, or `NO_ANSWER`."""
    if form.json_schema is not None:
        with suppress(ValueError):
            return field_of(strict_json.loads(text), form)
        return NO_ANSWER
    if not form.answer_pattern:
        return text.strip()
    try:
        found = list(compiled_regex(form.answer_pattern).finditer(text, timeout=MOST_SECONDS))
    except TimeoutError:
        raise too_slow(form.answer_pattern, text) from None
    if not found:
        return NO_ANSWER
    return (found[-1][1 if found[-1].re.groups else 0] or "").strip()


def field_of(value: Any, form: AnswerForm) -> Any:
    """Return the part of a JSON value at the form's `answer_field`, or `NO_ANSWER`."""
    try:
        for key in form.answer_field.split(".") if form.answer_field else ():
            value = value[int(key) if isinstance(value, list) else key]
    except (LookupError, TypeError, ValueError):
        return NO_ANSWER
    return value
