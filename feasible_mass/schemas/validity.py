"""Holds calls against their schemas. It owes nothing to the grammar engine."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import regex
from jsonschema import Draft202012Validator, ValidationError
from jsonschema.exceptions import best_match
from jsonschema.protocols import Validator
from jsonschema.validators import extend, validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable

from feasible_mass.errors import InputError
from feasible_mass.identity_cache import identity_cache
from feasible_mass.records import Call, ErrorKind, Json
from feasible_mass.schemas.patterns import as_python
from feasible_mass.schemas.structure import shapes_of

_KIND_OF_KEYWORD: dict[Any, ErrorKind] = {
    "required": "missing_argument",
    "additionalProperties": "extra_argument",
}
_PLAIN_TYPES = {"string": (str,), "integer": (int,), "number": (int, float), "boolean": (bool,)}


class Fault(NamedTuple):
    kind: ErrorKind
    problem: str


def dialect_of(schema: Json) -> type[Validator]:
    return validator_for({"$schema": str(schema.get("$schema"))}, default=Draft202012Validator)


@identity_cache(256)
def validator_of(schema: Json) -> Validator:
    """`evolve(schema=part)` gives a validator of one part, in which a `$ref` still resolves."""
    body = {key: value for key, value in schema.items() if key != "$schema"}
    return _with_all_patterns(dialect_of(schema))(body, registry=Registry())  # it never fetches


@cache
def _with_all_patterns(dialect: type[Validator]) -> type[Validator]:
    return extend(dialect, {"pattern": _pattern})


def _pattern(_: Validator, pattern: str, value: Any, schema: Json) -> Iterator[ValidationError]:
    """As `jsonschema` has it, but for what JavaScript has and `re` lacks, such as \\p{L}."""
    if isinstance(value, str):
        try:
            found = bool(re.search(as_python(pattern), value))
        except re.error:
            found = bool(regex.search(as_python(pattern), value))
        if not found:
            yield ValidationError(f"{value!r} does not match {pattern!r}")


def call_problem(calls: list[Call], schemas: dict[str, Json]) -> str | None:
    """Why these calls are invalid, or None."""
    fault = first_fault(calls, schemas)
    return fault.problem if fault else None


def first_fault(calls: list[Call], schemas: dict[str, Json]) -> Fault | None:
    for call in calls:
        if (schema := schemas.get(call.name)) is None:
            return Fault("wrong_tool", f"{call.name!r} is not an offered tool")
        if _is_plainly_valid(call.arguments, schema):
            continue
        try:
            error = best_match(validator_of(schema).iter_errors(call.arguments))
        except (Unresolvable, RecursionError):
            raise InputError(
                f"tool {call.name!r}: a reference in its schema leads nowhere. Point each $ref "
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


def _is_plainly_valid(arguments: Json, schema: Json) -> bool:
    """Most arguments need only be of a type or in an enum, and `jsonschema` is slow to say so."""
    plain = _plain_properties(schema)
    return (
        bool(plain)
        and all(key in arguments for key in schema.get("required", ()))
        and all(key in plain and _fits(value, plain[key]) for key, value in arguments.items())
    )


def _fits(value: Any, plain: Json) -> bool:
    is_listed = "enum" not in plain or (type(value) is str and value in plain["enum"])
    return is_listed and type(value) in _PLAIN_TYPES.get(str(plain.get("type")), ())


@identity_cache(256)
def _plain_properties(schema: Json) -> Json:
    rules = dialect_of(schema).VALIDATORS.keys() - {"format", "type"}
    if schema.keys() & rules - {"properties", "required", "additionalProperties"}:
        return {}
    return {
        key: child
        for key, child in schema.get("properties", {}).items()
        if isinstance(child, dict) and child.keys() & rules <= {"enum"}
    }


def declares(schema: Json, key: str) -> bool:
    return (
        key in schema.get("properties", {})
        or key in schema.get("required", [])
        or schema.get("additionalProperties", False) is not False
        or any(re.search(pattern, key) for pattern in schema.get("patternProperties", {}))
    )
