"""Normalises tool definitions from OpenAI, Anthropic, Gemini and MCP, and checks argument names.

Tools that the provider hosts, such as web search, have no schema and are left out with a remark.
"""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from difflib import get_close_matches
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar, cast

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError, LimitError, located, notice, notice_once
from feasible_mass.core.records import Example, Function, Json, Schema, Tool
from feasible_mass.core.strict_json import cached_by_value
from feasible_mass.data.findings import (
    Remark,
    RemarkTally,
    account_for,
    notice_findings,
    remark,
    remarks_of_a_row,
)
from feasible_mass.data.json_records import check_is_text, decoded, read_records
from feasible_mass.data.messages import in_namespace
from feasible_mass.data.parts import first_of, kind_of
from feasible_mass.grammar.grounding.arguments import declared_places_in
from feasible_mass.grammar.grounding.sources import EVERY_ARGUMENT
from feasible_mass.grammar.schema.standard import slips_in, slips_in_keys, standard_schema
from feasible_mass.grammar.schema.structure import items_of, properties_of

MAX_TOOLS = 2048
_FUNCTION_TYPES = (None, "function", "tool", "custom", "object")  # any other type is hosted
_SCHEMA_KEYS = ("input_schema", "inputSchema", "parametersJsonSchema", "parameters_json_schema")
_TOOL_KEYS = {
    *("type", "function", "name", "description", "parameters", *_SCHEMA_KEYS),
    *("strict", "cache_control", "defer_loading", "title", "annotations", "icons", "_meta"),
    *("outputSchema", "execution", "response", "behavior"),
}
_GEMINI_HOSTED = re.compile(
    r"google_?(search|maps)\w*|code_?execution|url_?context|retrieval", re.I
)
_LIST_KEYS = ("tools", "functions", "functionDeclarations", "function_declarations")
_respelled: dict[str, dict[str, Any]] = {}  # normalised schema -> its original spellings
T = TypeVar("T")


def read_tools_file(name: str) -> list[Tool]:
    """Read a list of tools, or an object that holds one, such as an MCP `tools/list` reply."""
    tools: list[Tool] = []
    more_pages, tally = False, RemarkTally()
    for source, record in read_records(Path(name).expanduser()):
        more_pages = bool(_holder(record).get("nextCursor"))
        with located(source), remarks_of_a_row() as remarks:
            tools += read_tools(tools_in(record))
            tally.add(remarks, source, None)
            _check_count(tools)
    if more_pages:
        notice(f"{name}: it has a `nextCursor`, so the server has more tools than these.")
    notice_findings(tally.findings())
    with located(name), remarks_of_a_row():
        if not tools:
            raise InputError("it holds no tools. Give a list of functions.")
        return read_tools(tools)


def spellings_of(schema: Schema) -> list[Any]:
    """Return the schema, and each other way in which the files read so far wrote it."""
    return [schema, *_respelled.get(strict_json.dumps(schema), {}).values()]


def tools_in(record: Json) -> Any:
    """Return the record's list of tools. A record without one is itself a tool."""
    holder = _holder(record)
    if kind_of(holder) == "namespace":
        return [holder]
    return next((holder[key] for key in _LIST_KEYS if key in holder), [record])


def _holder(record: Json) -> Json:
    return record["result"] if isinstance(record.get("result"), dict) else record


def _cached_with_remarks(read: Callable[[Any], T]) -> Callable[[Any], T]:
    """Cache by value, and repeat the remarks on each hit so that every row is still counted."""

    @cached_by_value(4096)
    def first_read(value: Any) -> tuple[T, Collection[Remark]]:
        with remarks_of_a_row() as remarks:
            return read(value), remarks

    @wraps(read)
    def cached(value: Any) -> T:
        result, remarks = first_read(value)
        for kind, about in remarks:
            remark(about, kind)
        return result

    return cached


@_cached_with_remarks
def read_tools(tools: Any) -> list[Tool]:
    """Return the normalised tools. Rows that offer the same tools share one list."""
    if not isinstance(tools := decoded(tools, "tools") or [], list):
        raise InputError("the tools are not a list. Give `tools` as a list of functions.")
    _check_count(tools)
    _check_count(functions := list(_functions(json.loads(check_is_text(tools)))))
    by_name: dict[str, Tool] = {}
    for number, written in enumerate(functions, 1):
        function = (written.get("function") or written) if isinstance(written, dict) else None
        name = function.get("name") if isinstance(function, dict) else None
        if not (name and isinstance(name, str)):
            raise InputError(f'tool {number} of the list has no name. Give it a "name".')
        tool = _read_tool(written)
        if by_name.setdefault(name, tool) != tool:
            raise InputError(f"tool {name!r}: two different tools have this name. Rename one.")
    return list(by_name.values())


