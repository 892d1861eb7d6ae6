"""Requests to OpenAI's and Anthropic's APIs, with or without a response, and TRL's forms."""

from typing import Any

from feasible_mass.data.embedded import decoded
from feasible_mass.data.messages import as_history, one_turn, read_messages
from feasible_mass.data.responses import body_of, failure_of, response_of, unwrap_response
from feasible_mass.errors import InputError, notice_once
from feasible_mass.records import Json

_REQUEST_KEYS = ("request", "request_body", "body", "params", "input")


def is_request(record: Json) -> bool:
    if "messages" in record or "prompt" in record:
        return True
    is_alpaca = "instruction" in record
    return isinstance(record.get("input"), str | list) and not is_alpaca


def is_exchange(record: Json) -> bool:
    """A request under a key of its own."""
    return _wrapped_request(record) is not None


def read_request(record: Json) -> Json:
    """Every assistant turn of `messages` or `input` is a reference, but none of a `prompt`, and
    none before a `response`."""
    messages = _messages(record)
    if not isinstance(messages, list) or not messages:
        raise InputError('there are no messages. Give a list of {"role", "content"} objects.')
    system = record.get("system") or record.get("instructions")
    if system and not (isinstance(messages[0], dict) and messages[0].get("role") == "system"):
        messages = [{"role": "system", "content": system}, *messages]
    elif system and system != messages[0].get("content"):
        notice_once("Where `messages` starts with a system message, `system` is not read.")
    reply = record.get("response") or ("choices" in record and record)
    if (reply or record.get("output")) and read_messages(messages)[-1]["role"] != "assistant":
        earlier = as_history(read_messages(messages)) if reply else messages
        messages = [*earlier, _reference(reply or record["output"], record)]
    return record | {"messages": messages}


def read_exchange(record: Json) -> Json:
    """Only the response is a reference: a log holds each earlier turn in a line of its own."""
    request = body_of(_wrapped_request(record), "request")
    if not (isinstance(request, dict) and is_request(request)):
        raise InputError("the request holds no `messages` or `input`. Log its whole body.")
    request = read_request({key: value for key, value in request.items() if value is not None})
    messages = as_history(read_messages(request["messages"]))
    if (response := response_of(record)) or failure_of(record):
        messages.append(_reference(response, record))
    tools = {key: request[key] for key in ("tools", "functions") if key in request}
    return record | tools | {"messages": messages}


def _wrapped_request(record: Json) -> Any:
    for value in map(record.get, _REQUEST_KEYS):
        if isinstance(value, dict) or (isinstance(value, str) and value.startswith("{")):
            return value
    return None


def _messages(record: Json) -> Any:
    if "messages" in record:
        return decoded(record["messages"], "messages")
    if "prompt" in record and ("completion" in record or "input" not in record):
        prompt = as_history(read_messages(_listed(record["prompt"], "user")))
        return prompt + _listed(record.get("completion") or [], "assistant")
    for key in ("previous_response_id", "conversation"):
        if record.get(key):
            raise InputError(f"its earlier turns are behind `{key}`. Log them in `input`.")
    return _listed(record["input"], "user")


def _reference(response: Any, record: Json) -> Json:
    if failure := failure_of(record):
        raise InputError(f"{failure}. Remove it.")
    items, ended_by = unwrap_response(response)
    if ended_by:
        cause = "its token limit" if ended_by == "length" else "a content filter"
        raise InputError(f"the response was cut by {cause}. Remove it.")
    if not items or not ((turn := one_turn(items))["content"] or "tool_calls" in turn):
        raise InputError("the response is empty. Remove it.")
    return turn


def _listed(messages: Any, role: str) -> Any:
    if isinstance(messages, str):
        return [{"role": role, "content": messages}]
    return messages if isinstance(messages, list) else [messages]
