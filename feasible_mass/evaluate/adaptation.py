"""Changes a request to suit a hosted model, by what its error says.

The token cap is never dropped, since a model that thinks could then spend without limit.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from feasible_mass.core.records import Json

CAPS = ("max_tokens", "max_completion_tokens")
_NEEDED = ("model", "messages", "tools", "tool_choice", "response_format", "catalogs", *CAPS)
_UNKNOWN = re.compile(
    r"unsupported|not supported|unrecognized|unknown|not permitted|not allowed|extra_forbidden",
    re.I,
)
_TOO_LARGE = re.compile(r"above|exceed|too (large|high)|at most|greater|less than|maximum", re.I)
# Google documents this value for a call that its model did not write.
_SIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}


@dataclass(frozen=True)
class Without:
    """One value of a parameter is refused. Another client's value may be fine."""

    key: str
    value: Any

    def __str__(self) -> str:
        return f"refuses `{self.key}`, so it is left out"

    def __call__(self, request: Json) -> Json:
        return {k: v for k, v in request.items() if (k, v) != (self.key, self.value)}


@dataclass(frozen=True)
class Renamed:
    old: str
    new: str

    def __str__(self) -> str:
        return f"refuses `{self.old}`, so the limit is sent as `{self.new}`"

    def __call__(self, request: Json) -> Json:
        return {self.new if key == self.old else key: value for key, value in request.items()}


@dataclass(frozen=True)
class WithoutReasoning:
    def __str__(self) -> str:
        return 'takes tools only with `reasoning_effort: "none"`, so it gets that'

    def __call__(self, request: Json) -> Json:
        return request | {"reasoning_effort": "none"} if request.get("tools") else request


@dataclass(frozen=True)
class WithSignatures:
    def __str__(self) -> str:
        return "wants a `thought_signature` on earlier calls, so they get Google's placeholder"

    def __call__(self, request: Json) -> Json:
        def signed(message: Json) -> Json:
            calls = [_SIGNED | call for call in message.get("tool_calls") or ()]
            return message | {"tool_calls": calls} if calls else message

        return request | {"messages": list(map(signed, request["messages"]))}


Change = Without | Renamed | WithoutReasoning | WithSignatures


def changes_for(said: str, param: str | None, request: Json, kept: Collection[str]) -> list[Change]:
    """Return the changes that the error may ask for, the likeliest first. `kept` are the
    parameters that the user has set."""

    def is_named(key: str) -> bool:
        # A word such as `user` or `stop` also occurs in prose, so it counts only in quotes.
        word = re.escape(key)
        is_distinct = "_" in key or key in ("temperature", "seed")
        pattern = rf"\b{word}\b" if is_distinct else rf"['\"`]{word}\\?['\"`]|supplied: {word}\b"
        return key == param if param else bool(re.search(pattern, said))

    found: list[Change] = []
    if re.search("thought.?signature", said, re.IGNORECASE):
        found.append(WithSignatures())
    if "reasoning_effort" in said and "tool" in said and "reasoning_effort" not in kept:
        found.append(WithoutReasoning())
    is_unknown = _UNKNOWN.search(said) and not _TOO_LARGE.search(said)
    for old, new in (CAPS, CAPS[::-1]):
        if is_named(old) and old not in kept and (new in said or is_unknown):
            found.append(Renamed(old, new))
    optional = (key for key in request if key not in _NEEDED and key not in kept)
    found += (Without(key, request[key]) for key in optional if is_named(key))
    return [change for change in found if change(request) != request]
