"""Writes examples and calls in the format of OpenAI's Chat Completions API."""

import re
from collections import deque
from collections.abc import Iterable

from feasible_mass.core import strict_json
from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.records import Call, Example, Json, Message


def tool_call(call_id: str, call: Call) -> Json:
    function = {"name": call.name, "arguments": strict_json.dumps(call.arguments)}
    return {"id": call_id, "type": "function", "function": function}


def request_for(example: Example, rules: CallRules) -> Json:
    request: Json = {"messages": _messages(example.messages)}
    if example.tools:
        request |= {"tools": example.tools, **vars(rules)}
    if example.form and example.form.json_schema is not None:
        schema = {"name": "answer", "schema": example.form.json_schema}
        request["response_format"] = {"type": "json_schema", "json_schema": schema}
    return request


def plain_name(name: str) -> str:
    """Replace what OpenAI forbids in a tool's name, such as dots."""
    return re.sub(r"[^\w-]", "_", name)


def with_plain_names(request: Json) -> Json:
    def renamed(holders: Iterable[Json]) -> list[Json]:
        return [
            each | {"function": each["function"] | {"name": plain_name(each["function"]["name"])}}
            if "function" in each
            else each
            for each in holders
        ]

    messages = [
        each | {"tool_calls": renamed(each["tool_calls"])} if each.get("tool_calls") else each
        for each in request["messages"]
    ]
    return request | {"messages": messages, "tools": renamed(request["tools"])}


def _messages(messages: list[Message]) -> list[Json]:
    """Give each call an id, and give each result the id of the next unanswered call."""
    written: list[Json] = []
    unanswered: deque[str] = deque()
    for number, message in enumerate(messages):
        turn: Json = {"role": message["role"], "content": message["content"]}
        if calls := message.get("tool_calls"):
            unanswered = deque(f"c{number:04}{at:04}" for at in range(len(calls)))
            pairs = zip(unanswered, calls, strict=True)
            turn["tool_calls"] = [tool_call(id_, Call(**each["function"])) for id_, each in pairs]
        elif message["role"] == "tool":
            turn["tool_call_id"] = unanswered.popleft() if unanswered else f"r{number:08}"
        written.append(turn)
    return written
