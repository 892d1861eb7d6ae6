"""Locates the names, keys and values of calls in an output's text.

Scoring uses this to attribute the tax, so it must also work on text that is cut short or malformed.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from feasible_mass.core import strict_json

Part = Literal["opening", "structure", "tool name", "keys", "values", "stop"]
Path = tuple[str | None, ...]  # from a call's object down. None stands for a list's item

_OPENERS = ("{", "[")
_LEXEME = re.compile(
    r'(?P<string>"(?P<content>(?:\\.|[^"\\])*)"?)|[{}\[\],:]|[^\s{}\[\],:"]+', re.S
)


@dataclass
class Value:
    path: Path
    lead: int  # the position of the comma before it, or else of its key
    start: int
    end: int


@dataclass
class Outline:
    parts: list[Part]  # one for each character
    calls: list[list[Value]] = field(default_factory=list)  # each call's values, outermost first

    @property
    def names(self) -> list[Value]:
        """The tools' names, with their quotes if they have any."""
        return [value for call in self.calls for value in call if value.path == ("name",)]


def outline_of_json(text: str, close_tag: str, open_tag: str = "") -> Outline:
    """Outline JSON calls. Prose before the first `open_tag` is skipped: it may leave a brace
    open."""
    found, at = Outline(["opening"] * len(text)), max(text.find(open_tag), 0)
    while (start := text.find("{", at)) >= 0:
        at = _read_call(text, start, found)
        if close_tag and text[at:].lstrip().startswith(close_tag):
            at = text.index(close_tag, at) + len(close_tag)
            end = found.calls[-1][0].end
            found.parts[end:at] = ["structure"] * (at - end)
    return found


def _read_call(text: str, start: int, found: Outline) -> int:
    """Add one call to the outline, and return where it ends."""
    values: list[Value] = []
    found.calls.append(values)
    inside: list[Value] = []
    key: str | None = None
    lead: int | None = None
    done = start
    for lexeme in _LEXEME.finditer(text, start):
        word, (begin, end) = lexeme[0], lexeme.span()
        found.parts[done:end] = ["structure"] * (end - done)
        done, lead = end, begin if lead is None else lead
        if word in ("}", "]"):
            inside.pop().end, key, lead = end, None, None
            if not inside:
                return end
        elif word not in (",", ":"):
            part: Part
            if word not in _OPENERS and text[inside[-1].start] == "{" and key is None:
                key, part = _key(word), "keys" if len(inside) > 1 else "structure"
            else:
                path = (*inside[-1].path, key) if inside else ()
                values.append(Value(path, lead, begin, len(text) if word in _OPENERS else end))
                key, lead, part = None, None, "tool name" if path == ("name",) else "values"
            if word in _OPENERS:
                inside.append(values[-1])
            else:
                begin, end = lexeme.span("content" if lexeme["string"] else 0)
                found.parts[begin:end] = [part] * (end - begin)
    return len(text)


def _key(word: str) -> str:
    with suppress(ValueError):
        return str(strict_json.loads(word))
    return word.strip('"')
