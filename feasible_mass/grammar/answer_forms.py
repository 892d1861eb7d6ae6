"""Checks the JSON Schemas, regexes and EBNF that users give for answers, and answers against them.

A grammar that would take xgrammar minutes to compile is refused.
"""

import re
from functools import lru_cache
from itertools import islice
from math import inf
from typing import Any

import regex
from jsonschema.exceptions import best_match

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError
from feasible_mass.core.records import AnswerForm, Schema
from feasible_mass.core.strict_json import MAX_DEPTH
from feasible_mass.grammar.ebnf import ROOT, Recogniser, Rules, read_ebnf
from feasible_mass.grammar.schema.patterns import (
    MOST_UNROLLED,
    Chain,
    Choice,
    Node,
    Repeat,
    as_python,
    found_in,
    strings,
    whole_texts,
)
from feasible_mass.grammar.schema.simple import simplified_value
from feasible_mass.grammar.schema.standard import position_of, slips_in, standard_value_schema
from feasible_mass.grammar.schema.structure import parts_with_paths
from feasible_mass.grammar.schema.validity import compiled, validator_of

MOST_REPEATS = 1000
_CLASS_OR_ESCAPE = r"\\.|\[(?:\\.|[^\]\\])*\]"
_BEYOND_A_GRAMMAR = r"(?P<cause>\\[bB1-9]|\(\?(<?[=!]|P=|[aimsL>(])|(?<=[^(|:])\^|\$(?=[^)|]))|\\."
_LITERAL = r'(?<!Regex\()"(?:\\.|[^"\\\n])*"'


def checked_schema(written: Any) -> Schema:
    check_schema_size(schema := standard_value_schema(written))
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
    check_grammar_size(pattern, has_literals=False)
    try:
        re.compile(as_python(pattern))
        return compiled(pattern)
    except (re.error, regex.error, OverflowError) as error:
        cause = f"{getattr(error, 'msg', error)}{position_of(pattern)}"
        raise InputError(f"The regex does not compile: {cause}. Correct it.") from None


@lru_cache(maxsize=256)
def regex_tree(pattern: str) -> Node:
    """Return the tree of a pattern that the whole output must match, as Python reads it."""
    compiled_regex(pattern)
    if (tree := whole_texts(pattern)) is None:
        bare = re.sub(
            _CLASS_OR_ESCAPE, lambda m: m[0] if len(m[0]) < 3 else " " * len(m[0]), pattern
        )
        found = (each for each in re.finditer(_BEYOND_A_GRAMMAR, bare) if each["cause"])
        place = "".join(f": `{m[0]}` at character {m.start() + 1}" for m in islice(found, 1))
        raise InputError(
            f"This regex cannot be turned into a grammar{place}. Remove its lookarounds, "
            "back-references, flags, \\b and any anchor in its middle."
        )
    _check_pattern_size(tree)
    return tree


@lru_cache(maxsize=256)
def recogniser(pattern: str | None, ebnf: str | None) -> Recogniser:
    """Return a parser for a regex or an EBNF. Unlike `re`, it never takes exponential time."""
    found = Recogniser({ROOT: regex_tree(pattern)} if pattern else _rules(ebnf or ""))
    if missing := found.undefined():
        raise InputError(f"The EBNF has no rule `{min(missing)}`. Define it.")
    return found


def _rules(ebnf: str) -> Rules:
    check_grammar_size(ebnf, has_literals=True)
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


def check_grammar_size(text: str, has_literals: bool) -> None:
    """Refuse a regex or an EBNF whose groups nest too deeply, or whose repeats are too many."""
    inert = f"{_CLASS_OR_ESCAPE}|{_LITERAL}" if has_literals else _CLASS_OR_ESCAPE
    bare, depth = re.sub(inert, "", text), 0
    for bracket in re.findall(r"[()]", bare):
        if (depth := max(0, depth + (1 if bracket == "(" else -1))) > MAX_DEPTH:
            raise InputError(f"Groups nest past the limit of {MAX_DEPTH}. Remove some.")
    counts = re.findall(r"\d+", " ".join(re.findall(r"\{[\d\s,]+\}", bare)))
    if any(len(count) > 9 or int(count) > MOST_REPEATS for count in counts):
        raise InputError(f"A repeat is past the limit of {MOST_REPEATS}. Lower it, or use * or +.")


def _check_pattern_size(tree: Node | None) -> None:
    if tree and _unrolled(tree) > MOST_UNROLLED:
        raise InputError(
            f"With its repeats written out, a pattern is past the limit of {MOST_UNROLLED} "
            "characters. Lower their counts, or use * or +."
        )


def check_schema_size(schema: Schema) -> None:
    for _, part in parts_with_paths(schema):
        if isinstance(pattern := part.get("pattern"), str):
            _check_pattern_size(found_in(pattern) or strings(pattern, 0, inf)[0])


def _unrolled(node: Node) -> float:
    match node:
        case Chain(parts) | Choice(parts):
            return sum(map(_unrolled, parts))
        case Repeat(body, least, most):
            return _unrolled(body) * (least + 1 if most == inf else most)
    return 1
