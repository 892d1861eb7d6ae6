"""Finds a call's values, and their schemas, by place.

Users name an argument as `path` or `tool.path`, at any depth, and the second form wins. The items
of a list have the same place as the list.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from feasible_mass.core.records import Call, Schema
from feasible_mass.grammar.schema.simple import HINTS, resolved, simplified

T = TypeVar("T")
_STRING: Schema = {"type": "string"}


class Place(NamedTuple):
    tool: str
    keys: tuple[str, ...] = ()

    def __str__(self) -> str:
        return ".".join((self.tool, *self.keys))

    def under(self, key: str) -> "Place":
        return Place(self.tool, (*self.keys, key))

    def entry_in(self, by_name: Mapping[str, T]) -> T | None:
        """Return the entry for `tool.path`, or else for `path`."""
        return by_name.get(str(self), by_name.get(".".join(self.keys))) if self.keys else None

    def is_within(self, names: Collection[str]) -> bool:
        """Return whether the place, or an object that contains it, is among the names."""
        paths = (".".join(self.keys[: depth + 1]) for depth in range(len(self.keys)))
        return any(path in names or f"{self.tool}.{path}" in names for path in paths)


def with_values(call: Call, change: Callable[[Place, Any], Any]) -> Call:
    """Return the call with `change` applied to each string, number and boolean."""

    def changed(place: Place, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: changed(place.under(key), each) for key, each in value.items()}
        if isinstance(value, list):
            return [changed(place, each) for each in value]
        return None if value is None else change(place, value)

    return Call(call.name, changed(Place(call.name), call.arguments))


def values_of(calls: list[Call]) -> list[tuple[Place, Any]]:
    found: list[tuple[Place, Any]] = []
    for call in calls:
        with_values(call, lambda *pair: found.append(pair))
    return found


def shapes_at(place: Place, schemas: dict[str, Schema]) -> list[Schema]:
    """Return the simple schemas that a value at the place may fit."""
    root = simplified(schemas.get(place.tool, {})).schema or {}
    shapes = list(_options(root, root, set()))
    for key in place.keys:
        inner = [each for shape in shapes for each in _under(shape, key)]
        shapes = [option for each in inner for option in _options(each, root, set())]
    return shapes


def takes_text(shape: Schema) -> bool:
    listed = any(isinstance(each, str) for each in shape.get("enum", ()))
    return listed or shape.get("type") == "string" or not shape.keys() - HINTS


def takes_any_text(shapes: list[Schema]) -> bool:
    """Return whether some shapes take text, and all of those take any non-empty text."""
    rules = [each for each in shapes if takes_text(each)]
    return bool(rules) and all(
        not each.keys() & {"enum", "pattern", "maxLength"} and each.get("minLength", 0) <= 1
        for each in rules
    )


def _options(shape: Any, root: Schema, seen: set[int]) -> Iterator[Schema]:
    if not isinstance(shape, dict) or id(shape := resolved(shape, root)) in seen:
        return
    seen.add(id(shape))
    if "anyOf" in shape or shape.get("type") == "array":
        for each in [*shape.get("anyOf", ()), *shape.get("prefixItems", ()), shape.get("items")]:
            yield from _options(each, root, seen)
    else:
        yield shape


def _under(shape: Schema, key: str) -> list[Any]:
    if key in shape.get("properties", {}):
        return [shape["properties"][key]]
    others = shape.get("additionalProperties", False if shape.keys() - HINTS else {})
    return [*shape.get("patternProperties", {}).values(), others]


def with_text_at_names(tool: str, simple: Schema, names: Mapping[str, object]) -> Schema:
    """Return the tool's simple schema with an unrestricted string for each named argument.

    The model writes a catalogue's name there, to which an id's rules, such as a pattern, do not
    apply.
    """

    def opened(shape: Any, keys: tuple[str, ...], refs: frozenset[str] = frozenset()) -> Any:
        if not isinstance(shape, dict) or shape.get("$ref") in refs:
            return shape
        if "$ref" in shape:
            return opened(resolved(shape, simple), keys, refs | {shape["$ref"]})
        if "anyOf" in shape or shape.get("type") == "array":
            lists = shape.keys() & {"anyOf", "prefixItems"}
            inner = {key: [opened(each, keys, refs) for each in shape[key]] for key in lists}
            items = {"items": opened(shape["items"], keys, refs)} if "items" in shape else {}
            return shape | inner | items
        if keys:
            if keys[0] not in (declared := shape.get("properties", {})):
                return shape
            return shape | {"properties": declared | {keys[0]: opened(declared[keys[0]], keys[1:])}}
        if shape.get("type") == "object" or (listed := shape.get("enum", [])) == [None]:
            return shape
        if any(isinstance(each, list) for each in listed):  # a simplified `uniqueItems`
            sizes = [len(each) for each in listed if isinstance(each, list)]
            counts = {"minItems": min(sizes), "maxItems": max(sizes)}
            return {"type": "array", "items": _STRING} | counts
        return {"anyOf": [_STRING, {"enum": [None]}]} if None in listed else _STRING

    for place in list(declared_places(tool, simple, names)) if names else ():
        simple = opened(simple, place.keys)
    return simple


def declared_places(tool: str, simple: Schema, names: Mapping[str, object]) -> Iterator[Place]:
    """Yield the places in a tool that the names refer to. A key may itself contain a dot."""

    def inside(place: Place, shape: Schema) -> Iterator[Place]:
        for option in _options(shape, simple, set()):
            for key, child in option.get("properties", {}).items():
                if (inner := place.under(key)).entry_in(names) is not None:
                    yield inner
                starts = f"{inner}.", ".".join(inner.keys) + "."
                if any(name.startswith(starts) for name in names):
                    yield from inside(inner, child)

    return inside(Place(tool), simple)


def declared_places_in(schemas: dict[str, Schema], names: Mapping[str, object]) -> Iterator[Place]:
    for tool, schema in schemas.items():
        yield from declared_places(tool, simplified(schema).schema or {}, names)