def _functions(tools: list[Any]) -> Iterator[Any]:
    """Yield the tools, flattening namespaces and Gemini's `functionDeclarations`."""
    for tool in (decoded(each, "tools") for each in tools):
        inner = first_of(tool, _LIST_KEYS) if isinstance(tool, dict) else None
        if isinstance(inner, list):
            account_for(tool, {*_TOOL_KEYS, *_LIST_KEYS}, "a list of tools")
            for each in _functions(inner):
                if isinstance(each, dict) and "name" in each:
                    each = each | {"name": in_namespace(tool.get("name"), each["name"])}
                yield each
        elif not _is_hosted(tool):
            yield tool


def _check_count(tools: list[Any]) -> None:
    if len(tools) > MAX_TOOLS:
        raise LimitError(f"{len(tools)} tools exceed the limit of {MAX_TOOLS}. Offer fewer.")


@_cached_with_remarks
def _read_tool(tool: Json) -> Tool:
    given = tool.get("function") or tool
    function = {key: value for key, value in given.items() if value is not None}
    schema_key = next((key for key in _SCHEMA_KEYS if key in function), None)
    written = function.get(schema_key or "parameters")
    if schema_key or "type" in function:
        # In Anthropic, MCP and Responses tools, the other keys are for the API and not the model.
        function = {key: function[key] for key in ("name", "description") if key in function}
    with located(where := f"tool {function['name']!r}"):
        if "arguments" in function and "parameters" not in function:
            raise InputError("its schema is under `arguments`. Move it to `parameters`.")
        schema = function["parameters"] = standard_schema(decoded(written, "parameters"))
    if written and written != schema and len(_respelled) < MAX_TOOLS:
        _respelled.setdefault(strict_json.dumps(schema), {})[strict_json.dumps(written)] = written
    unknown = {key: value for key, value in (tool | given).items() if key not in _TOOL_KEYS}
    for slip in (*slips_in_keys(unknown, _TOOL_KEYS), *slips_in(schema)):
        remark(f"{where}: {slip}", "misspelled")
    account_for(unknown, function.keys(), "a tool")
    return {"type": "function", "function": cast(Function, function)}


def _is_hosted(tool: Any) -> bool:
    """Return whether the provider runs the tool itself, and remark on it if so."""
    if not isinstance(tool, dict):
        return False
    keys = [key for key, value in tool.items() if value is not None]
    kind = (
        keys[0] if len(keys) == 1 and _GEMINI_HOSTED.fullmatch(keys[0]) else kind_of(tool) or None
    )
    if kind in _FUNCTION_TYPES or any(
        tool.get(k) for k in ("function", "parameters", *_SCHEMA_KEYS)
    ):
        return False
    remark(f"a tool of the type {kind!r}, which has no schema")
    return True


@cached_by_value(4096)
def tools_digest(tools: list[Tool]) -> str:
    return strict_json.digest(tools)


def check_names(marked: Iterable[str], examples: list[Example], refuses: bool = True) -> None:
    """Check that the `marked` arguments, and those with a catalogue, exist in some tool.

    An unknown name gets a notice, since its tool may just be absent from this data. If `refuses`,
    one that looks like a typo is an error.
    """
    names = dict.fromkeys([*marked, *(name for each in examples for name in each.catalogs)])
    names.pop(EVERY_ARGUMENT, None)
    offers = {tools_digest(example.tools): example for example in examples} if names else {}
    for name in names:
        if any(any(declared_places_in(each.schemas, {name: True})) for each in offers.values()):
            continue
        known = {
            spelling
            for example in offers.values()
            for tool, schema in example.schemas.items()
            for path in _paths(schema, schema, name.count(".") + 1)
            for spelling in (path, f"{tool}.{path}")
        }
        if name in known:
            continue
        parent = name.rpartition(".")[0]
        siblings = sorted(each for each in known if each.rpartition(".")[0] == parent)
        if refuses and (near := get_close_matches(name, siblings, n=1, cutoff=0.8)):
            raise InputError(f"no tool has the marked argument `{name}`. Did you mean `{near[0]}`?")
        notice_once(f"No tool here has the marked argument `{name}`. Write it as `tool.argument`.")


def _paths(schema: Any, root: Schema, depth: int) -> Iterator[str]:
    """Yield the dotted path of each argument, down to `depth` levels."""
    if depth:
        declared = properties_of(items_of(schema, root), root, {}) | properties_of(schema, root, {})
        for key, child in declared.items():
            yield key
            yield from (f"{key}.{rest}" for rest in _paths(child, root, depth - 1))
