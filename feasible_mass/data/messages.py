"""Normalises the messages of every API and trainer to the form that chat templates take.

One conversation gives the same messages in every format, apart from call ids. Leading system
messages are joined, adjacent calls become one turn, and results follow the order of their calls.
"""

import re
from itertools import groupby, takewhile
from typing import Any

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Call, FunctionCall, Json, Message, ToolCall
from feasible_mass.data.findings import account_for, remark, remarks_of_a_row
from feasible_mass.data.json_records import check_is_text, decoded, json_or_literal
from feasible_mass.data.parts import (
    ENDING_KEYS,
    HARMLESS,
    REASONING,
    REFUSED,
    Parts,
    Result,
    ending_of,
    first_of,
    kind_of,
    parts_in,
    remark_on_reasoning,
    result_in,
    says_error,
)

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "ai", "model"), "assistant"),
    **dict.fromkeys(("tool", "function", "ipython", "observation"), "tool"),
    **dict.fromkeys(("tool_response", "function_response"), "tool"),
    **dict.fromkeys(("tool_call", "function_call"), "call"),  # its content is the call
}
_WEIGHT_KEYS = ("weight", "train", "training", "train_on_turn", "loss", "step_loss_mask")
_CALL_KEYS = ("tool_calls", "toolCalls", "function_call")
_REASONING_KEYS = ("reasoning", "reasoning_content", "reasoning_details", "thinking")
_MEDIA = ("image", "image_url", "input_image", "images", "audio", "file", "input_file", "document")
_MESSAGE_KEYS = (
    HARMLESS
    | ENDING_KEYS
    | {
        *("role", "content", "parts", "name", "tool_call_id", "toolCallId", "tool_name", "refusal"),
        *(*_WEIGHT_KEYS, "masked", *_CALL_KEYS, *_REASONING_KEYS, "is_error"),
        *("model", "usage", "stop_sequence", "timestamp", "created_at", "phase", "eot"),
    }
)
_ARGUMENT_KEYS = ("arguments", "input", "parameters", "args")
_KEYS_OF_A_CALL = HARMLESS | {
    *("function", "name", "toolName", "namespace", "call_id", "toolCallId", "toolUseId"),
    *(*_ARGUMENT_KEYS, *_WEIGHT_KEYS),
}
_OF_LANGCHAIN = ("type", "usage_metadata", "tool_call_chunks", "chunk_position", "artifact")
_THOUGHT = re.compile(r"\s*<(think|thinking)>.*?</\1>\s*", re.DOTALL)
_CALL_TAGS = re.compile(r"\s*<tool_call>(.*)</tool_call>\s*", re.DOTALL)


def read_messages(messages: Any) -> list[Message]:
    """Return the normalised messages. An assistant turn that is not a reference has `weight: 0`."""
    if not isinstance(messages, list) or not messages:
        raise InputError('there are no messages. Give a list of {"role", "content"} objects.')
    read: list[Message] = []
    for number, message in enumerate(map(_unwrapped, messages), 1):
        try:
            new = _read_item(message)
        except InputError as error:
            raise InputError(f"message {number}: {error}") from None
        if read and read[-1]["role"] == "assistant" and _continues(read[-1], message):
            new = [_joined([read.pop(), *new])]
        read += new
    if not read:
        raise InputError("the messages hold only reasoning. Remove the row.")
    return _results_in_call_order(_with_one_system_message(read))


def _unwrapped(item: Any) -> Any:
    """Return a message that LangChain has serialised, with its fields at the top."""
    match item:
        case {"lc": _, "id": [*_, str(kind)], "kwargs": dict(fields)}:
            pass
        case {"type": str(kind), "data": dict(fields)} if "role" not in item:
            pass
        case _:
            return item
    fields = {key: value for key, value in fields.items() if key not in _OF_LANGCHAIN}
    extra, ending = (fields.pop(key, None) for key in ("additional_kwargs", "response_metadata"))
    for holder, keys in ((extra, (*_CALL_KEYS, "refusal")), (ending, ENDING_KEYS)):
        if isinstance(holder, dict):
            fields |= {key: holder[key] for key in keys if holder.get(key) and not fields.get(key)}
    if fields.pop("invalid_tool_calls", None):
        fields["finish_reason"] = "malformed_function_call"
    return {"role": kind.partition("Message")[0]} | fields


