"""`$ref`, `allOf`, `anyOf` and `oneOf`, multiplied out into alternatives without them."""

from collections.abc import Callable
from typing import Any

from jsonschema import Draft201909Validator, Draft202012Validator

from feasible_mass.core.records import Schema
from feasible_mass.grammar.schema.scalars import Part, ReportGap
from feasible_mass.grammar.schema.searching import matches
from feasible_mass.grammar.schema.structure import BRANCHES, MAX_SHAPES, target_of
from feasible_mass.grammar.schema.validity import dialect_of, validator_of

TYPES = ("string", "integer", "number", "boolean", "null", "array", "object")
Alternative = list[Part]  # a value must satisfy them all


class Branches:
    def __init__(self, root: Schema, gap: ReportGap) -> None:
        self._root, self._gap, self._validator = root, gap, validator_of(root)
        self._ref_has_siblings = dialect_of(root) in (Draft201909Validator, Draft202012Validator)

    def alternatives(self, parts: list[Part]) -> list[Alternative]:
        combined: list[Alternative] = [[]]
        for part in parts:
            combined = self._both(combined, self._expand(part), part.path, "allOf")
        return combined

    def satisfies(self, value: Any, alternative: Alternative) -> bool:
        return all(
            self._is_valid(value, {k: v for k, v in s.items() if k not in (*BRANCHES, "$ref")})
            for _, s in alternative
        )

    def report_overlaps(
        self, shape: Schema, alternative: Alternative, resolve: Callable[[Schema], Schema]
    ) -> None:
        """Report a `oneOf` whose branches overlap, since a grammar takes it as `anyOf`."""
        taken = {path for path, _ in alternative}
        for path, schema in alternative:
            branches = _branches(path, schema, "oneOf")
            if not all(
                self._excludes(other, shape, resolve)
                for branch in branches
                if branch.path not in taken
                for other in self._expand(branch)
            ):
                self._gap(path, "oneOf")

    def _expand(self, part: Part) -> list[Alternative]:
        path, schema = part
        if isinstance(schema, bool):
            return [[Part(path, {})]] if schema else []
        combined = [[part]]
        if ref := schema.get("$ref"):
            if not self._ref_has_siblings:
                combined, schema = [[Part(path, {"$ref": ref})]], {}
            target = self._expand(Part(ref, target_of(ref, self._root)))
            combined = self._both(combined, target, path, "$ref")
        for branch in _branches(path, schema, "allOf"):
            combined = self._both(combined, self._expand(branch), path, "allOf")
        for key in ("anyOf", "oneOf"):
            if branches := _branches(path, schema, key):
                options = [each for branch in branches for each in self._expand(branch)]
                combined = self._both(combined, options, path, key)
        return combined

    def _both(
        self, first: list[Alternative], second: list[Alternative], path: str, keyword: str
    ) -> list[Alternative]:
        if len(first) * len(second) > MAX_SHAPES:
            self._gap(path, keyword)
            return first
        return [list({part.path: part for part in a + b}.values()) for a in first for b in second]

    def _excludes(
        self, other: Alternative, shape: Schema, resolve: Callable[[Schema], Schema]
    ) -> bool:
        """Say whether no value of the simple `shape` satisfies `other`. False where unsure."""
        if "enum" in shape:
            constants = [schema["const"] for _, schema in other if "const" in schema]
            candidates = [v for v in shape["enum"] if all(v == each for each in constants)]
            return not any(self.satisfies(value, other) for value in candidates)
        kind, allowed = shape.get("type"), types_of(other)
        if kind and kind not in allowed and not (kind == "number" and "integer" in allowed):
            return True
        return kind == "object" and any(self._excludes_object(s, shape, resolve) for _, s in other)

    def _excludes_object(
        self, other: Schema, shape: Schema, resolve: Callable[[Schema], Schema]
    ) -> bool:
        closed = shape["additionalProperties"] is False and "patternProperties" not in shape
        if closed and not set(other.get("required", [])) <= shape["properties"].keys():
            return True
        for key, child in shape["properties"].items():
            theirs = [part.schema for part in schemas_for_key(Part("", other), key)]
            values = resolve(child).get("enum")
            differs = False in theirs or (
                values and not any(self._is_valid(v, {"allOf": theirs}) for v in values)
            )
            if differs and key in (*shape["required"], *other.get("required", [])):
                return True
        return False

    def _is_valid(self, value: Any, schema: Any) -> bool:
        return self._validator.evolve(schema=schema).is_valid(value)


def schemas_for_key(part: Part, key: str) -> list[Part]:
    """Return the schemas that an object's schema lays on the value under `key`."""
    path, schema = part
    found = [
        Part(f"{path}/patternProperties/{_escaped(pattern)}", child)
        for pattern, child in schema.get("patternProperties", {}).items()
        if matches(pattern, key)
    ]
    if key in schema.get("properties", {}):
        return [Part(f"{path}/properties/{_escaped(key)}", schema["properties"][key]), *found]
    if not found and "additionalProperties" in schema:
        return [Part(f"{path}/additionalProperties", schema["additionalProperties"])]
    return found


def types_of(alternative: Alternative) -> list[str]:
    """Return the types that every part allows. With `number` comes `integer`."""
    allowed = set(TYPES)
    for _, schema in alternative:
        if "type" in schema:
            allowed &= _named(schema["type"])
        if negates_only_a_type(schema):
            allowed -= _named(schema["not"].get("type", list(TYPES)))
    return [kind for kind in TYPES if kind in allowed]


def negates_only_a_type(schema: Schema) -> bool:
    negated = schema.get("not")
    return (
        isinstance(negated, dict) and negated.keys() <= {"type"} and "integer" not in str(negated)
    )


def _named(types: str | list[str]) -> set[str]:
    named = set(types if isinstance(types, list) else [types])
    return named | {"integer"} if "number" in named else named


def _branches(path: str, schema: Schema, key: str) -> list[Part]:
    return [Part(f"{path}/{key}/{at}", each) for at, each in enumerate(schema.get(key, []))]


def _escaped(key: str) -> str:
    return key.replace("~", "~0").replace("/", "~1")
