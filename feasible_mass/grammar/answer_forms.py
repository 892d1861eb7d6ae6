"""Answers that are no calls: what a form may be, and whether a text has it."""

import re
from functools import lru_cache
from typing import Any

import regex
from jsonschema.exceptions import best_match

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError
from feasible_mass.core.records import AnswerForm, Schema
from feasible_mass.grammar import sizes
from feasible_mass.grammar.earley import Recogniser
from feasible_mass.grammar.ebnf import read_ebnf
from feasible_mass.grammar.expressions import ROOT, Rules
from feasible_mass.grammar.schema.patterns import Node, as_python, whole_texts
from feasible_mass.grammar.schema.searching import compiled
from feasible_mass.grammar.schema.simple import simplified_value
from feasible_mass.grammar.schema.slips import slips_in
from feasible_mass.grammar.schema.standard import standard_value_schema
from feasible_mass.grammar.schema.validity import validator_of


def checked_schema(written: Any) -> Schema:
    sizes.check_schema(schema := standard_value_schema(written))
    if simplified_value(schema).schema is None:
        raise InputError("No value fits this schema. Loosen it.")
    if schema and not schema.keys() & validator_of(schema).VALIDATORS.keys():
        raise InputError(
            'This schema has no rule, so any JSON would fit. Write {"type": "object", '
            '"properties": {...}}, with nothing wrapped around it.'
            + "".join(f" {slip}." for slip in slips_in(schema))
        )
    return schema


def compiled_regex(pattern: str) -> regex.Pattern:
    sizes.check_text(pattern, has_literals=False)
    try:
        re.compile(as_python(pattern))
        return compiled(pattern)
    except (re.error, regex.error, OverflowError) as error:
        raise InputError(f"The regex does not compile: {error}. Correct it.") from None


@lru_cache(maxsize=256)
def regex_tree(pattern: str) -> Node:
    """Return the tree of a pattern that the whole output must match, as Python reads it."""
    compiled_regex(pattern)
    if (tree := whole_texts(pattern)) is None:
        raise InputError(
            "A grammar cannot hold this regex. Remove its lookarounds, back-references, flags, "
            "\\b and any anchor in its middle."
        )
    sizes.check_pattern(tree)
    return tree


@lru_cache(maxsize=256)
def recogniser(pattern: str | None, ebnf: str | None) -> Recogniser:
    """Return the parser of an EBNF or a regex. `re` could take exponential time."""
    found = Recogniser({ROOT: regex_tree(pattern)} if pattern else _rules(ebnf or ""))
    if missing := found.undefined():
        raise InputError(f"The EBNF has no rule `{min(missing)}`. Define it.")
    return found


def _rules(ebnf: str) -> Rules:
    sizes.check_text(ebnf, has_literals=True)
    try:
        return read_ebnf(ebnf)
    except (ValueError, IndexError) as error:
        raise InputError(
            f"The EBNF cannot be read at {error}. Write plain rules, as `name ::= ...`."
        ) from None


def json_problem(schema: Schema, text: str) -> str | None:
    try:
        error = best_match(validator_of(schema).iter_errors(strict_json.loads(text)))
    except ValueError as cause:
        return f"not JSON: {cause}"
    return f"{error.json_path}: {error.message}" if error else None


def form_problem(form: AnswerForm, text: str) -> str | None:
    """Return why the text is invalid, or None."""
    if form.json_schema is not None:
        return json_problem(form.json_schema, text)
    if (form.regex or form.ebnf) and not recogniser(form.regex, form.ebnf).accepts(text):
        return f"it does not match {form.regex or 'the grammar'}"
    return None
