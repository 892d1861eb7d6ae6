"""ShareGPT's `conversations`, as LLaMA-Factory and Hermes write them."""

from contextlib import suppress
from typing import Any

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Json
from feasible_mass.data.embedded import decoded
from feasible_mass.data.messages import calls_in_content, role_of
from feasible_mass.data.readers import request


def matches(record: Json) -> bool:
    return "conversations" in record or isinstance(record.get("conversation"), list)


def read(record: Json) -> Json:
    record = dict(record)
    turns = decoded(
        record.pop("conversations", None) or record.pop("conversation", None), "conversations"
    )
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        raise InputError('`conversations` is not a list of {"from", "value"} objects. Make it so.')
    if record.pop("kto_tag", None) is False:
        raise InputError("its `kto_tag` is false, which marks a bad reply. Remove it.")
    if isinstance(record.get("chosen"), dict):
        record["chosen"] = _message(record["chosen"])
    messages: list[Json] = []
    open_calls = 0
    for message in map(_message, turns):
        role, value = role_of(message), message.get("content")
        contents = _results(value, open_calls) if role == "tool" else [value]
        messages += [message | {"content": content} for content in contents]
        open_calls = open_calls + len(calls_in_content(value)) if role == "call" else 0
    return request.read(record | {"messages": messages})


def _message(turn: Json) -> Json:
    names = {"from": "role", "value": "content"}
    return {names.get(key, key): value for key, value in turn.items() if value is not None}


def _results(observation: Any, calls: int) -> list[Any]:
    """Split an observation into the results of its parallel calls, which it holds as a list."""
    if calls > 1 and isinstance(observation, str):
        with suppress(ValueError):
            results = strict_json.loads(observation)
            if isinstance(results, list) and len(results) == calls:
                return results
    return [observation]
