"""OpenAI's messages and items and Anthropic's blocks, as the messages that templates take."""

from itertools import groupby
from typing import Any

from feasible_mass.core.errors import InputError
from feasible_mass.core.notices import notice_once
from feasible_mass.core.records import Call, FunctionCall, Json, Message, ToolCall
from feasible_mass.data.embedded import check_is_text, decoded

_ROLES = {
    **{role: role for role in ("system", "user", "assistant", "tool")},
    **{"developer": "system", "function": "tool", "ipython": "tool"},
}
_TEXT_KEYS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_IMAGES = ("image", "image_url", "input_image")
_REASONING = ("reasoning", "thinking", "redacted_thinking")


def read_messages(messages: Any) -> list[Message]:
    """Return the messages in one form. An assistant turn that is no reference keeps `weight: 0`."""
    if not isinstance(messages, list) or not messages:
        raise InputError('there are no messages. Give a list of {"role", "content"} objects.')
    read: list[Message] = []
    for number, message in enumerate(messages, 1):
        try:
            new = _read_item(message)
        except InputError as error:
            raise InputError(f"message {number}: {error}") from None
        if read and read[-1]["role"] == "assistant" and _goes_on(read[-1], message):
            new = [_joined([read.pop(), *new])]
        read += new
    if not read:
        raise InputError("it holds only reasoning. Remove it.")
    return _results_in_call_order(read)


def one_turn(items: list[Any]) -> Message:
    """Return the assistant turn that a response's items make up."""
    messages = read_messages(items)
    if any(message["role"] != "assistant" for message in messages):
        raise InputError("the response holds more than the assistant's turn. Log that alone.")
    return _joined(messages)


def as_history(messages: list[Message]) -> list[Message]:
    return [each | {"weight": 0} if each["role"] == "assistant" else each for each in messages]


def assistant_turn(calls: list[Call], text: str = "") -> Message:
    turn: Message = {"role": "assistant", "content": text}
    return turn | {"tool_calls": [_tool_call(call) for call in calls]} if calls else turn


def read_call(call: Any) -> Call:
    """Read a call, flat or under `function`, whose arguments are an object or JSON text."""
    function = (call.get("function") or call) if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise InputError('a call has no name. Write it as {"name": ..., "arguments": {...}}.')
    keys = ("arguments", "input", "parameters", "args")
    arguments = decoded(next((function[k] for k in keys if k in function), None), "arguments")
    if arguments is not None and not isinstance(arguments, dict):
        raise InputError(f"the arguments of {function['name']!r} must be a JSON object.")
    return Call(function["name"], arguments or {})


def written_calls(message: Any) -> list[Any]:
    """Return the calls in a message or an item, as they stand."""
    if not isinstance(message, dict):
        return []
    if _kind(message) == "function_call":
        return [message]
    calls = decoded(message.get("tool_calls"), "tool_calls") or message.get("function_call") or []
    return (calls if isinstance(calls, list) else [calls]) + _blocks(message, "tool_use")


def read_text(item: Any) -> str:
    """Return what a message or an item says besides its calls, which may be malformed."""
    if not isinstance(item, dict) or _kind(item) in _REASONING:
        return ""
    content = item.get("content") or item.get("refusal")
    if isinstance(content, list):
        content = [block for block in content if _kind(block) in _TEXT_KEYS]
    return _text(content, "assistant")


def _goes_on(turn: Message, item: Json) -> bool:
    """Say whether the item continues the turn. The Responses API splits a turn into items."""
    is_text = _kind(item) == "message" and item.get("role") == "assistant"
    return _kind(item) == "function_call" or (is_text and "tool_calls" in turn)


def _read_item(item: Any) -> list[Message]:
    kind = _kind(item)
    if kind in _REASONING:
        notice_once("Reasoning items and thinking blocks are not part of an example.")
        return []
    if kind == "function_call_output":
        return [_result(item.get("output"), item.get("call_id"))]
    if kind == "function_call":
        return [_message("assistant", item, None)]
    role = item.get("role") if isinstance(item, dict) else None
    if kind and not role:
        raise InputError(f"an item of the type {kind!r} is no text, call or result. Remove it.")
    if not isinstance(role, str) or role.strip().lower() not in _ROLES:
        raise InputError(f"the role is {role!r}. Use system, user, assistant or tool.")
    role, content = _ROLES[role.strip().lower()], item.get("content") or item.get("refusal")
    if role == "tool" or not isinstance(content, list):
        return [_message(role, item, item.get("content") if role == "tool" else content)]
    for block in content:
        if _kind(block) in _REASONING:
            _read_item(block)
    content = [b for b in content if _kind(b) not in ("tool_use", "tool_result", *_REASONING)]
    results = [
        _result(b.get("content"), b.get("tool_use_id")) for b in _blocks(item, "tool_result")
    ]
    return results if results and not content else [*results, _message(role, item, content)]


def _message(role: str, item: Json, content: Any) -> Message:
    message: Message = {"role": role, "content": _text(content, role)}
    for key in ("name", "tool_call_id"):
        if item.get(key) and _kind(item) != "function_call":
            message[key] = item[key]
    if calls := written_calls(item):
        message["tool_calls"] = [
            _tool_call(read_call(call), call.get("call_id") or call.get("id")) for call in calls
        ]
    if role == "assistant" and item.get("weight") in (0, "0"):
        message["weight"] = 0
    return message


def _result(content: Any, call_id: Any) -> Message:
    return _message("tool", {"tool_call_id": call_id}, content)


def _text(content: Any, role: str) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list):
        texts = [_kind(p) in _TEXT_KEYS and p.get(_TEXT_KEYS[p["type"]]) for p in content]
        if all(isinstance(text, str) for text in texts) and (content or role != "tool"):
            return "\n".join(map(str, texts))
    holds_an_image = isinstance(content, list) and any(_kind(p) in _IMAGES for p in content)
    if role == "tool" and not holds_an_image:
        return check_is_text(content)
    raise InputError("`content` holds more than text. Give a string, or a list of text parts.")


def _kind(item: Any) -> str:
    return str(item.get("type") or "") if isinstance(item, dict) else ""


def _blocks(message: Json, kind: str) -> list[Json]:
    content = message.get("content")
    return [block for block in content if _kind(block) == kind] if isinstance(content, list) else []


def _tool_call(call: Call, call_id: Any = None) -> ToolCall:
    function = FunctionCall(name=call.name, arguments=call.arguments)
    written = ToolCall(type="function", function=function)
    return {"id": call_id, **written} if call_id else written


def _joined(turns: list[Message]) -> Message:
    joined = turns[0] | {"content": "\n".join(t["content"] for t in turns if t["content"])}
    if calls := [call for turn in turns for call in turn.get("tool_calls", [])]:
        joined["tool_calls"] = calls
    return joined | {"weight": 0} if any("weight" in turn for turn in turns) else joined


def _results_in_call_order(messages: list[Message]) -> list[Message]:
    """Sort results into their calls' order. A prompt shows no ids, so only that ties them."""
    if sum(message["role"] == "tool" for message in messages) < 2:
        return messages
    ordered: list[Message] = []
    for are_results, group in groupby(messages, lambda message: message["role"] == "tool"):
        run = list(group)
        if are_results and ordered and len(run) > 1:
            ids = [call.get("id") for call in ordered[-1].get("tool_calls", [])]
            if all(each.get("tool_call_id", ...) in ids for each in run):
                run.sort(key=lambda result: ids.index(result["tool_call_id"]))
        ordered += run
    return ordered
