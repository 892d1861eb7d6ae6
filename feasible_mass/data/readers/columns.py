"""Reads a request beside its answer, from the usual keys or those that `--columns` names."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from feasible_mass.core import strict_json
from feasible_mass.core.config import Config
from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Json, Schema, schemas_of
from feasible_mass.data.answer_forms import FORM_KEY
from feasible_mass.data.csv_records import ARGUMENTS, REQUESTS, heading_key
from feasible_mass.data.findings import remark
from feasible_mass.data.json_records import decoded, json_or_literal, packed_conversation
from feasible_mass.data.messages import role_of
from feasible_mass.data.readers.logs import read_request
from feasible_mass.grammar.grounding.arguments import Place, shapes_at, takes_text

_CALLS = (
    *("calls", "tool_calls", "tool_call", "call", "function_call", "function_calls"),
    *("tool", "tool_name", "function", "function_name"),
)
_REPLIES = ("reply", "answer", "target", "ground_truth", "reference", "expected", "assistant")
_OUTPUTS = ("output", "response", "completion")  # a log's reader takes these, unless they are calls
_LOGGED_REQUESTS = ("prompt", "input")
_NO_TOOL = re.compile(r"none|null|n/?a|no[ _]?(call|tool)|[-\u2013\u2014]", re.IGNORECASE)
_NAMES = re.compile(r"[\w.-]+(\s*[,;|+\n]\s*[\w.-]+)*")
_STRAIGHT_QUOTES = str.maketrans("\u201c\u201d\u201e\u2018\u2019", '"""\'\'')
ToolsOf = Callable[[Any], list[Any]]  # from a row's `tools` to those that it is offered


def mapped(record: Json, columns: dict[str, str]) -> tuple[Json, Json]:
    """Return the values that the columns name, by field, and the rest of the record."""
    fields, rest = {}, dict(record)
    for field, path in columns.items():
        steps = [path] if _key_in(record, path) else path.split(".")
        if (value := _at(record, steps)) is not None:
            fields[field] = value
            rest.pop(_key_in(record, steps[0]) or "", None)
    return fields, rest


def _key_in(holder: Json, name: str) -> str | None:
    alike = (key for key in holder if heading_key(key) == heading_key(name))
    return name if name in holder else next(alike, None)


def _at(value: Any, steps: list[str]) -> Any:
    for step in steps:
        with suppress(InputError):
            value = decoded(value, step)
        if isinstance(value, dict):
            value = value.get(_key_in(value, step) or "")
        elif isinstance(value, list) and re.fullmatch(r"-?\d{1,9}", step):
            value = value[int(step)] if -len(value) <= int(step) < len(value) else None
        else:
            return None
    return value


def read_labelled(record: Json, fields: Json, tools_of: ToolsOf) -> Json | None:
    """Return the row as `messages` and `tools`, or None if it is for another reader. `fields` are
    the values that `--columns` has named."""
    keys = {heading_key(key).removeprefix("expected_"): key for key in reversed(record)}
    rest, is_mapped = dict(record), bool(fields.keys() - {"split", "tools"})
    if "tools" in fields:
        rest["tools"] = fields["tools"]

    def take(field: str, names: Iterable[str], kinds: Any = object) -> Any:
        found = (keys[n] for n in names if n in keys and isinstance(rest.get(keys[n]), kinds))
        return fields[field] if field in fields else rest.pop(next(found, ""), None)

    has_calls = _are_names(rest.get("tools")) and not keys.keys() & {*_CALLS}
    calls = take("calls", ["tools"] if has_calls else _CALLS)
    reply = take("reply", _REPLIES)
    if calls is reply is None:
        is_logged = not is_mapped and record.keys() & {*_LOGGED_REQUESTS}
        texts = [n for n in _OUTPUTS if not is_logged or _as_calls(record.get(keys.get(n, "")))]
        if (reply := take("reply", texts)) is None and not is_mapped:
            return None
    elif reply is None:
        reply = take("reply", _OUTPUTS, str)
    asked = take("messages", ["messages"]) if "prompt" not in fields else None
    if asked is None and (asked := take("prompt", REQUESTS, str | list)) is None:
        return None
    if isinstance(asked, str):
        if not asked.strip():
            raise InputError("its prompt is empty. Fill it in, or remove the row.")
        asked = packed_conversation(asked) or [{"role": "user", "content": asked}]
    if isinstance(asked, dict):
        rest, asked = (rest, [asked]) if "role" in asked else (asked | rest, asked.get("messages"))
    if not isinstance(asked, list) or not asked:
        raise InputError("its request is neither a text nor a list of messages. Correct it.")
    if role_of(asked[-1]) in ("assistant", "call") and not is_mapped:
        return None

    if calls is None and FORM_KEY not in record and (calls := _as_calls(reply)) is not None:
        reply = None
    if _are_names(calls) or (isinstance(calls, str) and _NO_TOOL.fullmatch(calls.strip())):
        arguments = take("arguments", ARGUMENTS)
        calls = _named_calls(calls, arguments, rest, schemas_of(tools_of(rest.get("tools"))))
    elif isinstance(calls, str):
        calls = _parsed(calls, "its call") if calls.strip() else None
    if take("arguments", ARGUMENTS, str) not in (None, "", "{}") and not calls:
        raise InputError("it has arguments, but names no tool. Add the tool.")
    if rest.get("label") is False:
        raise InputError("its `label` is false, which marks a bad answer. Remove it.")
    return read_request(rest | {"messages": [*asked, *_answer(calls, reply)]})


