"""Keeps a control token's spelling in a message, a result or a tool from becoming that token."""

from collections.abc import Collection, Iterator
from secrets import token_hex
from typing import Any

# A prompt is encoded in pieces, cut where this stands. Templates pass letters and digits on as
# they are, and nobody can guess these.
CUT = f"cut{token_hex(12)}"


def with_cuts(value: Any, control_tokens: Collection[str]) -> Any:
    """Return the JSON value with a cut inside each control token that its strings spell."""
    texts = "\0".join(_strings(value))
    if not (spelled := [each for each in control_tokens if each[1:] and each in texts]):
        return value

    def cut(each: Any) -> Any:
        if isinstance(each, dict):
            return {cut(key): cut(inner) for key, inner in each.items()}
        if isinstance(each, list):
            return list(map(cut, each))
        for token in spelled if isinstance(each, str) else ():
            each = each.replace(token, token[0] + CUT + token[1:])
        return each

    return cut(value)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _strings(each)
