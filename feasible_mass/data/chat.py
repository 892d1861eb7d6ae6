"""TRL's and OpenAI's chat records, to and from examples."""

from typing import Any

from feasible_mass import strict_json
from feasible_mass.data.schemas import read_tools
from feasible_mass.errors import InputError, located
from feasible_mass.records import Call, Example, Json

_ROLES = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}


def read_chat(record: Json, record_id: str, source: str) -> list[Example]:
    """One example for each assistant turn that `weight: 0` does not switch off."""
    tools = read_tools(_decoded(record.get("tools") or record.get("functions"), "tools") or [])
    originals = _conversation(record)
    messages = read_messages(originals)
    turns = [
        index
        for index, message in enumerate(messages)
        if message["role"] == "assistant" and originals[index].get("weight") != 0
    ]
    if not turns:
        raise InputError("no assistant turn serves as a reference. Add one, or remove the record.")
    if turns[0] == 0:
        raise InputError("the assistant speaks first, with no prompt. Give that turn `weight: 0`.")
    if not tools and any("tool_calls" in messages[turn] for turn in turns):
        raise InputError("the assistant calls, but no tools are offered. Add `tools`.")
    group = record.get("group")
    return [
        Example(
            id=record_id if len(turns) == 1 else f"{record_id}#{number}",
            messages=messages[:turn],
            tools=tools,
            calls=[read_call(call) for call in messages[turn].get("tool_calls", [])],
            text=messages[turn]["content"],
            answers=record.get("answers") if turn == turns[-1] else None,
            group=None if group is None else str(group),
            source=source,
        )
        for number, turn in enumerate(turns, 1)
    ]


def _conversation(record: Json) -> Any:
    if "messages" in record:
        return _decoded(record["messages"], "messages")
    prompt, completion = record["prompt"], record["completion"]
    if not (isinstance(prompt, list) and isinstance(completion, list)):
        raise InputError("`prompt` and `completion` are not lists of messages. Make them so.")
    return _as_history(read_messages(prompt)) + completion


def _as_history(messages: list[Json]) -> list[Json]:
    return [each | {"weight": 0} if each["role"] == "assistant" else each for each in messages]


def read_messages(messages: Any) -> list[Json]:
    if not isinstance(messages, list) or not messages:
        raise InputError('there are no messages. Give a list of {"role", "content"} objects.')
    read = []
    for number, message in enumerate(messages, 1):
        with located(f"message {number}"):
            read.append(_read_message(message))
    return read


def _read_message(message: Any) -> Json:
    role = message.get("role") if isinstance(message, dict) else None
    if not isinstance(role, str) or role not in _ROLES:
        raise InputError(f"the role is {role!r}. Use system, user, assistant or tool.")
    read = {"role": _ROLES[role], "content": _text(message.get("content"), _ROLES[role])}
    read |= {key: message[key] for key in ("name", "tool_call_id") if message.get(key)}
    legacy = message.get("function_call")
    calls = _decoded(message.get("tool_calls"), "tool_calls") or ([legacy] if legacy else [])
    if not isinstance(calls, list):
        raise InputError("`tool_calls` is not a list. Put the call in one.")
    if not calls:
        return read
    return read | {"tool_calls": [_tool_call(read_call(call), call.get("id")) for call in calls]}


def _text(content: Any, role: str) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list) and all(_is_text_part(part) for part in content):
        return "\n".join(part["text"] for part in content)
    if role == "tool":
        return strict_json.dumps(content)
    raise InputError("`content` holds more than text. Give a string, or a list of text parts.")


def _is_text_part(part: Any) -> bool:
    return (
        isinstance(part, dict) and part.get("type") == "text" and isinstance(part.get("text"), str)
    )


def read_call(call: Any) -> Call:
    """A call, flat or under `function`, whose arguments are an object or JSON text."""
    function = call.get("function", call) if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise InputError('a call has no name. Write it as {"name": ..., "arguments": {...}}.')
    if "arguments" not in function and function.keys() & {"parameters", "args", "input"}:
        raise InputError(f"the call of {function['name']!r} needs its values under `arguments`.")
    arguments = _decoded(function.get("arguments"), "arguments")
    if arguments is not None and not isinstance(arguments, dict):
        raise InputError(f"the arguments of {function['name']!r} must be a JSON object.")
    return Call(function["name"], arguments or {})


def _decoded(value: Any, key: str) -> Any:
    while isinstance(value, str):  # some exports encode twice
        try:
            value = strict_json.loads(value) if value.strip() else None
        except ValueError as error:
            raise InputError(f"`{key}` is text but not JSON ({error}). Correct it.") from None
    return value


def _tool_call(call: Call, call_id: str | None = None) -> Json:
    function = {"name": call.name, "arguments": call.arguments}
    return ({"id": call_id} if call_id else {}) | {"type": "function", "function": function}


def assistant_turn(calls: list[Call], text: str = "") -> Json:
    turn: Json = {"role": "assistant", "content": text}
    return turn | {"tool_calls": [_tool_call(call) for call in calls]} if calls else turn


def as_record(example: Example) -> Json:
    """TRL's conversational form. Reading it gives this one example back."""
    record = {
        "id": example.id,
        "messages": [*_as_history(example.messages), assistant_turn(example.calls, example.text)],
        "tools": example.tools,
        "group": example.group,
        "answers": example.answers,
    }
    return {key: value for key, value in record.items() if value is not None}
