"""Removes the nulls that Arrow adds.

Arrow gives all objects of a column the same keys, and fills absent ones with null. In a padded
record, a null that the schema forbids is read as an absent key. A null that the schema allows may
be intended, so it stays. Arguments that are stored as JSON strings are never padded.
"""

from copy import deepcopy
from typing import Any

from feasible_mass.core.errors import notice_once
from feasible_mass.core.records import Json, Message, Schema, Tool, schemas_of
from feasible_mass.data.findings import remark
from feasible_mass.data.messages import parts_of_item, role_of
from feasible_mass.grammar.schema.structure import items_of, properties_of, shapes_of, with_nulls
from feasible_mass.grammar.schema.validity import declares, validator_of


def is_padded(record: Json) -> bool:
    """Return whether there is a null that only Arrow writes: in a user's message or a schema."""
    messages, tools = record["messages"], record.get("tools")
    return any(
        isinstance(each, dict) and each.get("role") == "user" and each.get("tool_calls", 0) is None
        for each in messages
    ) or (isinstance(tools, list) and any(map(_has_null_property, tools[:1])))


def tools_without_nulls(value: Any) -> Any:
    """Drop the null keys of tool definitions, except the `default` of a nullable value."""
    if isinstance(value, dict):
        nullable = value.get("nullable") or "null" in str([value.get("type"), value.get("anyOf")])
        meant = ("default",) if nullable else ()
        return {k: tools_without_nulls(v) for k, v in value.items() if v is not None or k in meant}
    return list(map(tools_without_nulls, value)) if isinstance(value, list) else value


def remove_fillers(
    written: list[Any], read: list[Message], tools: list[Tool], padded: bool
) -> None:
    """Delete Arrow's nulls from the calls in `read`, which were parsed from `written`."""
    turns = (each for each in written if role_of(each) in ("assistant", "call"))
    raw = [call.get("function") or call for turn in turns for call in parts_of_item(turn).calls]
    stored_as_objects = {id(value) for call in raw for value in call.values()}
    schemas = schemas_of(tools)
    for call in (each["function"] for message in read for each in message.get("tool_calls", [])):
        arguments, schema = call["arguments"], schemas.get(call["name"])
        if schema is None or id(arguments) not in stored_as_objects:
            continue
        # A null under a key that this tool lacks comes from another tool, and reveals padding.
        nulls = (key for key, value in arguments.items() if value is None)
        if padded or not all(_is_declared(key, schema) for key in nulls):
            call["arguments"] = deepcopy(arguments)  # `written` may yet be logged as it came
            _remove(call["arguments"], schema, schema)


def _remove(value: Any, schema: Any, root: Schema) -> None:
    if isinstance(value, list):
        for item in value:
            _remove(item, items_of(schema, root), root)
    elif isinstance(value, dict):
        properties = properties_of(schema, root, {k: v for k, v in value.items() if v is not None})
        others = (shape.get("additionalProperties") for shape in shapes_of(schema, root))
        other = next(
            (each for each in others if each is not None), not properties and schema is not root
        )
        for key, child in list(value.items()):
            inner = properties.get(key, other)
            if child is not None:
                _remove(child, inner, root)
            elif validator_of(root).evolve(schema=with_nulls(inner)).is_valid(None):
                notice_once(
                    "Nulls that a schema allows are kept, though Arrow may have added them."
                )
            else:
                remark("forbidden nulls in arguments are dropped as Arrow's padding", "changed")
                del value[key]


def _is_declared(key: str, schema: Schema) -> bool:
    return any(declares(shape, key) for shape in shapes_of(schema, schema))


def _has_null_property(tool: Any) -> bool:
    for key in ("function", "parameters", "properties"):
        tool = tool.get(key, tool) if isinstance(tool, dict) else None
    return isinstance(tool, dict) and None in tool.values()
