"""Rewrites a schema into the few forms that a grammar can enforce, and lists what is lost.

A simple schema is still JSON Schema: `{}`, an `enum`, one `type` with its own keywords, an `anyOf`
of those, or a `$ref` into the root's `$defs`. An object always says which other keys it allows.

A rule that no grammar can enforce is listed in `Simple.gaps`. A constrained output may break such a
rule, and is then scored as invalid. An argument that no value fits is left out.

A simple schema is narrower than the original in two ways. An object that declares keys takes no
others, unless `additionalProperties` or `patternProperties` allows them. And a schema that has
`properties` or `items` but no `type` is taken to be an object or an array.
"""

from dataclasses import dataclass
from itertools import permutations
from math import inf
from typing import Any

from feasible_mass.core.errors import LimitError
from feasible_mass.core.records import Schema
from feasible_mass.core.strict_json import cached_by_value
from feasible_mass.grammar.schema.combining import (
    TYPES,
    Alternative,
    Branches,
    Part,
    count_keywords,
    counts,
    given,
    negates_only_a_type,
    number_shape,
    report,
    schemas_for_key,
    string_shape,
    types_of,
)
from feasible_mass.grammar.schema.dates import PATTERNS
from feasible_mass.grammar.schema.patterns import strings
from feasible_mass.grammar.schema.structure import BRANCHES, with_nulls
from feasible_mass.grammar.schema.validity import dialect_of

MAX_SET = 5  # `uniqueItems` over so many values is enforced by listing every ordering
_FINITE: dict[str, list[Any]] = {"boolean": [True, False], "null": [None]}
HINTS = ("description", "format", "default", "examples")  # for generating values
_BEYOND_A_GRAMMAR = {
    "object": ("dependentRequired", "dependentSchemas", "dependencies"),
    "array": ("contains",),
}
_BEYOND_FOR_ANY_TYPE = ("if", "$dynamicRef", "$recursiveRef")
_IMPLIED_TYPES = {"properties": "object", "items": "array", "prefixItems": "array"}


@dataclass(frozen=True)
class Simple:
    schema: Schema | None  # None if no call is valid
    gaps: list[tuple[str, str]]  # the path and the keyword of each rule that is not enforced
    dead_ends: list[str]  # the paths at which no value is valid


@cached_by_value(1024)
def simplified(schema: Schema) -> Simple:
    """Simplify the schema of a tool's arguments."""
    return _Simplifier(with_nulls(schema)).result(of_arguments=True)


@cached_by_value(256)
def simplified_value(schema: Schema) -> Simple:
    """Simplify the schema of a value of any type."""
    return _Simplifier(with_nulls(schema)).result(of_arguments=False)


def resolved(schema: Schema, root: Schema) -> Schema:
    """Return a simple schema, or the definition that it refers to."""
    return root["$defs"].get(schema["$ref"].rpartition("/")[2], {}) if "$ref" in schema else schema


