"""Holds calls against their schemas. It owes nothing to the grammar engine."""

from collections.abc import Iterator
from fractions import Fraction
from functools import cache
from itertools import product
from typing import Any, NamedTuple

from jsonschema import Draft202012Validator, ValidationError
from jsonschema.exceptions import best_match
from jsonschema.protocols import Validator
from jsonschema.validators import extend, validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Call, ErrorKind, Schema
from feasible_mass.core.strict_json import cached_by_value
from feasible_mass.grammar.schema.nulls import with_nulls
from feasible_mass.grammar.schema.searching import matches
from feasible_mass.grammar.schema.structure import shapes_of

_KIND_OF_KEYWORD: dict[Any, ErrorKind] = {
    "required": "missing_argument",
    "additionalProperties": "extra_argument",
}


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
    return _extended(dialect_of(schema))(body, registry=Registry())  # it never fetches


@cache
def _extended(dialect: type[Validator]) -> type[Validator]:
    """Replace the keywords that `jsonschema` checks with Python's regexes, or in binary floats."""
    keywords = {"pattern": _pattern, "patternProperties": _patterned, "multipleOf": _multiple}
    return extend(dialect, keywords | {"additionalProperties": _additional})


def _pattern(_: Validator, pattern: str, value: Any, schema: Schema) -> Errors:
    if isinstance(value, str) and not matches(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _patterned(validator: Any, patterns: Schema, value: Any, schema: Schema) -> Errors:
    for (pattern, child), key in product(
        patterns.items(), value if isinstance(value, dict) else ()
    ):
        if matches(pattern, key):
            yield from validator.descend(value[key], child, path=key, schema_path=pattern)


def _additional(validator: Any, rule: Any, value: Any, schema: Schema) -> Errors:
    if isinstance(value, dict) and (patterns := schema.get("patternProperties")):
        value = {k: v for k, v in value.items() if not any(matches(each, k) for each in patterns)}
    check = Draft202012Validator.VALIDATORS["additionalProperties"]
    yield from check(validator, rule, value, {"properties": schema.get("properties", {})})


def _multiple(validator: Validator, step: float, value: Any, schema: Schema) -> Errors:
    """Divide the decimals as they are written, in which 19.99 is a multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(repr(value)) % Fraction(repr(step)):
        yield ValidationError(f"{value!r} is not a multiple of {step}")


def call_problem(calls: list[Call], schemas: dict[str, Schema]) -> str | None:
    """Return why these calls are invalid, or None."""
    fault = first_fault(calls, schemas)
    return fault.problem if fault else None


def first_fault(calls: list[Call], schemas: dict[str, Schema]) -> Fault | None:
    for call in calls:
        if (schema := schemas.get(call.name)) is None:
            return Fault("wrong_tool", f"{call.name!r} is not an offered tool")
        try:
            error = best_match(validator_of(schema).iter_errors(call.arguments))
        except (Unresolvable, RecursionError):
            raise InputError(
                f"tool {call.name!r}: a $ref in its schema leads nowhere. Point each $ref "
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
