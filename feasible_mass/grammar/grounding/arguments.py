"""Finds a call's values, and their schemas, by place.

Users name an argument as `tool.path`, as `path`, or by its bare key at any depth, and the longest
form wins. The items of a list have the same place as the list.
"""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from feasible_mass.core.records import Call, Schema
from feasible_mass.grammar.schema.simple import HINTS, resolved, simplified

T = TypeVar("T")
_MOST_PLACES = 4096  # definitions that refer to each other can spell out millions
_STRING: Schema = {"type": "string"}


class Place(NamedTuple):
    tool: str
    keys: tuple[str, ...] = ()

    def __str__(self) -> str:
        return ".".join((self.tool, *self.keys))

    def under(self, key: str) -> "Place":
        return Place(self.tool, (*self.keys, key))

    @property
    def names(self) -> tuple[str, ...]:
        return (str(self), ".".join(self.keys), self.keys[-1]) if self.keys else ()

    def entry_in(self, by_name: Mapping[str, T]) -> T | None:
        return next((by_name[name] for name in self.names if name in by_name), None)

    def is_within(self, names: Collection[str]) -> bool:
        """Return whether the place, or an object that contains it, is among the names."""
        outer = (Place(self.tool, self.keys[: depth + 1]) for depth in range(len(self.keys)))
        return any(name in names for place in outer for name in place.names)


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

    waiting: deque[tuple[Place, Schema, frozenset[int]]] = deque(
        [(Place(tool), simple, frozenset())]
    )
    for _ in range(_MOST_PLACES):
        if not waiting:
            return
        place, shape, outer = waiting.popleft()
        # A definition that recurs is followed once, and further only along a name's own path.
        is_on_a_path = any(n.startswith(f"{each}.") for n in names for each in place.names[:2])
        for option in _options(shape, simple, set()):
            is_new = is_on_a_path or id(option) not in outer
            for key, child in option.get("properties", {}).items() if is_new else ():
                if (inner := place.under(key)).entry_in(names) is not None:
                    yield inner
                waiting.append((inner, child, outer | {id(option)}))


def unshadowed(by_name: dict[str, T], schemas: dict[str, Schema]) -> dict[str, T]:
    """Spell out a bare name that some tool has both at its top and inside an object. In that tool
    it means only the one at the top: a light's `name` is not the `name` of its effect."""
    for name in [each for each in by_name if "." not in each]:
        places = list(declared_places_in(schemas, {name: True}))
        meant = [p for p in places if len(p.keys) == 1 or Place(p.tool, (name,)) not in places]
        if meant != places:
            others = {key: each for key, each in by_name.items() if key != name}
            by_name = dict.fromkeys(map(str, meant), by_name[name]) | others
    return by_name


def declared_places_in(schemas: dict[str, Schema], names: Mapping[str, object]) -> Iterator[Place]:
    for tool, schema in schemas.items():
        yield from declared_places(tool, simplified(schema).schema or {}, names)
