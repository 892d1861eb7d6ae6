"""Requests to chat APIs, with or without a response, and TRL's forms."""

from typing import Any

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Json, Message
from feasible_mass.data.embedded import decoded
from feasible_mass.data.endings import ending_of
from feasible_mass.data.messages import as_history, one_turn, read_messages
from feasible_mass.data.responses import RESPONSE_KEYS, failure_of, unwrap_response

_OF_A_BARE_RESPONSE = ("choices", "candidates", "message")


def matches(record: Json) -> bool:
    if "messages" in record or "prompt" in record:
        return True
    is_alpaca = "instruction" in record
    return (
        isinstance(record.get("input"), str | list | dict) and not is_alpaca and not _wraps(record)
    )


def _wraps(record: Json) -> bool:
    return isinstance(record["input"], dict) and "role" not in record["input"]


def read(record: Json) -> Json:
    """Every assistant turn of `messages` or `input` is a reference, but none of a `prompt`, and
    none before a `response` or a `chosen` turn."""
    record = dict(record)
    messages = _take_messages(record)
    if not isinstance(messages, list) or not messages:
        raise InputError('there are no messages. Give a list of {"role", "content"} objects.')
    if "chosen" in record:
        messages = _with_chosen(messages, _listed(record.pop("chosen"), "assistant"))
    for key in ("instructions", "system"):
        if system := record.pop(key, None):
            messages = [{"role": "system", "content": system}, *messages]
    key = next(filter(record.get, (*RESPONSE_KEYS, *_OF_A_BARE_RESPONSE)), "")
    if key and (earlier := read_messages(messages))[-1]["role"] != "assistant":
        turn = response_turn(record if key in _OF_A_BARE_RESPONSE else record[key], record)
        messages = [*(messages if key == "output" else as_history(earlier)), turn]
        del record[key]
    elif failure := failure_of(record):
        raise InputError(f"{failure}. Remove it.")
    elif ending := ending_of(record):
        raise InputError(f"the response {ending}. Remove it.")
    return record | {"messages": messages}


def _take_messages(record: Json) -> Any:
    if "messages" in record:
        return decoded(record.pop("messages"), "messages")
    if "prompt" in record and ("completion" in record or "input" not in record):
        if record.get("label") is False:
            raise InputError("its `label` is false, which marks a bad completion. Remove it.")
        if not str(record["prompt"]).strip():
            raise InputError("its prompt is empty. Fill it in, or remove the row.")
        prompt = as_history(read_messages(_listed(record.pop("prompt"), "user")))
        return prompt + _listed(record.pop("completion", None) or [], "assistant")
    for key in ("previous_response_id", "conversation"):
        if record.get(key):
            raise InputError(f"its earlier turns are behind `{key}`. Log them in `input`.")
    return _listed(record.pop("input"), "user")


def _with_chosen(prompt: list[Any], chosen: list[Any]) -> list[Message]:
    """Return a preference row's better conversation. `chosen` may repeat the prompt."""
    history, turns = read_messages(prompt), read_messages(chosen)
    if turns[0]["role"] in ("system", "user"):
        return [*as_history(turns[:-1]), turns[-1]]
    return as_history(history) + turns


def response_turn(response: Any, record: Json) -> Message:
    """Return the assistant's turn in a response, and refuse one that failed or was cut."""
    if failure := failure_of(record):
        raise InputError(f"{failure}. Remove it.")
    items, ending = unwrap_response(response)
    if ending := ending or ending_of(record):
        raise InputError(f"the response {ending}. Remove it.")
    if not items or not ((turn := one_turn(items))["content"] or "tool_calls" in turn):
        raise InputError("the response is empty. Remove it.")
    if "weight" in turn:
        raise InputError("the response is a refusal, or is marked as no target. Remove it.")
    return turn


def _listed(messages: Any, role: str) -> Any:
    if isinstance(messages, str):
        return [{"role": role, "content": messages}]
    return messages if isinstance(messages, list) else [messages]
