"""A streamed response, as a list of chunks or as the raw events, joined into a whole one."""

import re
from typing import Any

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Json
from feasible_mass.data.embedded import decoded
from feasible_mass.data.parts import kind_of

_DATA = re.compile(r"^data: ?(?!\s*\[DONE\])(.+)", re.MULTILINE)
_NOT_SUMMED = ("role", "id", "type", "name")  # some servers repeat these in every chunk


def is_chunk(value: Any) -> bool:
    """Say whether it is a chunk of a chat completion. The last may hold only the usage."""
    if not isinstance(value, dict) or not isinstance(choices := value.get("choices"), list):
        return False
    deltas = (isinstance(c, dict) and "delta" in c and not c.get("message") for c in choices)
    return value.get("object") == "chat.completion.chunk" or any(deltas)


def events_in(text: str) -> list[Any]:
    return [decoded(data, "data:") for data in _DATA.findall(text)]


def joined_stream(events: list[Any]) -> Json:
    """Return the whole response. One that never says why it ended has `done: false`."""
    if kind_of(events[-1]).startswith("response.") and "response" in events[-1]:
        return events[-1]["response"]  # the Responses API ends with all of it
    if not any(map(is_chunk, events)) or not all(isinstance(each, dict) for each in events):
        raise InputError("the response is a stream that is not OpenAI's. Log the whole message.")
    if failed := next((each for each in events if each.get("error")), None):
        return failed
    choices: dict[int, Json] = {}
    try:
        for choice in (choice for event in events for choice in event.get("choices") or []):
            whole = choices.setdefault(choice.get("index") or 0, {"message": {}, "done": False})
            _add(whole["message"], choice.get("delta") or {})
            if choice.get("finish_reason"):
                whole |= {"finish_reason": choice["finish_reason"], "done": True}
        return {"choices": [choices[index] for index in sorted(choices)]}
    except (TypeError, AttributeError):
        raise InputError("a chunk of the stream is not as OpenAI writes it. Remove it.") from None


def _add(whole: Json, delta: Json) -> None:
    for key, value in delta.items():
        if key == "tool_calls":
            for piece in value or []:
                _add(_call_for(piece, whole.setdefault(key, [])), piece)
        elif isinstance(value, dict):
            _add(whole.setdefault(key, {}), value)
        elif isinstance(value, str) and not (key in _NOT_SUMMED and whole.get(key) == value):
            whole[key] = whole.get(key, "") + value
        elif value is not None:
            whole[key] = value


def _call_for(piece: Json, calls: list[Json]) -> Json:
    """Return the call that a piece belongs to. Some servers give every call the index 0."""
    for call in reversed(calls):
        is_another = piece.get("id") and call.get("id") not in (None, piece["id"])
        if call.get("index") == piece.get("index") and not is_another:
            return call
    calls.append({})
    return calls[-1]
