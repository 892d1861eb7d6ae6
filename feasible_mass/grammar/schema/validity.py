"""Validates calls against their schemas, with `jsonschema` and independently of xgrammar.

A user's pattern is searched in bounded time and memory. A backtracking search comes first, because
it is fast on ordinary patterns. If that is slow, the pattern's tree is run over sets of positions,
which cannot take exponential time. Of the formats, only dates and times are checked.
"""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from functools import cache, lru_cache, reduce
from itertools import product
from math import prod
from operator import or_
from re import _parser  # type: ignore[attr-defined]
from typing import Any, NamedTuple

import regex
from jsonschema import Draft202012Validator, ValidationError
from jsonschema.exceptions import best_match
from jsonschema.protocols import Validator
from jsonschema.validators import extend, validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable

from feasible_mass.core.errors import InputError, LimitError
from feasible_mass.core.records import Call, ErrorKind, Schema
from feasible_mass.core.strict_json import cached_by_value
from feasible_mass.grammar.schema.dates import PATTERNS, value_of
from feasible_mass.grammar.schema.patterns import (
    Chain,
    Chars,
    Choice,
    Node,
    as_python,
    ascii_classes,
    found_in,
)
from feasible_mass.grammar.schema.structure import shapes_of, with_nulls

_KIND_OF_KEYWORD: dict[Any, ErrorKind] = {
    "required": "missing_argument",
    "additionalProperties": "extra_argument",
}
MOST_REPEATED = 100_000  # characters, after `regex` has unrolled each repeat's minimum count
MOST_SECONDS, _FIRST_TRY_SECONDS = 3, 0.005
_BRACE = re.compile(r"\\[pPN]\{.*?\}|\\.|\{(?:\d+,?\d*|,\d*)\}|\{")

Errors = Iterator[ValidationError]


class Fault(NamedTuple):
    kind: ErrorKind
    problem: str


def dialect_of(schema: Schema) -> type[Validator]:
    return validator_for({"$schema": str(schema.get("$schema"))}, default=Draft202012Validator)


@cached_by_value(256)
def validator_of(schema: Schema) -> Validator:
    """Return the schema's validator. Use `evolve(schema=part)` for a part that has `$ref`."""
    body = with_nulls({key: value for key, value in schema.items() if key != "$schema"})
    return _extended(dialect_of(schema))(body, registry=Registry())  # no remote $ref


@cache
def _extended(dialect: type[Validator]) -> type[Validator]:
    """Replace the keywords that `jsonschema` checks with Python's regexes, or in binary floats."""
    keywords = {"pattern": _pattern, "patternProperties": _patterned, "multipleOf": _multiple}
    return extend(dialect, keywords | {"additionalProperties": _additional, "format": _format})


