"""ShareGPT's `conversations`, as LLaMA-Factory and Hermes write them."""

from contextlib import suppress
from typing import Any

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Json
from feasible_mass.data.embedded import decoded, json_or_literal
from feasible_mass.data.readers import request

_ROLES = {
    "human": "user",
    "gpt": "assistant",
    **dict.fromkeys(("observation", "function_response", "tool_response"), "tool"),
}
_CALLERS = ("function_call", "tool_call")


def matches(record: Json) -> bool:
    return "conversations" in record or isinstance(record.get("conversation"), list)


def read(record: Json) -> Json:
    turns = decoded(record.get("conversations", record.get("conversation")), "conversations")
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        raise InputError('`conversations` is not a list of {"from", "value"} objects. Make it so.')
    messages: list[Json] = []
    open_calls = 0
    for turn in turns:
        speaker = str(turn.get("from") or turn.get("role"))
        value, role = turn.get("value", turn.get("content")), _ROLES.get(speaker, speaker)
        if speaker in _CALLERS:
            calls = json_or_literal(value, "a function_call") if isinstance(value, str) else value
            for call in calls if isinstance(calls, list) else [calls]:
                open_calls += 1
                messages.append({"type": "function_call", "function": call} | _weight(turn))
        else:
            contents = _results(value, open_calls) if role == "tool" else [value]
            messages += [turn | {"role": role, "content": content} for content in contents]
            open_calls = 0
    return request.read(record | {"messages": messages})


def _weight(turn: Json) -> Json:
    return {"weight": turn["weight"]} if "weight" in turn else {}


def _results(observation: Any, calls: int) -> list[Any]:
    """Split an observation into the results of its parallel calls, which it holds as a list."""
    if calls > 1 and isinstance(observation, str):
        with suppress(ValueError):
            results = strict_json.loads(observation)
            if isinstance(results, list) and len(results) == calls:
                return results
    return [observation]
