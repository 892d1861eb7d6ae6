"""Lists of tools as OpenAI, Anthropic and MCP write them, in the one form that prompts use."""

import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, cast

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError, LimitError, located, notice
from feasible_mass.core.records import Function, Json, Schema, Tool
from feasible_mass.core.strict_json import cached_by_value
from feasible_mass.data.embedded import check_is_text, decoded
from feasible_mass.data.findings import notice_findings
from feasible_mass.data.json_records import read_records
from feasible_mass.data.messages import in_namespace
from feasible_mass.data.parts import first_of, kind_of
from feasible_mass.data.remarks import Remark, RemarkTally, account_for, remark, remarks_of_a_row
from feasible_mass.grammar.schema.slips import slips_in, slips_in_keys
from feasible_mass.grammar.schema.standard import standard_schema

MAX_TOOLS = 2048
_OWN_TYPES = (None, "function", "tool", "custom", "object")  # any other is the provider's
_SCHEMA_KEYS = ("input_schema", "inputSchema", "parametersJsonSchema", "parameters_json_schema")
_OF_A_TOOL = {
    *("type", "function", "name", "description", "parameters", *_SCHEMA_KEYS),
    *("strict", "cache_control", "defer_loading", "title", "annotations", "icons", "_meta"),
    *("outputSchema", "execution", "response", "behavior"),
}
_GEMINIS_OWN = re.compile(r"google_?(search|maps)\w*|code_?execution|url_?context|retrieval", re.I)
_LIST_KEYS = ("tools", "functions", "functionDeclarations", "function_declarations")
_respelled: dict[str, dict[str, Any]] = {}  # by a schema as it is read, how it was written


def read_tools_file(name: str) -> list[Tool]:
    """Read a list of tools, or what holds one: a request, or the JSON-RPC reply to `tools/list`."""
    tools: list[Tool] = []
    more_pages, tally = False, RemarkTally()
    for source, record in read_records(Path(name).expanduser()):
        more_pages = bool(_holder(record).get("nextCursor"))
        with located(source), remarks_of_a_row() as remarks:
            tools += read_tools(tools_in(record))
            tally.add(remarks, source, None)
            _check_count(tools)
    if more_pages:
        notice(f"{name}: its `nextCursor` says that the server has more tools than these.")
    notice_findings(tally.findings())
    with located(name), remarks_of_a_row():
        if not tools:
            raise InputError("it holds no tools. Give a list of functions.")
        return read_tools(tools)


def spellings_of(schema: Schema) -> list[Any]:
    """Return the schema, and the other ways in which the files read so far have written it."""
    return [schema, *_respelled.get(strict_json.dumps(schema), {}).values()]


def tools_in(record: Json) -> Any:
    """Return the list that it holds, or else itself as the one tool."""
    holder = _holder(record)
    if kind_of(holder) == "namespace":
        return [holder]
    return next((holder[key] for key in _LIST_KEYS if key in holder), [record])


def _holder(record: Json) -> Json:
    return record["result"] if isinstance(record.get("result"), dict) else record


def read_tools(tools: Any) -> list[Tool]:
    """Return the tools in the one form. Rows that offer the same tools share the list."""
    read, remarks = _with_remarks(tools)
    for kind, about in remarks:
        remark(about, kind)
    return read


@cached_by_value(4096)
def _with_remarks(tools: Any) -> tuple[list[Tool], Collection[Remark]]:
    if not isinstance(tools := decoded(tools, "tools") or [], list):
        raise InputError("the tools are not a list. Give `tools` as a list of functions.")
    _check_count(tools)
    by_name: dict[str, Tool] = {}
    with remarks_of_a_row() as remarks:
        _check_count(functions := list(_functions(json.loads(check_is_text(tools)))))
        for number, written in enumerate(functions, 1):
            tool, own = _read_tool(_named(written, number))
            for kind, about in own:
                remark(about, kind)
            if by_name.setdefault(name := tool["function"]["name"], tool) != tool:
                raise InputError(f"tool {name!r}: two different tools have this name. Rename one.")
    return list(by_name.values()), remarks


def _functions(tools: list[Any]) -> Iterator[Any]:
    """Yield the tools, with those that a namespace or Gemini's declarations hold."""
    for tool in (decoded(each, "tools") for each in tools):
        inner = first_of(tool, _LIST_KEYS) if isinstance(tool, dict) else None
        if isinstance(inner, list):
            account_for(tool, {*_OF_A_TOOL, *_LIST_KEYS}, "a list of tools")
            for each in _functions(inner):
                is_named = isinstance(each, dict) and "name" in each
                yield (
                    each | {"name": in_namespace(tool.get("name"), each["name"])}
                    if is_named
                    else each
                )
        elif not _is_hosted(tool):
            yield tool


def _named(tool: Any, number: int) -> Json:
    function = (tool.get("function") or tool) if isinstance(tool, dict) else None
    if not (isinstance(function, dict) and isinstance(name := function.get("name"), str) and name):
        raise InputError(f'tool {number} of the list has no name. Give it a "name".')
    return tool


def _check_count(tools: list[Any]) -> None:
    if len(tools) > MAX_TOOLS:
        raise LimitError(f"{len(tools)} tools are past the limit of {MAX_TOOLS}. Offer fewer.")


@cached_by_value(4096)
def _read_tool(tool: Json) -> tuple[Tool, Collection[Remark]]:
    with remarks_of_a_row() as remarks:
        read = _standard_tool(tool)
        function, name = tool.get("function") or tool, read["function"]["name"]
        unknown = {k: v for k, v in (tool | function).items() if k not in _OF_A_TOOL}
        slips = [*slips_in_keys(unknown, _OF_A_TOOL), *slips_in(read["function"]["parameters"])]
        for slip in slips:
            remark(f"tool {name!r}: {slip}", "misspelled")
        account_for(unknown, read["function"].keys(), "a tool")
    return read, remarks


def _standard_tool(tool: Json) -> Tool:
    function = tool.get("function") or tool
    name = function["name"]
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
    keys = (
        [key for key, value in tool.items() if value is not None] if isinstance(tool, dict) else []
    )
    kind = keys[0] if len(keys) == 1 and _GEMINIS_OWN.fullmatch(keys[0]) else kind_of(tool) or None
    if kind in _OWN_TYPES or any(tool.get(k) for k in ("function", "parameters", *_SCHEMA_KEYS)):
        return False
    remark(f"a tool of the type {kind!r}, which has no schema")
    return True


@cached_by_value(4096)
def tools_digest(tools: list[Tool]) -> str:
    return strict_json.digest(tools)
