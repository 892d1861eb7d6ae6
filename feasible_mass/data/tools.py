"""Lists of tools as OpenAI, Anthropic and MCP write them, in the one form that prompts use."""

import json
from pathlib import Path
from typing import Any, cast

from feasible_mass.core import strict_json
from feasible_mass.core.caching import cached_by_value
from feasible_mass.core.errors import InputError, LimitError, located
from feasible_mass.core.notices import notice, notice_once
from feasible_mass.core.records import Function, Json, Schema, Tool
from feasible_mass.data.embedded import check_is_text, decoded
from feasible_mass.data.json_records import read_records
from feasible_mass.schema.standard import standard_schema

MAX_TOOLS = 2048
_OWN_TYPES = (None, "function", "tool", "custom", "object")  # any other is the provider's
_SCHEMA_KEYS = ("input_schema", "inputSchema")
_LIST_KEYS = ("tools", "functions")
_respelled: dict[str, dict[str, Any]] = {}  # by a schema as it is read, how it was written


def read_tools_file(name: str) -> list[Tool]:
    """Read a list of tools, or what holds one: a request, or the JSON-RPC reply to `tools/list`."""
    tools: list[Tool] = []
    more_pages = False
    for source, record in read_records(Path(name).expanduser()):
        more_pages = bool(_holder(record).get("nextCursor"))
        with located(source):
            tools += read_tools(tools_in(record))
            _check_count(tools)
    if more_pages:
        notice(f"{name}: its `nextCursor` says that the server has more tools than these.")
    with located(name):
        if not tools:
            raise InputError("it holds no tools. Give a list of functions.")
        return read_tools(tools)


def spellings_of(schema: Schema) -> list[Any]:
    """Return the schema, and the other ways in which the files read so far have written it."""
    return [schema, *_respelled.get(strict_json.dumps(schema), {}).values()]


def tools_in(record: Json) -> Any:
    """Return the list that it holds, or else itself as the one tool."""
    holder = _holder(record)
    return next((holder[key] for key in _LIST_KEYS if key in holder), [record])


def _holder(record: Json) -> Json:
    return record["result"] if isinstance(record.get("result"), dict) else record


@cached_by_value(4096)
def read_tools(tools: Any) -> list[Tool]:
    """Return the tools in the one form. Rows that offer the same tools share the list."""
    if not tools:
        return []
    if isinstance(tools, str):
        return read_tools(decoded(tools, "tools"))
    if not isinstance(tools, list):
        raise InputError("the tools are not a list. Give `tools` as a list of functions.")
    _check_count(tools)
    by_name: dict[str, Tool] = {}
    for written in json.loads(check_is_text(tools)):
        if not _is_hosted(written := decoded(written, "tools")):
            tool = _read_tool(written)
            if by_name.setdefault(name := tool["function"]["name"], tool) != tool:
                raise InputError(f"tool {name!r}: two different tools have this name. Rename one.")
    return list(by_name.values())


def _check_count(tools: list[Any]) -> None:
    if len(tools) > MAX_TOOLS:
        raise LimitError(f"{len(tools)} tools are past the limit of {MAX_TOOLS}. Offer fewer.")


@cached_by_value(4096)
def _read_tool(tool: Any) -> Tool:
    function = (tool.get("function") or tool) if isinstance(tool, dict) else None
    name = function.get("name") if isinstance(function, dict) else None
    if function is None or not isinstance(name, str) or not name:
        raise InputError('a tool has no name. Write it as {"function": {"name": ...}}.')
    function = {key: value for key, value in function.items() if value is not None}
    if schema_key := next((key for key in _SCHEMA_KEYS if key in function), None):
        function = _essentials(function, function[schema_key])
    elif "type" in function:
        function = _essentials(function, function.get("parameters"))
    with located(f"tool {name!r}"):
        if "arguments" in function and "parameters" not in function:
            raise InputError("its schema stands under `arguments`. Move it to `parameters`.")
        schema = standard_schema(decoded(function.get("parameters"), "parameters"))
    written = function.get("parameters")
    if written and written != schema and len(_respelled) < MAX_TOOLS:
        _respelled.setdefault(strict_json.dumps(schema), {})[strict_json.dumps(written)] = written
    return {"type": "function", "function": cast(Function, function | {"parameters": schema})}


def _essentials(tool: Json, schema: Any) -> Json:
    """Return only the keys that a model is shown. The others speak to an API or a client."""
    shown = {key: tool[key] for key in ("name", "description") if key in tool}
    return shown | {"parameters": schema}


def _is_hosted(tool: Any) -> bool:
    """Say whether the provider runs the tool, so that it has no schema: web search, say."""
    if not isinstance(tool, dict) or tool.get("type") in _OWN_TYPES:
        return False
    if any(tool.get(key) for key in ("function", "parameters", *_SCHEMA_KEYS)):
        return False
    notice_once(f"Tools of the type {tool['type']!r} have no schema, and are not offered.")
    return True


@cached_by_value(4096)
def tools_digest(tools: list[Tool]) -> str:
    return strict_json.digest(tools)
