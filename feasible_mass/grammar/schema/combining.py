"""Combines the several schemas that apply to one value.

`$ref`, `allOf`, `anyOf` and `oneOf` are multiplied out into alternatives, each a list of parts that
must all hold. The parts' limits on a string or a number are then intersected.
"""

from collections.abc import Callable
from math import ceil, floor, inf, lcm, nextafter
from typing import Any, NamedTuple

from jsonschema import Draft201909Validator, Draft202012Validator

from feasible_mass.core.records import Schema
from feasible_mass.grammar.schema.dates import PATTERNS
from feasible_mass.grammar.schema.patterns import strings
from feasible_mass.grammar.schema.structure import BRANCHES, MAX_SHAPES, target_of
from feasible_mass.grammar.schema.validity import dialect_of, matches, validator_of

TYPES = ("string", "integer", "number", "boolean", "null", "array", "object")
MAX_MULTIPLE = 1024  # xgrammar's limit for `multipleOf`, and ours for listing the multiples
_NEVER_REACHED = 2**20  # a count this high means no limit: schema generators write 2^31 - 1


class Part(NamedTuple):
    """A subschema, and its path in the root schema."""

    path: str
    schema: Any


ReportGap = Callable[[str, str], None]  # takes a path and a keyword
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
        """Return True only if no value of the simple `shape` can satisfy `other`."""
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
    """Return the schemas that an object's schema applies to the value under `key`."""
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
    """Return the types that every part allows. `number` includes `integer`."""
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


def given(parts: list[Part], keyword: str) -> list[Part]:
    """Return the keyword's values, each with its own path."""
    return [Part(f"{path}/{keyword}", s[keyword]) for path, s in parts if keyword in s]


def counts(parts: list[Part], what: str) -> tuple[int, float]:
    """Return the tightest `min{what}` and `max{what}`, where `what` is "Length" or the like."""
    least = max((int(value) for _, value in given(parts, f"min{what}")), default=0)
    most = min((int(value) for _, value in given(parts, f"max{what}")), default=inf)
    return least, most if most < _NEVER_REACHED else inf


def count_keywords(what: str, least: int, most: float) -> Schema:
    return ({f"min{what}": least} if least else {}) | ({f"max{what}": most} if most < inf else {})


def report(parts: list[Part], keyword: str, gap: ReportGap) -> None:
    """Report the keyword as not enforced, for each part that has it."""
    for path, schema in parts:
        if keyword in schema:
            gap(path, keyword)


def string_shape(parts: list[Part], gap: ReportGap) -> Schema | None:
    """Return a string's simple schema, or None if no string fits. Only one pattern or format is
    kept."""
    least, most = counts(parts, "Length")
    dated = {path: PATTERNS[s["format"]] for path, s in parts if s.get("format") in PATTERNS}
    pattern = next(iter([*(value for _, value in given(parts, "pattern")), *dated.values()]), "")
    report([part for part in parts if dated.get(part.path, pattern) != pattern], "format", gap)
    report([part for part in parts if part.schema.get("pattern") != pattern], "pattern", gap)
    tree, loose = strings(pattern, least, most)
    for keyword in loose:
        report(parts, keyword, gap)
    shape = {"type": "string"} | ({"pattern": pattern} if pattern else {})
    return shape | count_keywords("Length", least, most) if tree else None


def number_shape(parts: list[Part], whole: bool, gap: ReportGap) -> Schema | None:
    """Return a number's simple schema. The next integer or float replaces an exclusive bound."""
    steps = [value for _, value in given(parts, "multipleOf")]
    step = lcm(*(int(each) for each in steps if each % 1 == 0))
    whole = whole or any(each % 1 == 0 for each in steps)
    low = _tightest(parts, "minimum", "exclusiveMinimum", whole, 1)
    high = _tightest(parts, "maximum", "exclusiveMaximum", whole, -1)
    if low > high or inf in (low, -high):
        return None
    shape: Schema = {"type": "integer" if whole else "number"}
    bounds = {"minimum": low, "maximum": high}
    bounds = {key: bound for key, bound in bounds.items() if abs(bound) < inf}
    if step > 1 and len(bounds) == 2 and high - low <= step * MAX_MULTIPLE:
        return {"enum": list(range(int(low + -low % step), int(high) + 1, step))}
    if 1 < step <= MAX_MULTIPLE and not bounds:
        shape["multipleOf"] = step
    if any(each % 1 for each in steps) or step != shape.get("multipleOf", 1):
        report(parts, "multipleOf", gap)
    return shape | bounds


def _tightest(parts: list[Part], inclusive: str, exclusive: str, whole: bool, sign: int) -> float:
    """Return the tightest inclusive bound. `sign` turns an upper bound into a lower one."""
    bounds = []
    for _, schema in parts:
        if inclusive in schema:
            bounds.append((sign * schema[inclusive], schema.get(exclusive) is True))
        if not isinstance(schema.get(exclusive, False), bool):
            bounds.append((sign * schema[exclusive], True))
    if not bounds:
        return -sign * inf
    bound, excluded = max(bounds)
    if whole:
        return sign * (floor(bound) + 1 if excluded else ceil(bound))
    return sign * (nextafter(bound, inf) if excluded else bound)
