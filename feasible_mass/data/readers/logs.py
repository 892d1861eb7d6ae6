"""Readers for logs of chat APIs: OpenAI, Anthropic, Gemini and Ollama, and TRL's forms."""

import re
from typing import Any

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Json, Message
from feasible_mass.data.json_records import decoded, packed_conversation
from feasible_mass.data.messages import as_history, one_turn, read_messages
from feasible_mass.data.parts import ending_of
from feasible_mass.data.responses import ID_KEYS, RESPONSE_KEYS, failure_of, unwrap_response

_BARE_RESPONSE_KEYS = ("choices", "candidates", "message")


_REQUEST_KEYS = ("request", "request_body", "body", "params", "input")


def read_request(record: Json) -> Json | None:
    """A request with `messages`, `input` or a `prompt`, and optionally its response.

    Every assistant turn in `messages` or `input` is a reference. Turns in a `prompt`, or before a
    `response` or a `chosen` turn, are only history. A rejected reply is never a reference.
    """
    given = record.get("input")
    has_input = isinstance(given, str | list) or (isinstance(given, dict) and "role" in given)
    is_alpaca = "instruction" in record
    if not (record.keys() & {"messages", "prompt"} or (has_input and not is_alpaca)):
        return None
    messages = _take_messages(record)
    if not isinstance(messages, list) or not messages:
        raise InputError('there are no messages. Give a list of {"role", "content"} objects.')
    if "chosen" in record:
        messages = _with_chosen(messages, _as_messages(record.pop("chosen"), "assistant"))
    for key in ("instructions", "system"):
        if system := record.pop(key, None):
            messages = [{"role": "system", "content": system}, *messages]
    key = next(filter(record.get, (*RESPONSE_KEYS, *_BARE_RESPONSE_KEYS)), "")
    if key and (earlier := read_messages(messages))[-1]["role"] != "assistant":
        turn = _response_turn(record if key in _BARE_RESPONSE_KEYS else record[key], record)
        messages = [*(messages if key == "output" else as_history(earlier)), turn]
        del record[key]
    elif failure := failure_of(record):
        raise InputError(f"{failure}. Remove it.")
    elif ending := ending_of(record):
        raise InputError(f"the response {ending}. Remove it.")
    return record | {"messages": messages}


def read_gemini(record: Json) -> Json | None:
    """A Gemini request, with its keys in camel case (REST) or snake case (the SDKs)."""
    if "contents" not in record:
        return None
    record |= _take_object(record, "config") | _take_object(record, "generationConfig")
    contents = record.pop("contents")
    turns = contents if isinstance(contents, list) else [contents]
    record["messages"] = [_gemini_message(turn, "user") for turn in turns]
    if system := _take(record, "systemInstruction"):
        record["messages"].insert(0, _gemini_message(system, "system") | {"role": "system"})
    calling = _take_object(_take_object(record, "toolConfig"), "functionCallingConfig")
    names, mode = _take(calling, "allowedFunctionNames"), _take(calling, "mode") or "auto"
    record["tool_choice"] = {"tools": names} if names else str(mode).replace("MODE_UNSPECIFIED", "")
    schema = _take_object(record, "responseSchema") | _take_object(record, "responseJsonSchema")
    if _take(record, "responseMimeType") == "application/json" or schema:
        record["response_format"] = {"type": "json_schema", "schema": schema}
    return read_request(record)


def read_exchange(record: Json) -> Json | None:
    """A line of a proxy log or a batch file: a request under its own key, and its response.

    Only the response is a reference, since the log has a separate line for each earlier turn.
    """
    if not (key := next((key for key in _REQUEST_KEYS if _is_object(record.get(key))), None)):
        return None
    body = decoded(record.pop(key), "request")
    if isinstance(body, dict) and body.get("body"):
        body = decoded(body["body"], "request")
    body = {k: v for k, v in body.items() if v is not None} if isinstance(body, dict) else {}
    if not (request := read_request(body) or read_gemini(body)):
        raise InputError("the request holds no `messages`, `input` or `contents`. Log its body.")
    request = {key: value for key, value in request.items() if key not in ID_KEYS}
    messages = as_history(read_messages(request["messages"]))
    if (key := next(filter(record.get, RESPONSE_KEYS), "")) or failure_of(record):
        messages.append(_response_turn(record.get(key), record))
        record.pop(key, None)
    return record | request | {"messages": messages}


