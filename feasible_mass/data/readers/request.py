"""Requests to OpenAI's and Anthropic's APIs, with or without a response, and TRL's forms."""

from typing import Any

from feasible_mass.core.errors import InputError
from feasible_mass.core.notices import notice_once
from feasible_mass.core.records import Json, Message
from feasible_mass.data.embedded import decoded
from feasible_mass.data.messages import as_history, one_turn, read_messages
from feasible_mass.data.responses import failure_of, unwrap_response


def matches(record: Json) -> bool:
    if "messages" in record or "prompt" in record:
        return True
    is_alpaca = "instruction" in record
    return isinstance(record.get("input"), str | list) and not is_alpaca


def read(record: Json) -> Json:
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
        messages = [*earlier, response_turn(reply or record["output"], record)]
    return record | {"messages": messages}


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


def response_turn(response: Any, record: Json) -> Message:
    """Return the assistant's turn in a response, and refuse one that failed or was cut."""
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
