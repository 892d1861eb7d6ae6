"""Reads a tool's result, which may be any text: its fields, and whether it reports a failure."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from feasible_mass.core import strict_json

_FAILURE = re.compile(
    r"(?<!no )(?<!\b0 )(error|exception|fail(ed|ures?)?\b)|traceback|not[ _]found|denied|declined"
    r"|rejected|invalid|un(able|available|authori[sz]ed|successful)|timed?[ _]?out|forbidden"
    r"|insufficient|offline|sold out|cannot|can't|could(n't| not)|^[45]\d\d [a-z]+ ?[a-z]*$"
    r"|'(ok|success)': false",
    re.IGNORECASE,
)
_SUCCESS = re.compile(r"ok|true|success(ful)?|succeeded|completed?|done|20\d", re.IGNORECASE)
_SHORT = 100  # characters. A text that names a failure later, such as a page, is about it
_ERROR_KEYS = {"error", "errors", "iserror", "exception", "errormessage", "errorcode", "failed"}
_SUCCESS_KEYS = {"ok", "success", "successful", "succeeded", "booked", "sent"}
_STATUS_KEYS = {"status", "statuscode", "code", "outcome"}
_MESSAGE_KEYS = {"result", "message", "detail"}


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
    return _is_failure(parsed(result), depth=1)


def _is_failure(value: Any, depth: int) -> bool:
    """Look `depth` levels into an envelope, such as a list of one or `{"data": ...}`."""
    if isinstance(value, str):
        return bool(_FAILURE.search(value[:_SHORT]))
    if not isinstance(value, dict | list):
        return value is False
    inner = [*value.values()] if isinstance(value, dict) else value
    if (
        depth
        and len(inner) == 1
        and isinstance(inner[0], dict)
        and _is_failure(inner[0], depth - 1)
    ):
        return True
    if isinstance(value, list):
        return not value
    fields = {re.sub(r"[\W_]", "", key.casefold()): each for key, each in value.items()}

    def texts(keys: set[str]) -> list[str]:
        return [str(fields[key]).casefold() for key in fields.keys() & keys]

    if {*texts(_ERROR_KEYS)} - {"", "0", "none", "false", "[]", "{}"} or fields.get(
        "results"
    ) == []:
        return True
    if "false" in texts(_SUCCESS_KEYS):
        return True
    if any(map(_SUCCESS.fullmatch, texts(_SUCCESS_KEYS | _STATUS_KEYS))):
        return False
    messages = (fields[key] for key in fields.keys() & (_STATUS_KEYS | _MESSAGE_KEYS))
    has_a_code = any(re.fullmatch(r"[45]\d\d", each) for each in texts(_STATUS_KEYS))
    return has_a_code or any(isinstance(each, str) and _is_failure(each, 0) for each in messages)