def _pattern(_: Validator, pattern: str, value: Any, schema: Schema) -> Errors:
    if isinstance(value, str) and not matches(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _format(_: Validator, name: str, value: Any, schema: Schema) -> Errors:
    if isinstance(value, str) and name in PATTERNS and value_of(value, name) is None:
        yield ValidationError(f"{value!r} is not a {name} in ISO 8601's form")


def _patterned(validator: Any, patterns: Schema, value: Any, schema: Schema) -> Errors:
    keys = value if isinstance(value, dict) else ()
    for (pattern, child), key in product(patterns.items(), keys):
        if matches(pattern, key):
            yield from validator.descend(value[key], child, path=key, schema_path=pattern)


def _additional(validator: Any, rule: Any, value: Any, schema: Schema) -> Errors:
    if isinstance(value, dict) and (patterns := schema.get("patternProperties")):
        value = {k: v for k, v in value.items() if not any(matches(each, k) for each in patterns)}
    check = Draft202012Validator.VALIDATORS["additionalProperties"]
    yield from check(validator, rule, value, {"properties": schema.get("properties", {})})


def _multiple(validator: Validator, step: float, value: Any, schema: Schema) -> Errors:
    """Divide in decimal, so that 19.99 is a multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(repr(value)) % Fraction(repr(step)):
        yield ValidationError(f"{value!r} is not a multiple of {step}")


def call_problem(calls: list[Call], schemas: dict[str, Schema]) -> str | None:
    """Return why these calls are invalid, or None."""
    fault = first_fault(calls, schemas)
    return fault.problem if fault else None


def first_fault(calls: list[Call], schemas: dict[str, Schema]) -> Fault | None:
    """Return the calls' first fault. An undeclared argument is one, unless the schema allows it."""
    for call in calls:
        if (schema := schemas.get(call.name)) is None:
            return Fault("wrong_tool", f"{call.name!r} is not an offered tool")
        try:
            error = best_match(validator_of(schema).iter_errors(call.arguments))
        except (Unresolvable, RecursionError):
            raise InputError(
                f"tool {call.name!r}: a $ref in its schema cannot be resolved. Point each $ref "
                "into `$defs`, and remove any inner `$id`."
            ) from None
        if error:
            kind = None if error.absolute_path else _KIND_OF_KEYWORD.get(error.validator)
            problem = f"{call.name}: {error.json_path}: {error.message}"
            return Fault(kind or "wrong_argument", problem)
        shapes = shapes_of(schema, schema)
        for key in call.arguments:
            if not any(declares(shape, key) for shape in shapes):
                return Fault("extra_argument", f"{call.name}: {key!r} is not a declared argument")
    return None


def declares(schema: Schema, key: str) -> bool:
    return (
        key in schema.get("properties", {})
        or key in schema.get("required", [])
        or schema.get("additionalProperties", False) is not False
        or any(matches(pattern, key) for pattern in schema.get("patternProperties", {}))
    )


@lru_cache(maxsize=1024)
def compiled(pattern: str) -> regex.Pattern:
    # `regex` would read a literal `{id}` as a fuzzy-matching instruction.
    pattern = _BRACE.sub(lambda found: r"\{" if found[0] == "{" else found[0], as_python(pattern))
    try:
        size = _repeated(_parser.parse(re.sub(r"\\[pP](\{.*?\}|\w)", "a", pattern)))
    except re.error:  # only `regex` can parse it, so assume that all its repeats are nested
        size = prod(max(1, int(count[:9])) for count in re.findall(r"\{(\d+)[,}]", pattern))
    if size > MOST_REPEATED:
        raise LimitError(
            f"with its repeats written out, the pattern {pattern[:80]!r} is past the limit of "
            f"{MOST_REPEATED} characters. Lower their counts."
        )
    return regex.compile(pattern)


def _repeated(parsed: Any) -> int:
    if isinstance(parsed, tuple) and str(parsed[0]).endswith("_REPEAT"):
        least, _, body = parsed[1]
        return max(least, 1) * _repeated(body)
    if isinstance(parsed, tuple | list | _parser.SubPattern):
        return max(1, sum(map(_repeated, parsed)))
    return 0


def matches(pattern: str, text: str) -> bool:
    """Return whether a schema's pattern occurs in the text."""
    search = compiled(ascii_classes(pattern)).search
    with suppress(TimeoutError):
        return bool(search(text, timeout=_FIRST_TRY_SECONDS + len(text) / 1e6))
    try:
        if (tree := found_in(pattern)) is None:
            return bool(search(text, timeout=MOST_SECONDS))
        # `$` also matches before a final line break.
        return any(_fits(tree, each) for each in {text, text.removesuffix("\n")})
    except TimeoutError:
        raise too_slow(pattern, text) from None


def too_slow(pattern: str, text: str) -> LimitError:
    return LimitError(
        f"the pattern {pattern[:80]!r} takes over {MOST_SECONDS} seconds on {text[:80]!r}. "
        "Rewrite it without a repeat inside a repeat."
    )


def _fits(tree: Node, text: str) -> bool:
    """Return whether the tree matches the whole text. Sets of positions are bits of an integer."""
    deadline = time.monotonic() + MOST_SECONDS

    @cache
    def places(chars: Chars) -> int:
        bits = {ord(c): "01"[any(a <= ord(c) <= b for a, b in chars.ranges)] for c in set(text)}
        return int("0" + text.translate(bits)[::-1], 2)

    def ends(node: Node, starts: int) -> int:
        if time.monotonic() > deadline:
            raise TimeoutError
        match node:
            case Chars():
                return (starts & places(node)) << 1
            case Chain(parts):
                for part in parts:
                    starts = ends(part, starts)
                return starts
            case Choice(options):
                return reduce(or_, (ends(option, starts) for option in options), 0)
        for _ in range(node.least):
            if starts == (starts := ends(node.body, starts)):
                break
        reached, count = starts, node.least
        while starts and count < node.most:
            starts, count = ends(node.body, starts) & ~reached, count + 1
            reached |= starts
        return reached

    return bool(ends(tree, 1) >> len(text))
