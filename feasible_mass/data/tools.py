"""Lists of tools as OpenAI, Anthropic and MCP write them, in the one form that prompts use."""

import json
from functools import lru_cache
from pathlib import Path
from typing import Any

from feasible_mass import strict_json
from feasible_mass.data.embedded import check_is_text, decoded
from feasible_mass.data.json_records import read_records
from feasible_mass.errors import InputError, LimitError, located, notice, notice_once
from feasible_mass.identity_cache import identity_cache
from feasible_mass.records import Json
from feasible_mass.schemas.standard import standard_schema

MAX_TOOLS = 2048
_SCHEMA_KEYS = ("input_schema", "inputSchema")
_LIST_KEYS = ("tools", "functions")
_respelled: dict[str, dict[str, Any]] = {}  # by a schema as it is read, how it was written


def read_tools_file(name: str) -> list[Json]:
    """A list, or what holds one: a request, or the JSON-RPC reply to `tools/list`."""
    tools: list[Json] = []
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


def spellings_of(schema: Json) -> list[Any]:
    """Returns the schema, and the other ways in which the files read so far have written it."""
    return [schema, *_respelled.get(strict_json.dumps(schema), {}).values()]


def tools_in(record: Json) -> Any:
    """The list that it holds, or else itself as the one tool."""
    holder = _holder(record)
    return next((holder[key] for key in _LIST_KEYS if key in holder), [record])


def _holder(record: Json) -> Json:
    return record["result"] if isinstance(record.get("result"), dict) else record


@identity_cache(4)
def read_tools(tools: Any) -> list[Json]:
    """Each as {"type": "function", "function": {...}}. Rows that offer the same share the list."""
    if not tools:
        return []
    if isinstance(tools, str):
        return _read_text(tools)
    if not isinstance(tools, list):
        raise InputError("the tools are not a list. Give `tools` as a list of functions.")
    _check_count(tools)
    return _read_list(check_is_text(tools))


@lru_cache(maxsize=4096)
def _read_text(text: str) -> list[Json]:
    return read_tools(decoded(text, "tools"))


def _check_count(tools: list[Any]) -> None:
    if len(tools) > MAX_TOOLS:
        raise LimitError(f"{len(tools)} tools are past the limit of {MAX_TOOLS}. Offer fewer.")


@lru_cache(maxsize=4096)
def _read_list(text: str) -> list[Json]:
    by_name: dict[str, Json] = {}
    for written in json.loads(text):
        if not _is_hosted(written := decoded(written, "tools")):
            tool = _read_tool(json.dumps(written))
            if by_name.setdefault(name := tool["function"]["name"], tool) != tool:
                raise InputError(f"tool {name!r}: two different tools have this name. Rename one.")
    return list(by_name.values())


@lru_cache(maxsize=4096)
def _read_tool(text: str) -> Json:
    tool = json.loads(text)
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
    if (
        (written := function.get("parameters"))
        and written != schema
        and len(_respelled) < MAX_TOOLS
    ):
        _respelled.setdefault(strict_json.dumps(schema), {})[strict_json.dumps(written)] = written
    return {"type": "function", "function": function | {"parameters": schema}}


def _essentials(tool: Json, schema: Any) -> Json:
    """The other keys speak to an API or a client, and no model is shown them."""
    return {key: tool[key] for key in ("name", "description") if key in tool} | {
        "parameters": schema
    }


def _is_hosted(tool: Any) -> bool:
    """The provider runs it, and it has no schema: web search, say."""
    if not isinstance(tool, dict) or tool.get("type") in (
        None,
        "function",
        "tool",
        "custom",
        "object",
    ):
        return False
    if any(tool.get(key) for key in ("function", "parameters", *_SCHEMA_KEYS)):
        return False
    notice_once(f"Tools of the type {tool['type']!r} have no schema, and are not offered.")
    return True


@identity_cache(4096)
def tools_text(tools: list[Json]) -> str:
    """The list as JSON. It can be most of a row, so it is written once for rows that share it."""
    return strict_json.dumps(tools)
