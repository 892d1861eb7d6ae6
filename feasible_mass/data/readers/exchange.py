"""A line of a proxy's log or a batch file: a request under a key of its own, and its response."""

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Json
from feasible_mass.data.messages import as_history, read_messages
from feasible_mass.data.readers import gemini, request
from feasible_mass.data.responses import ID_KEYS, RESPONSE_KEYS, body_of, failure_of

_REQUEST_KEYS = ("request", "request_body", "body", "params", "input")


def matches(record: Json) -> bool:
    return _request_key(record) is not None


def read(record: Json) -> Json:
    """Only the response is a reference: a log holds each earlier turn in a line of its own."""
    record = dict(record)
    body = body_of(record.pop(str(_request_key(record))), "request")
    body = {k: v for k, v in body.items() if v is not None} if isinstance(body, dict) else {}
    if not (reader := next((each for each in (request, gemini) if each.matches(body)), None)):
        raise InputError("the request holds no `messages`, `input` or `contents`. Log its body.")
    body = {key: value for key, value in reader.read(body).items() if key not in ID_KEYS}
    messages = as_history(read_messages(body["messages"]))
    if (key := next(filter(record.get, RESPONSE_KEYS), "")) or failure_of(record):
        messages.append(request.response_turn(record.get(key), record))
        record.pop(key, None)
    return record | body | {"messages": messages}


def _request_key(record: Json) -> str | None:
    for key in _REQUEST_KEYS:
        value = record.get(key)
        if isinstance(value, dict) or (isinstance(value, str) and value.startswith("{")):
            return key
    return None
