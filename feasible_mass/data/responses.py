"""A response of OpenAI's or Anthropic's API, bare or as a proxy or a batch file wraps it."""

import re
from typing import Any

from feasible_mass.core.errors import InputError
from feasible_mass.core.notices import notice_once
from feasible_mass.core.records import Json
from feasible_mass.data.embedded import decoded

ID_KEYS = ("custom_id", "id", "request_id")
RESPONSE_KEYS = ("response", "response_body", "result", "output")
_CUT = ("length", "max_tokens", "incomplete")
_NO_REPLY = re.compile(r"(data|event): |<!doctype|<html", re.IGNORECASE)


def is_response(value: Any) -> bool:
    return isinstance(value, dict) and bool(
        value.get("choices")
        or isinstance(value.get("output"), list)
        or value.get("role") == "assistant"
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
    """Return its messages or items, and `length` or `content_filter` if either ended it."""
    if isinstance(response, str) and not response.lstrip().startswith(("{", "[")):
        if _NO_REPLY.match(response.lstrip()):
            raise InputError("the response is a raw stream or a web page. Log the whole message.")
        return [{"role": "assistant", "content": response}], None
    response = body_of(response, "response")
    if isinstance(response, list):
        return response, None
    if isinstance(response, dict) and is_response(response.get("message")):
        response = response["message"]
    if not is_response(response):
        raise InputError(f"{failure_of(response) or 'the response holds no message'}. Remove it.")
    if choices := response.get("choices"):
        response = choices[0] if isinstance(choices, list) else None
        if not isinstance(response, dict) or not isinstance(response.get("message"), dict):
            raise InputError("the response holds no `message`. Join a stream's chunks first.")
        if len(choices) > 1:
            notice_once("Of a response with several `choices`, only the first is read.")
        items = [{"role": "assistant"} | response["message"]]
    else:
        items = response["output"] if isinstance(response.get("output"), list) else [response]
    if any(response.get(key) in _CUT for key in ("finish_reason", "stop_reason", "status")):
        return items, "length"
    return items, "content_filter" if response.get("finish_reason") == "content_filter" else None


def body_of(value: Any, key: str) -> Any:
    value = decoded(value, key)
    return decoded(value["body"], key) if isinstance(value, dict) and value.get("body") else value
