"""A request to Gemini's API, as the REST API or Google's SDKs spell its keys."""

import re
from typing import Any

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Json
from feasible_mass.data.readers import request


def matches(record: Json) -> bool:
    return "contents" in record


def read(record: Json) -> Json:
    settings = _take(record := dict(record), "config") | _take(record, "generationConfig")
    record |= settings
    contents = record.pop("contents")
    turns = contents if isinstance(contents, list) else [contents]
    record["messages"] = [_message(turn, "user") for turn in turns]
    if system := _take(record, "systemInstruction", None):
        record["messages"].insert(0, _message(system, "system") | {"role": "system"})
    calling = _take(_take(record, "toolConfig"), "functionCallingConfig")
    names, mode = _take(calling, "allowedFunctionNames", None), _take(calling, "mode", "auto")
    record["tool_choice"] = {"tools": names} if names else str(mode).replace("MODE_UNSPECIFIED", "")
    schema = _take(record, "responseSchema") | _take(record, "responseJsonSchema")
    if _take(record, "responseMimeType", None) == "application/json" or schema:
        record["response_format"] = {"type": "json_schema", "schema": schema}
    return request.read(record)


def _message(turn: Any, role: str) -> Json:
    if isinstance(turn, dict) and "parts" in turn:
        return turn | {"role": turn.get("role") or role}
    return {"role": role, "parts": turn if isinstance(turn, list) else [turn]}


def _take(holder: Json, key: str, default: Any = ...) -> Any:
    """Remove a key in either spelling. Without a default, its value must be an object."""
    snake_case = re.sub("[A-Z]", lambda letter: "_" + letter[0].lower(), key)
    value = holder.pop(key, None) or holder.pop(snake_case, None)
    if default is ... and value and not isinstance(value, dict):
        raise InputError(f"`{key}` is no object. Log it as the API takes it.")
    return value or ({} if default is ... else default)