def one_turn(items: list[Any]) -> Message:
    """Join a response's items into one assistant turn."""
    messages = read_messages(items)
    if any(message["role"] != "assistant" for message in messages):
        raise InputError("the response holds messages of other roles. Log only the assistant's.")
    return _joined(messages)


def as_history(messages: list[Message]) -> list[Message]:
    """Mark every assistant turn as context only, so that none becomes a reference."""
    return [each | {"weight": 0} if each["role"] == "assistant" else each for each in messages]


def assistant_turn(calls: list[Call], text: str = "") -> Message:
    turn: Message = {"role": "assistant", "content": text}
    return turn | {"tool_calls": [_tool_call(call) for call in calls]} if calls else turn


def role_of(item: Any) -> str | None:
    """Return system, user, assistant, tool or `call`. LangChain writes the role as the `type`."""
    if kind_of(item) == "function_call":
        return "call"
    written = item.get("role") or item.get("type") if isinstance(item, dict) else None
    return _ROLES.get(str(written).strip().lower())


def read_call(call: Any) -> Call:
    """Read a call, flat or under `function`, whose arguments are an object or JSON text."""
    function = (call.get("function") or call) if isinstance(call, dict) else None
    name = first_of(function, ("name", "toolName")) if isinstance(function, dict) else None
    if function is None or not isinstance(name, str):
        raise InputError('a call has no name. Write it as {"name": ..., "arguments": {...}}.')
    unread = account_for(call | function, _KEYS_OF_A_CALL, "a call")
    arguments = decoded(first_of(function, _ARGUMENT_KEYS), "arguments")
    if arguments is None and unread:
        raise InputError(f"the call to {name!r} has `{unread[0]}` but no `arguments`. Rename it.")
    if arguments is not None and not isinstance(arguments, dict):
        raise InputError(f"the arguments of {name!r} must be a JSON object.")
    return Call(in_namespace(function.get("namespace"), name), arguments or {})


def in_namespace(namespace: Any, name: str) -> str:
    """Return `namespace.name`, under which a namespaced tool is offered and called."""
    if not namespace:
        return name
    return f"{namespace}{name}" if str(namespace).endswith(("_", ".")) else f"{namespace}.{name}"


def parts_of_item(item: Json) -> Parts:
    """Return the content of a message or item. Its calls are not parsed, and may be malformed."""
    if kind_of(item) in REASONING:
        remark_on_reasoning()
        return Parts()
    if kind_of(item) == "function_call":
        return Parts(calls=[item])
    content = item.get("content") or item.get("parts") or item.get("refusal")
    if role_of(item) == "call":
        return Parts(calls=calls_in_content(content))
    parts = parts_in(content if isinstance(content, list) else [] if content is None else [content])
    calls = decoded(next(filter(None, map(item.get, _CALL_KEYS)), None), "tool_calls") or []
    parts.calls = (calls if isinstance(calls, list) else [calls]) or parts.calls
    parts.others += filter(item.get, _MEDIA)
    if any(map(item.get, _REASONING_KEYS)):
        remark_on_reasoning()
    return parts


def calls_in_content(content: Any) -> list[Any]:
    """Return the calls of a turn whose whole content is one call, or a list of them."""
    if isinstance(content, str):
        tagged = _CALL_TAGS.fullmatch(content := without_thought(content))
        content = json_or_literal(tagged[1] if tagged else content, "a function_call")
    return content if isinstance(content, list) else [content]


def without_thought(text: str) -> str:
    """Strip a leading `<think>` block."""
    if not (thought := _THOUGHT.match(text)):
        return text
    remark_on_reasoning()
    return text[thought.end() :]


def account_for_message(item: Json) -> list[str]:
    return [] if kind_of(item) == "function_call" else account_for(item, _MESSAGE_KEYS, "a message")


def _continues(turn: Message, item: Json) -> bool:
    """Return whether the item continues the turn, which the Responses API splits into items."""
    is_text = kind_of(item) == "message" and item.get("role") == "assistant"
    return role_of(item) == "call" or (is_text and "tool_calls" in turn)


