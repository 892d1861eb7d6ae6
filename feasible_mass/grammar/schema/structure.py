"""Walks a JSON Schema by its structure, because a parameter may be named like a keyword."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from typing import Any

from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from feasible_mass.core.errors import InputError, LimitError
from feasible_mass.core.records import Json, Schema
from feasible_mass.core.strict_json import MAX_DEPTH

BRANCHES = ("allOf", "anyOf", "oneOf")
HOLD_SCHEMAS = (
    *(*BRANCHES, "items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("not", "if", "then", "else"),
)
HOLD_NAMED_SCHEMAS = (
    *("properties", "patternProperties", "$defs", "definitions"),
    *("dependentSchemas", "dependencies"),
)
MAX_SHAPES = 4096


def target_of(ref: str, root: Schema) -> Any:
    """Return what a `$ref` points to inside `root`. Remote references are never fetched."""
    resolver = Registry().resolver_with_root(DRAFT202012.create_resource(root))
    try:
        target = resolver.lookup(ref).contents
    except (Unresolvable, ValueError, TypeError, AttributeError):
        target = None
    if not isinstance(target, dict | bool):
        raise InputError(f"$ref {ref!r} is not in the schema. Copy its target into `$defs`.")
    return target


def parts_with_paths(schema: Any, path: str = "#") -> Iterator[tuple[str, Schema]]:
    """Yield the schema and every one inside it, each with its path."""
    if isinstance(schema, dict):
        yield path, schema
        for key, value in schema.items():
            inner: Iterable[tuple[Any, Any]] = ()
            if key in HOLD_NAMED_SCHEMAS and isinstance(value, dict):
                inner = ((f"{key}/{name}", each) for name, each in value.items())
            elif key in HOLD_SCHEMAS and isinstance(value, list):
                inner = ((f"{key}/{at}", each) for at, each in enumerate(value))
            elif key in HOLD_SCHEMAS:
                inner = [(key, value)]
            for step, each in inner:
                yield from parts_with_paths(each, f"{path}/{step}")


def shapes_of(schema: Any, root: Schema, followed: tuple[str, ...] = ()) -> list[Schema]:
    """Return the schema, and every schema that a `$ref` or a branch applies to the same value."""
    if not isinstance(schema, dict):
        return []
    shapes = [schema]
    if ref := schema.get("$ref"):
        if ref in followed:
            raise InputError(f"$ref {ref!r} leads only to itself. Give it a definition.")
        if len(followed) == MAX_DEPTH:
            raise LimitError(f"a chain of $ref is past the limit of {MAX_DEPTH}. Shorten it.")
        shapes += shapes_of(target_of(ref, root), root, (*followed, ref))
    for key in BRANCHES:
        for branch in schema.get(key, []):
            shapes += shapes_of(branch, root, followed)
            if len(shapes) > MAX_SHAPES:
                raise LimitError(
                    f"a value's branches are past the limit of {MAX_SHAPES}. Remove some."
                )
    return shapes


def properties_of(schema: Any, root: Schema, value: Json) -> dict[str, Any]:
    """Return the properties declared for the object `value`, in the schema's order."""
    declared = [shape["properties"] for shape in shapes_of(schema, root) if "properties" in shape]
    declared.sort(key=lambda properties: not value.keys() <= properties.keys())
    merged: Schema = {}
    for properties in declared:
        merged |= {key: child for key, child in properties.items() if key not in merged}
    return merged


def items_of(schema: Any, root: Schema) -> Any:
    return next((shape["items"] for shape in shapes_of(schema, root) if "items" in shape), {})


def with_nulls(schema: Any) -> Any:
    """Allow null where the schema's author meant to, although JSON Schema would not.

    That covers OpenAPI's `nullable: true`, and an enum whose `type` lists null. The prompt still
    shows the original schema, so that an adapter recognises its tools.
    """
    if "null" not in str(schema):
        return schema
    schema = deepcopy(schema)
    for _, part in list(parts_with_paths(schema)):
        kinds = part["type"] if isinstance(part.get("type"), list) else [part.get("type")]
        if part.pop("nullable", None) is True:
            has_definitions = "$defs" in part or "definitions" in part
            if part.keys() & {*BRANCHES, "$ref", "const"} and not has_definitions:
                notes = {key: part[key] for key in ("description", "default") if key in part}
                inner = dict(part)
                part.clear()
                part |= notes | {"anyOf": [inner, {"type": "null"}]}
            elif "type" in part and "null" not in kinds:
                part["type"] = [*kinds, "null"]
            elif part.keys() & {"properties", "items"} and "type" not in part:
                part["type"] = ["object" if "properties" in part else "array", "null"]
        elif "null" not in kinds:
            continue
        if isinstance(part.get("enum"), list) and None not in part["enum"]:
            part["enum"] = [*part["enum"], None]
    return schema
