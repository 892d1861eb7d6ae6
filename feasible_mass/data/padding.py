"""Arrow gives every object of a column the same keys, and fills the absent ones with null."""

from typing import Any

from feasible_mass.core.errors import notice_once
from feasible_mass.core.records import FunctionCall, Json, Message, Schema
from feasible_mass.data.messages import parts_of_item, role_of
from feasible_mass.data.remarks import remark
from feasible_mass.grammar.schema.nulls import with_nulls
from feasible_mass.grammar.schema.structure import items_of, properties_of, shapes_of
from feasible_mass.grammar.schema.validity import declares, validator_of


def is_padded(record: Json) -> bool:
    """Say whether a null stands where only Arrow puts one: in a user's message or a schema."""
    messages, tools = record["messages"], record.get("tools")
    return any(
        isinstance(each, dict) and each.get("role") == "user" and each.get("tool_calls", 0) is None
        for each in messages
    ) or (isinstance(tools, list) and any(map(_has_null_property, tools[:1])))


def tools_without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        nullable = value.get("nullable") or "null" in str([value.get("type"), value.get("anyOf")])
        meant = ("default",) if nullable else ()
        return {k: tools_without_nulls(v) for k, v in value.items() if v is not None or k in meant}
    return list(map(tools_without_nulls, value)) if isinstance(value, list) else value


def remove_fillers(arguments: Json, schema: Schema, padded: bool) -> None:
    """Delete the nulls that Arrow added. A null that the schema allows may be meant, and stays. A
    null under a key of some other tool is a filler in any record, and shows that this one was
    padded."""
    foreign = [k for k, v in arguments.items() if v is None and not _is_declared(k, schema, schema)]
    if padded or foreign:
        _remove(arguments, schema, schema)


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
            if child is not None:
                _remove(child, properties.get(key, other), root)
            elif (
                not validator_of(root)
                .evolve(schema=with_nulls(properties.get(key, other)))
                .is_valid(None)
            ):
                remark("forbidden nulls in arguments look like Arrow's, and are absent", "changed")
                del value[key]
            else:
                notice_once(
                    "Allowed nulls in arguments are kept, though Arrow may have added them."
                )


def _is_declared(key: str, schema: Schema, root: Schema) -> bool:
    return any(declares(shape, key) for shape in shapes_of(schema, root))


def _has_null_property(tool: Any) -> bool:
    for key in ("function", "parameters", "properties"):
        tool = tool.get(key, tool) if isinstance(tool, dict) else None
    return isinstance(tool, dict) and None in tool.values()


def calls_stored_as_objects(written: list[Any], read: list[Message]) -> list[FunctionCall]:
    """Return the calls whose arguments were objects. Arrow cannot pad those stored as text."""
    turns = (each for each in written if role_of(each) in ("assistant", "call"))
    calls = [call for turn in turns for call in parts_of_item(turn).calls]
    functions = [call.get("function") or call for call in calls]
    objects = {id(value) for function in functions for value in function.values()}
    parsed = [call["function"] for message in read for call in message.get("tool_calls", [])]
    return [call for call in parsed if id(call["arguments"]) in objects]