def read_trace(record: Json) -> Json | None:
    """A trace whose `input` is its messages or its request as JSON text, as Langfuse writes it,
    or a list of OpenTelemetry's messages."""
    match text := record.get("input"):
        case [{"parts": [{"type": _}, *_]}, *_] if "messages" not in record:
            return read_exchange(record | {"input": {"input": text}})
    if "messages" in record or not (
        isinstance(text, str) and (packed := packed_conversation(text))
    ):
        return None
    is_request = isinstance(packed, dict) and "role" not in packed
    return read_exchange(record | {"input": packed if is_request else {"input": packed}})


def _is_object(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, str) and value.startswith("{"))


def _take_messages(record: Json) -> Any:
    if "messages" in record:
        return decoded(record.pop("messages"), "messages")
    if "prompt" in record and ("completion" in record or "input" not in record):
        if record.get("label") is False:
            raise InputError("its `label` is false, which marks a bad completion. Remove it.")
        if not str(record["prompt"]).strip():
            raise InputError("its prompt is empty. Fill it in, or remove the row.")
        prompt = as_history(read_messages(_as_messages(record.pop("prompt"), "user")))
        return prompt + _as_messages(record.pop("completion", None) or [], "assistant")
    for key in ("previous_response_id", "conversation"):
        if record.get(key):
            raise InputError(f"its earlier turns are stored behind `{key}`. Log them in `input`.")
    return _as_messages(record.pop("input"), "user")


def _with_chosen(prompt: list[Any], chosen: list[Any]) -> list[Message]:
    """Return a preference row's preferred conversation. `chosen` may repeat the prompt."""
    history, turns = read_messages(prompt), read_messages(chosen)
    if turns[0]["role"] in ("system", "user"):
        return [*as_history(turns[:-1]), turns[-1]]
    return as_history(history) + turns


def _response_turn(response: Any, record: Json) -> Message:
    """Return the assistant's turn in a response. Raise if it failed, was cut or is empty."""
    if failure := failure_of(record):
        raise InputError(f"{failure}. Remove it.")
    items, ending = unwrap_response(response)
    if ending := ending or ending_of(record):
        raise InputError(f"the response {ending}. Remove it.")
    if not items or not ((turn := one_turn(items))["content"] or "tool_calls" in turn):
        raise InputError("the response is empty. Remove it.")
    if "weight" in turn:
        raise InputError("the response is a refusal, or is marked not to train on. Remove it.")
    return turn


def _as_messages(messages: Any, role: str) -> Any:
    if isinstance(messages, str):
        return [{"role": role, "content": messages}]
    return messages if isinstance(messages, list) else [messages]


def _gemini_message(turn: Any, role: str) -> Json:
    if isinstance(turn, dict) and "parts" in turn:
        return turn | {"role": turn.get("role") or role}
    return {"role": role, "parts": turn if isinstance(turn, list) else [turn]}


def _take(holder: Json, key: str) -> Any:
    """Remove and return a camel-case key, or its snake-case form."""
    snake_case = re.sub("[A-Z]", lambda letter: "_" + letter[0].lower(), key)
    return holder.pop(key, None) or holder.pop(snake_case, None)


def _take_object(holder: Json, key: str) -> Json:
    if not isinstance(value := _take(holder, key) or {}, dict):
        raise InputError(f"`{key}` must be an object. Log it as it was sent to the API.")
    return value
