"""The values of a call by their place. A list's items stand where the list does."""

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
        """Return what stands under `tool.path`, or else under `path`."""
        return by_name.get(str(self), by_name.get(".".join(self.keys))) if self.keys else None

    def is_within(self, names: Collection[str]) -> bool:
        """Say whether the place, or an object that holds it, is named as `path` or `tool.path`."""
        paths = (".".join(self.keys[: depth + 1]) for depth in range(len(self.keys)))
        return any(path in names or f"{self.tool}.{path}" in names for path in paths)


def with_values(call: Call, change: Callable[[Place, Any], Any]) -> Call:
    """Return the call with each value changed that is no list, object or null."""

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
    """Say whether each shape that takes text takes every text that is not empty."""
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
    others = shape.get("additionalProperties", not shape.keys() - HINTS and {})
    return [*shape.get("patternProperties", {}).values(), others]


def with_text_at(keys: tuple[str, ...], simple: Schema) -> Schema:
    """Return the simple schema with any string in place of the values at these keys. The rules of
    an id, such as its pattern, do not hold for its names."""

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
        if any(isinstance(each, list) for each in listed):  # how a small set is simplified
            sizes = [len(each) for each in listed if isinstance(each, list)]
            return {
                "type": "array",
                "items": _STRING,
                "minItems": min(sizes),
                "maxItems": max(sizes),
            }
        return {"anyOf": [_STRING, {"enum": [None]}]} if None in listed else _STRING

    return opened(simple, keys)


def declared_places(tool: str, simple: Schema, names: Mapping[str, object]) -> Iterator[Place]:
    """Yield the places of a tool that these names stand for. A key may hold a dot itself."""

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