def _answer(calls: Any, reply: Any) -> list[Any]:
    if isinstance(reply, str) and not reply.strip():
        reply = None
    turns = reply if isinstance(reply, list) else [reply]
    if not calls and all(map(role_of, turns)) and turns:
        return turns
    if calls == [] and reply is None:
        reply = Config().withheld_reply
        remark(f"a row with no call and no reply gets the reply {reply!r}", "changed")
    if reply is not None and not isinstance(reply, str):
        reply = strict_json.dumps(reply)
    has_answer = calls or reply is not None
    return [{"role": "assistant", "content": reply, "tool_calls": calls}] if has_answer else []


def _parsed(text: str, what: str) -> Any:
    """Parse a cell. A spreadsheet may have curled its quotes."""
    with suppress(InputError):
        return json_or_literal(text, what)
    with suppress(InputError):
        return json_or_literal(text.translate(_STRAIGHT_QUOTES), what)
    return json_or_literal(text, what)


def _as_calls(answer: Any) -> list[Any] | None:
    """Return the calls of an answer that is one or a list of them, as objects or as JSON text."""
    if isinstance(answer, str) and answer.lstrip().startswith(("{", "[")):
        with suppress(InputError):
            answer = _parsed(answer, "")
    calls = answer if isinstance(answer, list) else [answer]
    return calls if all(map(_is_a_call, calls)) else None


def _is_a_call(value: Any) -> bool:
    if not isinstance(value, dict) or "role" in value:
        return False
    function = value["function"] if isinstance(value.get("function"), dict) else value
    has_arguments = function.keys() & {"arguments", "parameters", "args", "input"}
    return isinstance(function.get("name"), str) and bool(has_arguments)


def _are_names(value: Any) -> bool:
    names = value if isinstance(value, list) else [value]
    return bool(names) and all(isinstance(n, str) and _NAMES.fullmatch(n.strip()) for n in names)


def _named_calls(tools: Any, arguments: Any, rest: Json, schemas: dict[str, Schema]) -> list[Json]:
    """Pair tools' names with their arguments. Without those, each argument has its own column."""
    if isinstance(tools, str) and _NO_TOOL.fullmatch(tools.strip()) and tools not in schemas:
        return []
    names = tools if isinstance(tools, list) else re.findall(r"[\w.-]+", tools)
    if isinstance(arguments, str):
        arguments = _parsed(arguments, "`arguments`") if arguments.strip() else [{}] * len(names)
    if arguments is None:
        arguments = [_own_columns(rest, name, schemas) for name in names]
    arguments = arguments if isinstance(arguments, list) else [arguments]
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
        if (key := _key_in(rest, name)) and key != "tools":
            arguments[name] = value = rest.pop(key)
            if isinstance(value, str) and not any(
                map(takes_text, shapes_at(Place(tool, (name,)), schemas))
            ):
                with suppress(InputError):
                    arguments[name] = _parsed(value.lower() if value.isalpha() else value, name)
    return arguments
