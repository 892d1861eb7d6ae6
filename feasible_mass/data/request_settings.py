"""A logged request's `tool_choice` and `response_format`, which decide what its reply could be."""

from typing import Any

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Json, Schema, Tool
from feasible_mass.data.parts import kind_of
from feasible_mass.data.remarks import remark

SETTING_KEYS = (
    *("tool_choice", "toolChoice", "function_call"),
    *("response_format", "output_format", "output_config", "text", "format"),
)
_ANY_TOOL = ("auto", "required", "any", "validated")


def choosable_tools(record: Json, tools: list[Tool]) -> list[Tool]:
    """Return the tools that the last turn could call. A forced choice is no choice to learn."""
    choice = record.get("tool_choice") or record.get("toolChoice") or record.get("function_call")
    word = (choice if isinstance(choice, str) else kind_of(choice)).lower()
    if not choice or not tools or word in _ANY_TOOL:
        return tools
    if word == "none":
        raise InputError(
            "its `tool_choice` is none, so the reply does not show whether a call was due. "
            "To train on it, remove that key."
        )
    names = _names_in(choice)
    if not (named := [tool for tool in tools if tool["function"]["name"] in names]):
        raise InputError(f"the `tool_choice`, {choice}, names no offered tool. Correct it.")
    if len(named) < len(tools):
        remark("only the tools that `tool_choice` names are offered", "changed")
    return named


def _names_in(choice: Any) -> list[Any]:
    if isinstance(choice, list):
        return [name for each in choice for name in _names_in(each)]
    if not isinstance(choice, dict):
        return [choice]
    keys = ("name", "toolName", "function", "tools", "allowed_tools")
    return _names_in([choice[key] for key in keys if key in choice])


def reply_schema(record: Json) -> Schema | None:
    """Return the JSON Schema that a reply was held to, if it was held to one."""
    nested = (record.get(key) for key in ("text", "output_config"))
    formats = [record.get("response_format"), record.get("output_format")]
    formats += [each.get("format") for each in nested if isinstance(each, dict)]
    for each in filter(None, formats):
        if (kind := kind_of(each)) == "json_schema":
            inner = each.get("json_schema") or each
            return (inner.get("schema") if isinstance(inner, dict) else None) or {}
        if kind == "json_object":
            return each.get("schema") or {"type": "object"}
        if kind != "text":
            remark("a `response_format` that is neither text nor JSON")
    ollamas = record.get("format")
    return ollamas if kind_of(ollamas) else {"type": "object"} if ollamas == "json" else None