class _Simplifier:
    def __init__(self, root: Schema) -> None:
        self._root, self._branches = root, Branches(root, self._gap)
        self._keywords = dialect_of(root).VALIDATORS.keys() - {"format", "$ref", *BRANCHES}
        self._gaps: dict[tuple[str, str], None] = {}
        self._dead_ends: dict[str, None] = {}
        self._names: dict[frozenset[str], str] = {}
        self._definitions: dict[str, Schema | None] = {}

    def result(self, of_arguments: bool) -> Simple:
        parts = [Part("#", self._root)]
        if of_arguments:
            parts.append(Part("", {"type": "object"}))
        try:
            schema = self._union(self._branches.alternatives(parts), is_root=of_arguments)
        except RecursionError:
            raise LimitError("its definitions nest too deeply to follow. Flatten some.") from None
        if schema and self._definitions:
            # A definition that allows no value is referred to only from inside itself.
            named = self._definitions.items()
            schema |= {"$defs": {n: {"enum": [None]} if s is None else s for n, s in named}}
        return Simple(schema, list(self._gaps), list(self._dead_ends))

    def _gap(self, path: str, keyword: str) -> None:
        self._gaps[path, keyword] = None

    def _value(self, parts: list[Part]) -> Schema | None:
        """Return a value's simple schema. One behind a `$ref` gets a name, so that it can recur."""
        key = frozenset(path for path, _ in parts)
        if key not in self._names:
            alternatives = self._branches.alternatives(parts)
            if not any(given(alternative, "$ref") for alternative in alternatives):
                return self._noting_a_dead_end(self._union(alternatives), parts)
            name = self._names[key] = f"d{len(self._names)}"
            self._definitions[name] = self._noting_a_dead_end(self._union(alternatives), parts)
        name = self._names[key]
        return None if self._definitions.get(name, {}) is None else {"$ref": f"#/$defs/{name}"}

    def _noting_a_dead_end(self, schema: Schema | None, parts: list[Part]) -> Schema | None:
        if schema is None and not any(part.schema is False for part in parts):
            self._dead_ends[parts[0].path] = None
        return schema

    def _union(self, alternatives: list[Alternative], is_root: bool = False) -> Schema | None:
        shapes = []
        for parts in alternatives:
            hints = {key: value for key in HINTS for _, value in given(parts, key)[:1]}
            for shape in self._shapes(parts, is_root):
                self._branches.report_overlaps(shape, parts, self._resolved)
                shapes.append(shape | hints)
        return {"anyOf": shapes} if len(shapes) > 1 else next(iter(shapes), None)

    def _resolved(self, schema: Schema) -> Schema:
        return resolved(schema, {"$defs": self._definitions}) or {}

    def _shapes(self, parts: Alternative, is_root: bool) -> list[Schema]:
        listed = [[value] for _, value in given(parts, "const")]
        listed += [values for _, values in given(parts, "enum")]
        if not any(s.keys() & self._keywords or s.get("format") in PATTERNS for _, s in parts):
            return [{}]
        shapes = []
        for shape in [{"enum": listed[0]}] if listed else self._typed_shapes(parts, is_root):
            if "enum" not in shape:
                self._report_unenforced(parts, str(shape["type"]))
                shapes.append(shape)
            elif values := [v for v in shape["enum"] if self._branches.satisfies(v, parts)]:
                shapes.append({"enum": values})
        return shapes

    def _typed_shapes(self, parts: Alternative, is_root: bool) -> list[Schema]:
        kinds = types_of(parts)
        if not given(parts, "type"):
            implied = [kind for key, kind in _IMPLIED_TYPES.items() if given(parts, key)]
            kinds = [kind for kind in kinds if kind in (implied or TYPES)]
        shapes: list[Schema | None] = []
        for kind in kinds:
            if kind in _FINITE:
                shapes.append({"enum": _FINITE[kind]})
            elif kind == "string":
                shapes.append(string_shape(parts, self._gap))
            elif kind == "array":
                shapes.append(self._array(parts))
            elif kind == "object":
                shapes.append(self._object(parts, is_root))
            elif kind == "number" or "number" not in kinds:
                shapes.append(number_shape(parts, kind == "integer", self._gap))
        return [shape for shape in shapes if shape]

    def _report_unenforced(self, parts: Alternative, kind: str) -> None:
        for keyword in (*_BEYOND_FOR_ANY_TYPE, *_BEYOND_A_GRAMMAR.get(kind, ())):
            if keyword in self._keywords:
                report(parts, keyword, self._gap)
        report([part for part in parts if not negates_only_a_type(part.schema)], "not", self._gap)

    def _array(self, parts: Alternative) -> Schema | None:
        least, most = counts(parts, "Items")
        tuples = [self._positions(part) for part in parts]
        prefix = []
        for at in range(int(min(most, max(len(first) for first, _ in tuples)))):
            item = self._value([p for first, rest in tuples for p in first[at : at + 1] or rest])
            if item is None:
                most = at
                break
            prefix.append(item)
        items = self._value([part for _, rest in tuples for part in rest])
        most = min(most, len(prefix)) if items is None else most
        if least > most:
            return None
        if most == 0:
            return {"enum": [[]]}
        unique = [part for part in parts if part.schema.get("uniqueItems")]
        values = self._resolved(items or {}).get("enum", [])
        if unique and not prefix and 0 < len(values) <= MAX_SET:
            orders = (permutations(values, size) for size in range(len(values) + 1))
            return {"enum": [list(order) for of_a_size in orders for order in of_a_size]}
        report(unique if most > 1 else [], "uniqueItems", self._gap)
        report(parts if most > len(prefix) else [], "unevaluatedItems", self._gap)
        shape: Schema = {"type": "array", "items": False if items is None else items}
        shape |= {"prefixItems": prefix} if prefix else {}
        return shape | count_keywords("Items", least, most)

    def _positions(self, part: Part) -> tuple[list[Part], list[Part]]:
        """Return the schemas of the first items, and of all later ones."""
        first, rest = "prefixItems", "items"
        if isinstance(part.schema.get("items"), list):
            first, rest = "items", "additionalItems"
        listed = enumerate(part.schema.get(first, []) if first in self._keywords else [])
        return [Part(f"{part.path}/{first}/{at}", s) for at, s in listed], given([part], rest)

    def _object(self, parts: Alternative, is_root: bool) -> Schema | None:
        required = list(dict.fromkeys(k for _, keys in given(parts, "required") for k in keys))
        declared = [key for _, named in given(parts, "properties") for key in named]
        others = self._other_keys(parts, open_by_default=not (declared or is_root))
        name_rules = given(parts, "propertyNames")
        allowed = self._resolved(self._value([*name_rules, Part("", {"type": "string"})]) or {})
        if "enum" in allowed and others.keys() == {"additionalProperties"}:
            declared += allowed["enum"] if others["additionalProperties"] is not False else []
            others = {"additionalProperties": False}
        closed = others == {"additionalProperties": False}
        if not closed and allowed.keys() - HINTS != {"type"}:
            report(parts, "propertyNames", self._gap)

        properties = {}
        for key in dict.fromkeys(declared + required):
            value = self._value([each for part in parts for each in schemas_for_key(part, key)])
            if value is not None and self._is_allowed_name(key, name_rules):
                properties[key] = value
        # A forbidden key, or a non-ASCII one written with escapes, can pass for an undeclared key.
        if not closed and not all(key.isascii() and key in properties for key in declared):
            self._gap(parts[0].path, "properties")
        least, most = counts(parts, "Properties")
        room = min(most, len(properties) if closed else inf)
        if not properties.keys() >= set(required) or max(least, len(required)) > room:
            return None
        if most == 0:
            return {"enum": [{}]}
        shape = {"type": "object", "properties": properties, "required": required} | others
        return shape | count_keywords("Properties", least, most)

    def _is_allowed_name(self, key: str, rules: list[Part]) -> bool:
        return any(self._branches.satisfies(key, e) for e in self._branches.alternatives(rules))

    def _other_keys(self, parts: Alternative, open_by_default: bool) -> Schema:
        """Return the keywords for undeclared keys."""
        rules = given(parts, "additionalProperties") or given(parts, "unevaluatedProperties")
        value = self._value(rules) if rules or open_by_default else None
        others: Schema = {"additionalProperties": False if value is None else value}
        patterned = [part for part in parts if part.schema.get("patternProperties")]
        if not patterned:
            return others
        (pattern, child), *more = patterned[0].schema["patternProperties"].items()
        child = self._value([Part(f"{patterned[0].path}/patternProperties/{pattern}", child)])
        stands_alone = all(path.rpartition("/")[0] == patterned[0].path for path, _ in rules)
        if more or patterned[1:] or not stands_alone or strings(pattern, 0, inf)[1]:
            report(parts, "patternProperties", self._gap)
            return {"additionalProperties": {}}
        if (rules and value is not None) or any(s.get("properties") for _, s in parts):
            report(parts, "patternProperties", self._gap)  # two rules may apply to one key
        others = others if rules else {"additionalProperties": False}
        return others if child is None else others | {"patternProperties": {pattern: child}}
