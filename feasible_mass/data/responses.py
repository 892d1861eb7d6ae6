"""Finds the assistant's turn in a logged response: bare, streamed, or wrapped by a proxy or batch.

Only OpenAI's streams are supported, as a list of chunks or as raw `data:` lines.
"""

import re
from typing import Any

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Json
from feasible_mass.data.findings import remark
from feasible_mass.data.json_records import decoded
from feasible_mass.data.messages import role_of
from feasible_mass.data.parts import ENDING_KEYS, ending_of, kind_of

ID_KEYS = ("custom_id", "id", "request_id")
RESPONSE_KEYS = ("response", "response_body", "result", "output", "chunks", "preferred_output")
_EVENTS = re.compile(r"(: .*\s+)*(data: ?[{\[]|event: )")

_DATA = re.compile(r"^data: ?(?!\s*\[DONE\])(.+)", re.MULTILINE)
_NOT_CONCATENATED = ("role", "id", "type", "name")  # some servers repeat these in every chunk


def is_response(value: Any) -> bool:
    return isinstance(value, dict) and bool(
        value.get("choices")
        or value.get("candidates")
        or isinstance(value.get("output"), list)
        or role_of(value) == "assistant"
        or role_of(value.get("message")) == "assistant"
    )


def response_of(record: Json) -> Any:
    return next((record[key] for key in RESPONSE_KEYS if record.get(key)), None)


def failure_of(value: Any) -> str | None:
    """Return the error that a record or its response reports, if any."""
    if not isinstance(value, dict):
        return None
    status = str(value.get("status_code") or value.get("status") or value.get("type"))
    if value.get("error") or re.fullmatch(r"[45]\d\d|failed|errored|cancell?ed|expired", status):
        return f"the request failed ({value.get('error') or status})"
    return failure_of(response_of(value) or value.get("body"))


def unwrap_response(response: Any) -> tuple[list[Any], str | None]:
    """Return the response's messages or items, and why it is incomplete, if it is."""
    if isinstance(response, str):
        if re.match(r"\s*<(!doctype|html)", response, re.IGNORECASE):
            raise InputError("the response is a web page. Log the API's JSON response.")
        if _EVENTS.match(response.lstrip()):
            return _unwrap_stream(_events_in(response))
        if not _holds_a_response(response):
            return [{"role": "assistant", "content": response}], None
        response = decoded(response, "response")
    if isinstance(response, list):
        return _unwrap_list(response)
    if not isinstance(response, dict):
        raise InputError("the response holds no message. Remove it.")
    if is_chunk(response):
        return _unwrap_list([response])
    if not is_response(response):
        if not (inner := response.get("body") or response.get("message") or response_of(response)):
            cause = failure_of(response) or "the response holds no message"
            raise InputError(f"{cause}. Remove it.")
        items, ending = unwrap_response(inner)
        return items, ending or ending_of(response)
    if choices := response.get("choices") or response.get("candidates"):
        return _first_choice(choices)
    if isinstance(response.get("output"), list):
        return response["output"], ending_of(response)
    message = response if role_of(response) == "assistant" else response["message"]
    return [message], ending_of(response) or ending_of(message)


def _holds_a_response(text: str) -> bool:
    """Tell a response that was logged as JSON text from a reply that is JSON itself."""
    marks = r'"(role|choices|candidates|output|body|error|status_code|type)"\s*:'
    return text.lstrip().startswith(("{", "[")) and bool(re.search(marks, text))


def _unwrap_list(items: list[Any]) -> tuple[list[Any], str | None]:
    if items and all(isinstance(each, str) for each in items):
        lines = (each if _EVENTS.match(each) else f"data: {each}" for each in items)
        return _unwrap_stream(_events_in("\n".join(lines)))
    if any(is_chunk(each) or kind_of(each).startswith("response.") for each in items):
        return _unwrap_stream(items)
    return items, next(filter(None, map(ending_of, items)), None)


def _first_choice(choices: Any) -> tuple[list[Any], str | None]:
    choice = choices[0] if isinstance(choices, list) and isinstance(choices[0], dict) else {}
    message = choice.get("message") or choice.get("content")
    if isinstance(choice.get("text"), str) and not message:
        message = {"content": choice["text"]}
    if not (isinstance(message, dict) or choice.keys() & ENDING_KEYS):
        raise InputError("the response's first choice holds no `message`. Remove it.")
    if len(choices) > 1:
        remark("the `choices` of a response after its first")
    message = (message if isinstance(message, dict) else {}) | {"role": "assistant"}
    return [message], ending_of(choice) or ending_of(message)


def is_chunk(value: Any) -> bool:
    """Return whether this is a chat completion chunk. The last one may hold only the usage."""
    if not isinstance(value, dict) or not isinstance(choices := value.get("choices"), list):
        return False
    deltas = (isinstance(c, dict) and "delta" in c and not c.get("message") for c in choices)
    return value.get("object") == "chat.completion.chunk" or any(deltas)


def _events_in(text: str) -> list[Any]:
    return [decoded(data, "data:") for data in _DATA.findall(text)]


def _unwrap_stream(events: list[Any]) -> tuple[list[Any], str | None]:
    """Join the chunks. A stream that never gives a `finish_reason` counts as incomplete."""
    if events and kind_of(events[-1]).startswith("response.") and "response" in events[-1]:
        return unwrap_response(events[-1]["response"])  # the Responses API repeats it all there
    if not any(map(is_chunk, events)) or not all(isinstance(each, dict) for each in events):
        raise InputError("the response is a stream that is not OpenAI's. Log the whole message.")
    if failed := next((each for each in events if each.get("error")), None):
        return unwrap_response(failed)
    choices: dict[int, Json] = {}
    try:
        for choice in (choice for event in events for choice in event.get("choices") or []):
            whole = choices.setdefault(choice.get("index") or 0, {"message": {}, "done": False})
            _add_delta(whole["message"], choice.get("delta") or {})
            if choice.get("finish_reason"):
                whole |= {"finish_reason": choice["finish_reason"], "done": True}
        ordered = [choices[index] for index in sorted(choices)]
    except (TypeError, AttributeError):
        raise InputError("a chunk of the stream is malformed. Remove the row.") from None
    return unwrap_response({"choices": ordered})


def _add_delta(whole: Json, delta: Json) -> None:
    for key, value in delta.items():
        if key == "tool_calls":
            for piece in value or []:
                _add_delta(_call_for(piece, whole.setdefault(key, [])), piece)
        elif isinstance(value, dict):
            _add_delta(whole.setdefault(key, {}), value)
        elif isinstance(value, str) and not (key in _NOT_CONCATENATED and whole.get(key) == value):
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