def _read_item(item: Any) -> list[Message]:
    """Return the messages of one item. Anthropic and Gemini put results inside a user's turn."""
    kind, role = kind_of(item), role_of(item)
    if kind in REASONING:
        remark_on_reasoning()
        return []
    if kind == "function_call_output":
        return [_result(result_in(item))]
    if role is None:
        written = item.get("role") if isinstance(item, dict) else None
        if kind and not written:
            raise InputError(f"items of the type {kind!r} are not supported. Remove it.")
        raise InputError(f"the role is {written!r}. Use system, user, assistant or tool.")
    unread = account_for_message(item)
    if role == "tool":
        return _results_of(item)
    if (parts := parts_of_item(item)).others:
        raise InputError(_unsupported_content(parts))
    message: Message = {
        "role": "assistant" if role == "call" else role,
        "content": "\n".join(parts.texts),
    }
    if item.get("name") and role != "call":
        message["name"] = item["name"]
    if parts.calls:
        if message["role"] != "assistant":
            raise InputError(f"a {role} message holds a call. Give it the role `assistant`.")
        ids = ("call_id", "toolCallId", "toolUseId", "id")
        message["tool_calls"] = [_tool_call(read_call(c), first_of(c, ids)) for c in parts.calls]
    elif unread and not (message["content"].strip() or parts.results):
        raise InputError(
            f"it is empty except for the unknown key `{unread[0]}`. Put its text under `content`, "
            "and its calls under `tool_calls`."
        )
    if message["role"] == "assistant" and not _is_reference(item, parts):
        message["weight"] = 0
    results = list(map(_result, parts.results))
    if results and not (parts.texts or parts.calls):
        return results
    return [message, *results] if message["role"] == "assistant" else [*results, message]


def _is_reference(item: Json, parts: Parts) -> bool:
    """Return False for a turn that is switched off, masked, cut, filtered or refused."""
    for key in filter(item.__contains__, _WEIGHT_KEYS):
        if (value := str(item[key]).strip().lower()) in ("0", "0.0", "false", "no"):
            return False
        if value not in ("1", "1.0", "true", "yes", "none", ""):
            remark(f"a `{key}` other than 0 or 1 (the turn is trained on as usual)")
    if cause := ending_of(item) or (parts.refuses and REFUSED):
        remark(f"a turn that {cause} is not used as a reference", "changed")
    return not (cause or item.get("masked"))


def _results_of(item: Json) -> list[Message]:
    content = item.get("parts") if item.get("content") is None else item["content"]
    if isinstance(content, list) and content:
        with remarks_of_a_row():  # only a probe, since a result may be a list of anything
            are_results = len(parts_in(content).results) == len(content)
        if are_results:
            return list(map(_result, parts_in(content).results))
    call_id = first_of(item, ("tool_call_id", "toolCallId"))
    return [
        _result(Result(content, call_id, says_error(item)), first_of(item, ("name", "tool_name")))
    ]


def _result(result: Result, name: Any = None) -> Message:
    text = "" if result.value is None else result.value
    if isinstance(text, list) and text and all(map(kind_of, text)):
        with remarks_of_a_row():
            parts = parts_in(text)
        if set(parts.others) & set(_MEDIA):
            raise InputError(_unsupported_content(parts))
        text = "\n".join(parts.texts) if len(parts.texts) == len(text) else text
    text = text if isinstance(text, str) else check_is_text(text)
    if result.is_error:
        remark('a result with `is_error` is prefixed "Error:", and its call is kept', "changed")
        text = text if text.lower().startswith("error") else f"Error: {text}"
    message: Message = {"role": "tool", "content": text}
    if name:
        message["name"] = name
    return message | {"tool_call_id": result.call_id} if result.call_id else message


def _unsupported_content(parts: Parts) -> str:
    return (
        f"`content` holds more than text: a part of the type {parts.others[0]!r}. "
        "Only text, calls and results are read."
    )


def _with_one_system_message(messages: list[Message]) -> list[Message]:
    """Join the leading system messages. Many templates reject or drop a second one."""
    leading = list(takewhile(lambda message: message["role"] == "system", messages))
    if len(leading) < 2:
        return messages
    remark("several system messages at the start are joined into one", "changed")
    texts = dict.fromkeys(message["content"] for message in leading if message["content"])
    return [{"role": "system", "content": "\n\n".join(texts)}, *messages[len(leading) :]]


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
    """Sort results into the order of their calls. A prompt shows no ids, so order links them."""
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
