"""A line of a proxy's log or a batch file: a request under a key of its own, and its response."""

from typing import Any

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Json
from feasible_mass.data.messages import as_history, read_messages
from feasible_mass.data.readers import request
from feasible_mass.data.responses import body_of, failure_of, response_of

_REQUEST_KEYS = ("request", "request_body", "body", "params", "input")


def matches(record: Json) -> bool:
    return _wrapped_request(record) is not None


def read(record: Json) -> Json:
    """Only the response is a reference: a log holds each earlier turn in a line of its own."""
    body = body_of(_wrapped_request(record), "request")
    if not (isinstance(body, dict) and request.matches(body)):
        raise InputError("the request holds no `messages` or `input`. Log its whole body.")
    body = request.read({key: value for key, value in body.items() if value is not None})
    messages = as_history(read_messages(body["messages"]))
    if (response := response_of(record)) or failure_of(record):
        messages.append(request.response_turn(response, record))
    tools = {key: body[key] for key in ("tools", "functions") if key in body}
    return record | tools | {"messages": messages}


def _wrapped_request(record: Json) -> Any:
    for value in map(record.get, _REQUEST_KEYS):
        if isinstance(value, dict) or (isinstance(value, str) and value.startswith("{")):
            return value
    return None
