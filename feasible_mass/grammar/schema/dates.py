"""The formats `date`, `time` and `date-time`: their values, and patterns for the grammar.

RFC 3339 wants seconds and a UTC offset in every time. pydantic gives these formats to local times
too, and logs hold many, so those are valid here. A served model writes the full form, which most
clients parse, unless it was trained on shorter ones. It has seconds, and a date-time an offset.
"""

import re
from datetime import date, datetime, time
from typing import Any

_LEAP = "(0[48]|[2468][048]|[13579][26])"
_YEAR = "([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_DAY = "((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_DATE = f"({_YEAR}-{_DAY}|([0-9]{{2}}{_LEAP}|{_LEAP}00)-02-29)"
_MINUTE, _SECOND = "([01][0-9]|2[0-3]):[0-5][0-9]", r":[0-5][0-9](\.[0-9]{1,9})?"
_TIME = f"{_MINUTE}({_SECOND})?([Zz]|[+-]{_MINUTE})?"
_FULL_TIME = f"{_MINUTE}{_SECOND}(Z|[+-]{_MINUTE})"
PATTERNS = {"date": f"^{_DATE}$", "time": f"^{_TIME}$", "date-time": f"^{_DATE}[Tt ]{_TIME}$"}
_FULL = {PATTERNS["time"]: f"^{_FULL_TIME}?$", PATTERNS["date-time"]: f"^{_DATE}T{_FULL_TIME}$"}

# `fromisoformat` checks the ranges, but would also take week dates and other forms of ISO 8601.
_DIGITS_OF_A_TIME = r"\d\d:\d\d(:\d\d(\.\d{1,9})?)?(Z|[+-]\d\d:[0-5]\d)?"
_KINDS: dict[str, tuple[Any, str]] = {
    "date": (date, r"\d{4}-\d\d-\d\d"),
    "time": (time, rf"(?!24){_DIGITS_OF_A_TIME}"),
    "date-time": (datetime, rf"\d{{4}}-\d\d-\d\d[T ](?!24){_DIGITS_OF_A_TIME}"),
}


def value_of(text: str, name: Any) -> date | time | None:
    """Return what the text means in the format, or None if it does not have that format."""
    if not (isinstance(name, str) and name in _KINDS):
        return None
    kind, shape = _KINDS[name]
    try:
        return kind.fromisoformat(text.upper()) if re.fullmatch(shape, text, re.A | re.I) else None
    except ValueError:
        return None


def is_short(text: str, name: Any) -> bool:
    """Return whether the text is a valid time, but not in the full form."""
    full = _FULL.get(PATTERNS[name]) if value_of(text, name) is not None else None
    return bool(full and not re.search(full, text))


def with_full_times(node: Any) -> Any:
    """Return a grammar in which each time has the full form, unless its length is limited."""
    if type(node) is list:
        return list(map(with_full_times, node))
    if not isinstance(node, dict):
        return node
    if isinstance(pattern := node.get("pattern"), str) and "maxLength" not in node:
        return node | {"pattern": _FULL.get(pattern, pattern)}
    return {key: with_full_times(each) for key, each in node.items()}
