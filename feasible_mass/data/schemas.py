"""Tools and their JSON Schemas: reading them, and holding calls against them."""

import json
import re
from functools import lru_cache
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.exceptions import best_match
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from feasible_mass.errors import InputError, located
from feasible_mass.records import Call, Json

_PYTHON_TYPES = {
    "bool": "boolean",
    "dict": "object",
    "float": "number",
    "int": "integer",
    "list": "array",
    "str": "string",
    "tuple": "array",
}
_BRANCHES = ("allOf", "anyOf", "oneOf")
_ONE_SCHEMA = ("items", "additionalProperties")
_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")


def read_tools(tools: Any) -> list[Json]:
    """Each tool as {"type": "function", "function": {...}}, with a schema that is JSON Schema."""
    if not isinstance(tools, list):
        raise InputError("the tools are not a list. Give `tools` as a list of functions.")
    functions: dict[str, Json] = {}
    for tool in tools:
        function = tool.get("function", tool) if isinstance(tool, dict) else None
        name = function.get("name") if isinstance(function, dict) else None
        if function is None or not isinstance(name, str) or not name:
            raise InputError('a tool has no name. Write it as {"function": {"name": ...}}.')
        with located(f"tool {name!r}"):
            function = _read_function(function)
            if functions.setdefault(name, function) != function:
                raise InputError("two different tools have this name. Rename one.")
    return [{"type": "function", "function": function} for function in functions.values()]


def _read_function(function: Json) -> Json:
    if "parameters" not in function:
        for key in function.keys() & {"arguments", "input_schema", "inputSchema"}:
            raise InputError(f"its schema stands under `{key}`. Move it to `parameters`.")
    schema = _standard_types(function.get("parameters") or {"type": "object", "properties": {}})
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        raise InputError("`parameters` must be a JSON Schema of type `object`.")
    if not schema.keys() & {"type", "properties", "$ref", *_BRANCHES}:
        raise InputError('`parameters` declares nothing. Put the arguments under "properties".')
    _check_schema(json.dumps(schema))
    return {key: value for key, value in function.items() if value is not None} | {
        "parameters": schema
    }


def _standard_types(schema: Any) -> Any:
    """Respell Python's type names, going by structure: a parameter may be named `type`."""
    if not isinstance(schema, dict):
        return schema
    standard: Json = {}
    for key, value in schema.items():
        if value is None and key not in ("default", "const"):  # Arrow's filler for an absent key
            continue
        if key == "type" and isinstance(value, str):
            if value != "any":
                standard[key] = _PYTHON_TYPES.get(value, value)
        elif key in _NAMED_SCHEMAS and isinstance(value, dict):
            standard[key] = {k: _standard_types(v) for k, v in value.items() if v is not None}
        elif key in (*_BRANCHES, "prefixItems") and isinstance(value, list):
            standard[key] = [_standard_types(child) for child in value]
        else:
            standard[key] = _standard_types(value) if key in _ONE_SCHEMA else value
    return standard


@lru_cache(maxsize=4096)
def _check_schema(schema_text: str) -> None:
    schema = json.loads(schema_text)
    try:
        validator_for(schema, default=Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        raise InputError(
            f"not a JSON Schema at {error.json_path}: {error.message}. Correct the schema."
        ) from None
    _check_references(schema, schema)


def _validator(schema: Json) -> Validator:
    dialect = validator_for(schema, default=Draft202012Validator)
    return dialect(schema, registry=Registry())  # an empty registry never fetches


def _check_references(schema: Any, root: Json) -> None:
    _shapes(schema, root)
    for child in DRAFT202012.subresources_of(schema):
        if isinstance(child, dict):
            _check_references(child, root)


def _shapes(schema: Any, root: Json, followed: tuple[str, ...] = ()) -> list[Json]:
    """The schema, and those that describe the same value through `$ref` or a branch."""
    if not isinstance(schema, dict):
        return []
    shapes = [schema]
    if reference := schema.get("$ref"):
        if reference in followed:
            raise InputError(f"$ref {reference!r} leads only to itself. Give it a definition.")
        resolver = Registry().resolver_with_root(DRAFT202012.create_resource(root))
        try:
            shapes += _shapes(resolver.lookup(reference).contents, root, (*followed, reference))
        except Unresolvable:
            raise InputError(
                f"$ref {reference!r} is not in the schema. Copy its target into `$defs`."
            ) from None
    for key in _BRANCHES:
        for branch in schema.get(key, []):
            shapes += _shapes(branch, root, followed)
    return shapes


def properties_of(schema: Any, root: Json, value: Json) -> Json:
    """The properties declared for the object `value`, in the schema's order."""
    declared = [shape["properties"] for shape in _shapes(schema, root) if "properties" in shape]
    declared.sort(key=lambda properties: not value.keys() <= properties.keys())
    merged: Json = {}
    for properties in declared:
        merged |= {key: child for key, child in properties.items() if key not in merged}
    return merged


def items_of(schema: Any, root: Json) -> Any:
    return next((shape["items"] for shape in _shapes(schema, root) if "items" in shape), {})


def in_schema_order(value: Any, schema: Any, root: Json) -> Any:
    """An equal value as the grammar spells it: keys in schema order, 5 for the integer 5.0."""
    if isinstance(value, dict):
        properties = properties_of(schema, root, value)
        keys = [key for key in properties | value if key in value]
        return {key: in_schema_order(value[key], properties.get(key), root) for key in keys}
    if isinstance(value, list):
        return [in_schema_order(item, items_of(schema, root), root) for item in value]
    whole = isinstance(value, float) and value.is_integer()
    if whole and any(shape.get("type") == "integer" for shape in _shapes(schema, root)):
        return int(value)
    return value


def call_problem(calls: list[Call], schemas: dict[str, Json]) -> str | None:
    """Why these calls are invalid, or None. Owes nothing to the grammar engine."""
    for call in calls:
        if (schema := schemas.get(call.name)) is None:
            return f"{call.name!r} is not an offered tool"
        if error := best_match(_validator(schema).iter_errors(call.arguments)):
            return f"{call.name}: {error.json_path}: {error.message}"
        shapes = _shapes(schema, schema)
        for key in call.arguments:
            if not any(_declares(shape, key) for shape in shapes):
                return f"{call.name}: {key!r} is not a declared argument"
    return None


def _declares(schema: Json, key: str) -> bool:
    return (
        key in schema.get("properties", {})
        or schema.get("additionalProperties", False) is not False
        or any(re.search(pattern, key) for pattern in schema.get("patternProperties", {}))
    )
