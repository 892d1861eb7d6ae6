"""JSON as the standard defines it: no NaN, no infinity, and no key given twice."""

import json
import math
import sys
from array import array
from hashlib import sha256
from typing import Any

MAX_DEPTH = 64


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a number that JSON can hold")
    return number


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for key, value in pairs:
        if key in merged:
            raise ValueError(f"the key {key!r} is given twice in one object")
        merged[sys.intern(key)] = value  # a file repeats a few keys many times
    return merged


_DECODER = json.JSONDecoder(
    parse_float=_finite, parse_constant=_finite, object_pairs_hook=_unique_keys
)


def _check_depth(value: Any, depth: int = 0) -> None:
    if isinstance(value, dict | list):
        if depth == MAX_DEPTH:
            raise RecursionError
        for child in value.values() if isinstance(value, dict) else value:
            _check_depth(child, depth + 1)


def decode_at(text: str, start: int) -> tuple[Any, int]:
    """The value that begins at `start`, and where it ends. Raises ValueError."""
    try:
        value, end = _DECODER.raw_decode(text, start)
        _check_depth(value)
    except RecursionError:
        raise ValueError(f"nested deeper than the limit of {MAX_DEPTH} levels") from None
    return value, end


def loads(text: str) -> Any:
    text = text.strip()
    value, end = decode_at(text, 0)
    if end < len(text):
        raise ValueError("text follows the value")
    return value


def dumps(value: Any, indent: int | None = None) -> str:
    """Spaced and escaped as chat templates' `tojson` and the grammar write it."""
    return json.dumps(
        value, ensure_ascii=False, allow_nan=False, indent=indent, default=array.tolist
    )


def digest(value: Any) -> str:
    return sha256(dumps(value).encode(errors="backslashreplace")).hexdigest()
