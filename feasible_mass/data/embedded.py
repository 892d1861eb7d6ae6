"""Values that stand inside a record's text: JSON in a string, and Python literals."""

import ast
import json
import warnings
from contextlib import suppress
from typing import Any

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError

_JSON_WORDS = {"true": True, "false": False, "null": None}


def decoded(value: Any, key: str) -> Any:
    while isinstance(value, str):  # some exports encode twice
        try:
            value = strict_json.loads(value) if value.strip() else None
        except ValueError as error:
            raise InputError(f"`{key}` is text but not JSON ({error}). Correct it.") from None
    return value


def packed_conversation(text: str) -> Any:
    """Return the messages or the request that the text spells in JSON, or None."""
    if text.lstrip().startswith(("[", "{", '"')) and '"role' in text:
        with suppress(InputError):
            inner = value = decoded(text, "")
            if isinstance(value, dict):
                inner = (
                    value.get("messages") or value.get("contents") or value.get("input") or [value]
                )
            first = inner[0] if isinstance(inner, list) and inner else None
            if isinstance(first, dict) and "role" in first and first.keys() & {"content", "parts"}:
                return value
    return None


def json_or_literal(text: str, what: str) -> Any:
    """Parse JSON, or else a Python literal, which is never run."""
    try:
        return strict_json.loads(text)
    except ValueError as error:
        cause = error
    try:
        return strict_json.loads(json.dumps(_literal(parse_python(text))))
    except (ValueError, TypeError):
        raise InputError(f"{what} is not JSON or a Python literal ({cause}). Correct it.") from None


def parse_python(text: str) -> ast.expr:
    """Raise ValueError."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError(text) from None


def _literal(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(word) if word in _JSON_WORDS:
            return _JSON_WORDS[word]
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
        case ast.List(items) | ast.Tuple(items):
            return [_literal(item) for item in items]
        case ast.Dict(keys, values):
            pairs = {_literal(k): _literal(v) for k, v in zip(keys, values, strict=True)}
            if len(pairs) == len(keys):
                return pairs
    raise ValueError(node)


def check_is_text(value: Any) -> str:
    """Return the value as JSON, which a tokenizer can take."""
    try:
        text = strict_json.dumps(value)
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"{error.object[error.start]!a} is half of a character, which no tokenizer takes. "
            "Remove it."
        ) from None
    except (TypeError, ValueError):
        raise InputError(
            "a value is stored as a date, bytes or NaN, and its original text is lost. Save "
            "arguments and tools as JSON strings."
        ) from None
    return text
