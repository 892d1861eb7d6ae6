"""A response of a chat API, bare, streamed, or as a proxy or a batch file wraps it."""

import re
from typing import Any

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Json
from feasible_mass.data.embedded import decoded
from feasible_mass.data.endings import ENDING_KEYS, ending_of
from feasible_mass.data.messages import role_of
from feasible_mass.data.parts import kind_of
from feasible_mass.data.remarks import remark
from feasible_mass.data.streams import events_in, is_chunk, joined_stream

ID_KEYS = ("custom_id", "id", "request_id")
RESPONSE_KEYS = ("response", "response_body", "result", "output", "chunks", "preferred_output")
_EVENTS = re.compile(r"(: .*\s+)*(data: ?[{\[]|event: )")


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
    """Return what a record, or the response in it, says went wrong."""
    if not isinstance(value, dict):
        return None
    status = str(value.get("status_code") or value.get("status") or value.get("type"))
    if value.get("error") or re.fullmatch(r"[45]\d\d|failed|errored|cancell?ed|expired", status):
        return f"the request failed ({value.get('error') or status})"
    return failure_of(response_of(value) or value.get("body"))


def unwrap_response(response: Any) -> tuple[list[Any], str | None]:
    """Return its messages or items, and what went wrong if the reply is not whole."""
    if isinstance(response, str):
        if re.match(r"\s*<(!doctype|html)", response, re.IGNORECASE):
            raise InputError("the response is a web page. Log the whole message.")
        if _EVENTS.match(response.lstrip()):
            return unwrap_response(joined_stream(events_in(response) or [None]))
        if not _holds_a_response(response):
            return [{"role": "assistant", "content": response}], None
        response = decoded(response, "response")
    if isinstance(response, list):
        return _listed(response)
    if not isinstance(response, dict):
        raise InputError("the response holds no message. Remove it.")
    if is_chunk(response):
        return _listed([response])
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


def _listed(items: list[Any]) -> tuple[list[Any], str | None]:
    if items and all(isinstance(each, str) for each in items):
        lines = (each if _EVENTS.match(each) else f"data: {each}" for each in items)
        return unwrap_response(joined_stream(events_in("\n".join(lines)) or [None]))
    if any(is_chunk(each) or kind_of(each).startswith("response.") for each in items):
        return unwrap_response(joined_stream(items))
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


def body_of(value: Any, key: str) -> Any:
    value = decoded(value, key)
    return decoded(value["body"], key) if isinstance(value, dict) and value.get("body") else value
