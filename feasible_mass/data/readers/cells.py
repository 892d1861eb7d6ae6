"""Reads calls from a table's cells: as JSON, or as a tool's name beside its arguments."""

import re
from contextlib import suppress
from typing import Any
from unicodedata import normalize

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Json, Schema
from feasible_mass.data.csv_records import ARGUMENTS, heading_key
from feasible_mass.data.findings import remark
from feasible_mass.data.json_records import json_or_literal
from feasible_mass.grammar.grounding.arguments import Place, shapes_at, takes_text

_NAME_KEYS = ("name", "tool", "tool_name", "function", "action")
_NAMES = re.compile(r"[\w.-]+(\s*[,;|+\n]\s*[\w.-]+)*")
_STRAIGHT_QUOTES = str.maketrans("\u201c\u201d\u201e\u2018\u2019", '"""\'\'')


def key_in(holder: Json, name: str) -> str | None:
    alike = (key for key in holder if heading_key(key) == heading_key(name))
    return name if name in holder else next(alike, None)


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def parsed_cell(text: str, what: str) -> Any:
    """Parse a cell. A spreadsheet may have curled its quotes."""
    with suppress(InputError):
        return json_or_literal(text, what)
    with suppress(InputError):
        return json_or_literal(text.translate(_STRAIGHT_QUOTES), what)
    return json_or_literal(text, what)


def as_calls(answer: Any, schemas: dict[str, Schema]) -> list[Any] | None:
    """Return the calls of an answer that is one or a list of them, as objects or as JSON text."""
    if isinstance(answer, str) and answer.lstrip().startswith(("{", "[")):
        with suppress(InputError):
            answer = parsed_cell(answer, "")
    if isinstance(answer, dict) and answer.keys() == {"tool_calls"}:
        answer = answer["tool_calls"]
    calls = [_as_call(each, schemas) for each in as_list(answer)]
    return calls if all(calls) else None


def _as_call(value: Any, schemas: dict[str, Schema]) -> Json | None:
    """It names an offered tool, or else has a `name` and arguments."""
    if isinstance(value, str):
        return {"name": value.strip()} if value.strip() in schemas else None
    if not isinstance(value, dict) or "role" in value or "status" in value:
        return None
    call = dict(value["function"] if isinstance(value.get("function"), dict) else value)
    key = next((key for key in _NAME_KEYS if isinstance(call.get(key), str)), "")
    given = next(filter(call.__contains__, (*ARGUMENTS, "input", "action_input")), "")
    if not key or not (call[key] in schemas or (given and key != "action")):
        return None
    return {"name": call.pop(key), "arguments": call.pop(given, None)} | call


def are_names(value: Any) -> bool:
    names = as_list(value)
    return bool(names) and all(isinstance(n, str) and _NAMES.fullmatch(n.strip()) for n in names)


def named_calls(tools: Any, arguments: Any, rest: Json, schemas: dict[str, Schema]) -> list[Json]:
    """Pair tools' names with their arguments. Without those, each argument has its own column."""
    names = tools if isinstance(tools, list) else re.findall(r"[\w.-]+", tools)
    if isinstance(arguments, str):
        arguments = (
            parsed_cell(arguments, "`arguments`") if arguments.strip() else [{}] * len(names)
        )
    if arguments is None:
        arguments = [_own_columns(rest, name, schemas) for name in names]
    arguments = as_list(arguments)
    names = names * len(arguments) if len(names) == 1 else names
    if len(names) != len(arguments) or not names:
        raise InputError(
            f"it names {len(names)} tools, and has arguments for {len(arguments)}. Give a JSON "
            "list with an object for each."
        )
    return [{"name": n, "arguments": each} for n, each in zip(names, arguments, strict=True)]


def _own_columns(rest: Json, tool: str, schemas: dict[str, Schema]) -> Json:
    arguments = {}
    for name in (key for s in shapes_at(Place(tool), schemas) for key in s.get("properties", ())):
        if key := key_in(rest, name):
            remark(f"the column `{key}` is the argument of that name", "changed")
            value, shapes = rest.pop(key), shapes_at(Place(tool, (name,)), schemas)
            is_typed = isinstance(value, str) and not any(map(takes_text, shapes))
            arguments[name] = _typed(normalize("NFKC", value), key, shapes) if is_typed else value
    return arguments


def _typed(cell: str, heading: str, shapes: list[Schema]) -> Any:
    """Read a cell that is not text. One that means nothing stays, and then breaks its schema."""
    takes_fractions = any(each.get("type") == "number" for each in shapes)
    if grouped := re.fullmatch(r"-?[1-9]\d{0,2}([.,\s'])\d{3}(\1\d{3})*", cell):
        if not takes_fractions or grouped[2] or grouped[1] not in ".,":
            return int(cell.replace(grouped[1], ""))
        if grouped[1] == ",":
            raise InputError(f"{cell} under `{heading}` is ambiguous. Write it without a comma.")
    with suppress(InputError):
        cell = re.sub(r"^(-?\d+),(\d+)$", r"\1.\2", cell)
        return parsed_cell(cell.lower() if cell.isalpha() else cell, heading)
    return cell
