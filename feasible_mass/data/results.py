"""Reads a tool's result, which may be any text: its fields, and whether it reports a failure."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from feasible_mass.core import strict_json

_FAILURE = re.compile(
    r"error|exception|traceback|fail(ed|ure)?\b|not[ _]found|denied|declined|rejected|invalid"
    r"|un(able|available|authori[sz]ed|successful)|timed?[ _]?out|forbidden|insufficient"
    r"|cannot|can't|could(n't| not)",
    re.IGNORECASE,
)
_OPENING = 40  # characters. A text that names a failure later, such as a page, is about it
_ERROR_KEYS = {"error", "errors", "iserror", "exception", "errormessage", "errorcode", "failed"}
_SUCCESS_KEYS = {"ok", "success", "successful", "succeeded"}
_STATUS_KEYS = {"status", "result", "outcome", "message"}
_CODES = ("status", "statuscode")  # of HTTP


def parsed(result: str) -> Any:
    """Return the result's JSON value, or else its text."""
    with suppress(ValueError):
        return strict_json.loads(result)
    return result


def parts_of(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the value and all that it contains, each with the nearest key."""
    yield key, value
    if isinstance(value, dict):
        for own, each in value.items():
            yield from parts_of(each, own)
    elif isinstance(value, list):
        for each in value:
            yield from parts_of(each, key)


def fields_of(result: str) -> list[tuple[str, str | int | float]]:
    """Return the strings and numbers of a JSON result, each with its key."""
    parts = parts_of(parsed(result))
    return [(key, each) for key, each in parts if key and type(each) in (str, int, float)]


def is_failure(result: str) -> bool:
    """Return whether the result is an error, or a list of nothing."""
    value = parsed(result)
    if isinstance(value, str):
        return bool(_FAILURE.search(value[:_OPENING]))
    if not isinstance(value, dict):
        return value is False or value == []
    fields = {re.sub(r"[\W_]", "", key.casefold()): each for key, each in value.items()}
    statuses = [fields[key] for key in fields.keys() & _STATUS_KEYS]
    return (
        any(fields[key] for key in fields.keys() & _ERROR_KEYS)
        or any(fields[key] is False for key in fields.keys() & _SUCCESS_KEYS)
        or any(isinstance(each, str) and _FAILURE.search(each[:_OPENING]) for each in statuses)
        or any(type(each) is int and each in range(400, 600) for each in map(fields.get, _CODES))
        or fields.get("results") == []
    )
