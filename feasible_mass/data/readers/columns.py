"""Reads a request beside its answer, from the usual keys or those that `--columns` names."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from feasible_mass.core import strict_json
from feasible_mass.core.config import Config
from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Json, Schema, schemas_of
from feasible_mass.data.answer_forms import FORM_KEY
from feasible_mass.data.csv_records import ARGUMENTS, CALLS, REQUESTS, heading_key
from feasible_mass.data.findings import remark
from feasible_mass.data.json_records import decoded, packed_conversation
from feasible_mass.data.messages import role_of
from feasible_mass.data.readers.cells import (
    are_names,
    as_calls,
    as_list,
    key_in,
    named_calls,
    parsed_cell,
)
from feasible_mass.data.readers.datasets import is_bfcl
from feasible_mass.data.readers.logs import read_request
from feasible_mass.data.responses import RESPONSE_KEYS, failure_of, is_response
from feasible_mass.grammar.grounding.arguments import Place, shapes_at

_REPLIES = ("reply", "answer", "target", "ground_truth", "reference", "assistant")
_OUTPUTS = ("output", "response", "completion")
_OF_OTHER_FORMATS = {
    "conversations",
    "answers",
    "chosen",
    "contents",
    "chat",
    "run_type",
    "attributes",
}
_NO_TOOL = re.compile(r"none|null|false|n/?a|no([ _]?(call|tool))*|[-\u2013\u2014]", re.IGNORECASE)
ToolsOf = Callable[[Any], list[Any]]  # from a row's `tools` to those that it is offered


def mapped(record: Json, columns: dict[str, str]) -> tuple[Json, Json]:
    """Return the values that the columns name, by field, and the rest of the record. A value that
    the row lacks is None."""
    fields, rest = dict.fromkeys(columns), dict(record)
    for field, path in columns.items():
        steps = [path] if key_in(record, path) else path.split(".")
        if (value := _at(record, steps)) is not None:
            fields[field] = value
            rest.pop(key_in(record, steps[0]) or "", None)
    return fields, rest


def _at(value: Any, steps: list[str]) -> Any:
    for step in steps:
        with suppress(InputError):
            value = decoded(value, step)
        if isinstance(value, dict):
            value = value.get(key_in(value, step) or "")
        elif isinstance(value, list) and re.fullmatch(r"-?\d{1,9}", step):
            value = value[int(step)] if -len(value) <= int(step) < len(value) else None
        else:
            return None
    return value


def read_labelled(record: Json, fields: Json, tools_of: ToolsOf) -> Json | None:
    """Return the row as `messages` and `tools`, or None if it is for another reader. `fields` are
    the values that `--columns` has named."""
    if all(value is None for key, value in fields.items() if key not in ("split", "tools")):
        fields = {key: fields[key] for key in fields.keys() & {"tools"}}
        if _is_of_another_format(record):
            return None
    row = _Row(record, fields)
    tools, calls = (
        row.take("tools", ["tools"]),
        row.take("calls", () if "reply" in fields else CALLS),
    )
    arguments = row.take("arguments", ARGUMENTS)
    if are_names(tools):
        if calls is None and (arguments is not None or not row.has(*_REPLIES, *_OUTPUTS)):
            calls = tools
        else:
            remark("`tools`, which names tools without their schemas")
        tools = None
    if calls is None and not row.has(*_REPLIES, *_OUTPUTS) and fields.keys() <= {"tools"}:
        return None
    schemas = schemas_of(tools_of(tools))
    if isinstance(calls, str) and _NO_TOOL.fullmatch(calls.strip()) and calls not in schemas:
        calls = []
    # Without `arguments`, a column that is named like an argument holds that argument.
    declared = _declared(schemas) if arguments is None and isinstance(calls, str) else set()
    reply = row.take("reply", [n for n in (*_REPLIES, *_OUTPUTS) if n not in declared])
    if (asked := _request(row, declared)) is None:
        return None
    if are_names(calls):
        calls = named_calls(calls, arguments, row.rest, schemas)
    elif isinstance(calls, str):
        calls = (
            as_calls(calls, schemas) or parsed_cell(calls, "its call") if calls.strip() else None
        )
    if not calls and arguments not in (None, "", "{}", {}):
        raise InputError("it has arguments, but names no tool. Add the tool.")
    if row.rest.get("label") is False:
        raise InputError("its `label` is false, which marks a bad answer. Remove it.")
    if FORM_KEY not in record and not calls:
        reply = _decoded_message(reply)
        if (found := as_calls(reply, schemas)) is not None:
            calls, reply = found, None
    rest = row.rest | ({"tools": tools} if tools else {})
    if _is_logged(reply) and FORM_KEY not in record:
        return read_request(rest | {"messages": asked, "response": reply})
    return read_request(rest | {"messages": [*asked, *_answer(calls, reply)]})


class _Row:
    """A record whose keys are taken by their usual names. `expected_x` wins over `x`."""

    def __init__(self, record: Json, fields: Json) -> None:
        self.rest, self.fields = dict(record), fields
        self._keys = {heading_key(key): key for key in reversed(record)}
        self._expects = any(key.startswith("expected") for key in self._keys)

    def has(self, *names: str) -> bool:
        return any(each in self._keys for name in names for each in _spellings(name))

    def take(self, field: str, names: Sequence[str], kinds: Any = object) -> Any:
        if field in self.fields:
            return self.fields[field]
        is_an_answer = self._expects and field in ("calls", "arguments", "reply")
        wanted = (
            (each for name in names for each in _spellings(name)[1:]) if is_an_answer else names
        )
        keys = (self._keys[name] for name in wanted if name in self._keys)
        return self.rest.pop(
            next((k for k in keys if isinstance(self.rest.get(k), kinds)), ""), None
        )


def _spellings(name: str) -> tuple[str, ...]:
    return name, f"expected_{name}", *(["expected"] if name == "reply" else [])


def _is_of_another_format(record: Json) -> bool:
    """Return whether it is a log's line or a data set's record. A side key, such as `tool_name`,
    is not the answer there."""
    keys = set(map(heading_key, record))
    if record.keys() & _OF_OTHER_FORMATS or is_bfcl(record) or str(record.get("type")).isupper():
        return True
    if "functions" in record or any(_is_a_request(record.get(key)) for key in ("request", "body")):
        return True
    if any(key.startswith("expected") for key in keys):
        return False
    if isinstance(turns := record.get("messages"), list) and turns and role_of(turns[-1]) != "user":
        return role_of(turns[-1]) != "tool" or not keys.isdisjoint(RESPONSE_KEYS)
    output = next(filter(None, map(record.get, (*RESPONSE_KEYS, "completion", "choices"))), None)
    is_plain = all(isinstance(record.get(key, ""), str) for key in ("prompt", "input"))
    if "messages" in record or not is_plain or packed_conversation(record.get("input", "")):
        return output is not None or not keys & {*CALLS, "answer"}
    is_labelled = (keys & {*CALLS} and keys & {*ARGUMENTS}) or as_calls(output, {})
    is_a_log = record.keys() & {"prompt", "input"} and "instruction" not in record
    return bool(is_a_log and output is not None and not is_labelled)


def _is_a_request(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, str) and value.startswith("{"))


def _request(row: _Row, declared: set[str]) -> list[Any] | None:
    """Return the messages before the answer. A prompt follows any history."""
    history = row.take("messages", ["messages", "history"], str | list)
    names = sorted(REQUESTS, key=declared.__contains__)
    if row.has("instruction") and row.has("input") and "prompt" not in row.fields:  # Alpaca's
        texts = (row.take("prompt", [name], str) for name in ("instruction", "input"))
        prompt = "\n\n".join(filter(None, texts))
    elif history is None or "prompt" in row.fields or row.has("history"):
        prompt = row.take("prompt", names, str | list)
    else:
        prompt = None
    if history is prompt is None:
        return None
    if isinstance(prompt, str) and not prompt.strip():
        raise InputError("its prompt is empty. Fill it in, or remove the row.")
    messages: list[Any] = []
    for part in filter(None, (history, prompt)):
        if isinstance(part, str):
            if re.match(r'\s*\[\s*\{\s*"role"', part):
                decoded(part, "its request")  # raises for a conversation that is not valid JSON
            part = packed_conversation(part) or [{"role": "user", "content": part}]
        if isinstance(part, dict) and "messages" in part:
            row.rest = part | row.rest
            part = part["messages"]
        messages += part if isinstance(part, list) else [part]
    return messages


def _declared(schemas: dict[str, Schema]) -> set[str]:
    shapes = (shape for tool in schemas for shape in shapes_at(Place(tool), schemas))
    return {heading_key(key) for shape in shapes for key in shape.get("properties", ())}


def _decoded_message(reply: Any) -> Any:
    """Parse a reply that is a message or an API's response, as JSON text."""
    if isinstance(reply, str) and reply.lstrip().startswith(("{", "[")):
        with suppress(InputError):
            if _is_logged(value := decoded(reply, "")) or all(map(role_of, as_list(value) or [0])):
                return value
    return reply


def _is_logged(reply: Any) -> bool:
    return bool(is_response(reply) or failure_of(reply))


def _answer(calls: Any, reply: Any) -> list[Any]:
    if isinstance(reply, str) and not reply.strip():
        reply = None
    if not calls and reply and all(map(role_of, as_list(reply))):
        return as_list(reply)
    if calls == [] and reply is None:
        reply = Config().withheld_reply
        remark(f"a row with no call and no reply gets the reply {reply!r}", "changed")
    if reply is not None and not isinstance(reply, str):
        reply = strict_json.dumps(reply)
    has_answer = calls or reply is not None
    return [{"role": "assistant", "content": reply, "tool_calls": calls}] if has_answer else []
