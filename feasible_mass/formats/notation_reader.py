"""Reads values in a notation, and notes where each stands. Nothing is evaluated."""

import json
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

from feasible_mass.core import strict_json
from feasible_mass.core.records import Json
from feasible_mass.formats.notation import PYTHON_WORDS, Members, Notation
from feasible_mass.formats.outline import Part, Path, Value

_SPACE, _WORD = re.compile(r"\s*"), re.compile(r"[\w.+-]+")
_ESCAPE = re.compile(
    r"""\\(?:(x[0-9a-fA-F]{2}|U[0-9a-fA-F]{8})|(["\\/bfnrtu])|(.))|\"""", re.DOTALL
)

IsText = Callable[[str, str, Any], bool]  # of a key, its bare text, and the value that this spells


class Reader:
    """Each method reads on from `at`, and raises ValueError where the text does not fit."""

    def __init__(self, text: str, notation: Notation, at: int = 0) -> None:
        self.text, self._notation, self.at = text, notation, at
        self.values: list[Value] = []
        self.parts: list[tuple[int, int, Part]] = []  # what is not structure

    def takes(self, punctuation: str) -> bool:
        """Take the punctuation if it is next, however it is spaced."""
        found = _however_spaced(punctuation).match(self.text, self.at)
        self.at = found.end() if found else self.at
        return bool(found)

    def expect(self, punctuation: str) -> None:
        if not self.takes(punctuation):
            raise ValueError(f"expected {punctuation.strip()!r} at character {self.at + 1}")

    def begin(self, path: Path, lead: int | None = None) -> Value:
        """Note a value that begins here. Until it is ended, it runs to the end of the text."""
        if len(path) > strict_json.MAX_DEPTH:
            raise strict_json.TooDeepError
        self.values.append(Value(path, self.at if lead is None else lead, self.at, len(self.text)))
        return self.values[-1]

    def up_to(self, end: str, part: Part) -> str:
        """Return a name or a key that has no quotes."""
        name = self._match(re.compile(rf"\s*([^\n{re.escape(end)}]+)"), "a name")
        self.parts.append((*name.span(1), part))
        return name[1].strip()

    def members(self, members: Members, path: Path, is_text: IsText | None = None) -> Json:
        found: Json = {}
        self.expect(members.open)
        while not self.takes(members.close):
            lead = self.at
            if found and self._ends_after(members.comma, members.close):
                break
            self.expect(members.before_key or "")
            if (key := self._string("keys")) is None:
                if members.before_key is None:
                    raise ValueError(f"expected a quoted key at character {self.at + 1}")
                key = self.up_to(members.colon[0], "keys")
            if key in found:
                raise ValueError(f"the key {key!r} is given twice in one object")
            self.expect(members.colon)
            if members.after_value and is_text:
                found[key] = self._bare(members, (*path, key), lead, is_text)
            else:
                found[key] = self._value((*path, key), lead)
        return found

    def _ends_after(self, comma: str, close: str) -> bool:
        """Take the comma. In Python it may be the last."""
        self.expect(comma)
        return PYTHON_WORDS in self._notation.words and self.takes(close)

    def _value(self, path: Path, lead: int) -> Any:
        self._match(_SPACE, "")
        place = self.begin(path, lead)
        value: Any
        if self.text.startswith("{", self.at):
            value = self.members(self._notation.members, path)
        elif self.takes("["):
            value = []
            while not self.takes("]"):
                lead = self.at
                if value and self._ends_after(",", "]"):
                    break
                value.append(self._value((*path, None), lead))
        elif (value := self._string("values")) is None:
            value = self._word()
        place.end = self.at
        return value

    def _word(self) -> Any:
        word = self._match(_WORD, "a value")
        self.parts.append((*word.span(), "values"))
        for words in self._notation.words:
            if word[0] in words:
                return (True, False, None)[words.index(word[0])]
        with suppress(ValueError):
            if type(number := strict_json.loads(word[0])) in (int, float):
                return number
        raise ValueError(f"expected a value at character {word.start() + 1}")

    def _string(self, part: Part) -> str | None:
        if not (quote := next(filter(self.takes, self._notation.quotes), None)):
            return None
        inside = rf"(?:\\.|[^\\{quote}])*+" if self._notation.has_escapes else ".*?"
        text = self._content(rf"({inside}){re.escape(quote)}", part, quote)
        if not self._notation.has_escapes:
            return text
        return json.loads(f'"{_ESCAPE.sub(_as_in_json, text)}"', strict=False)

    def _bare(self, members: Members, path: Path, lead: int, is_text: IsText) -> Any:
        self.at += self.text.startswith("\n", self.at)
        place, end = self.begin(path, lead), members.after_value.strip()
        text = self._content(rf"(.*?)\n?{re.escape(end)}", "values", end)
        if any(mark in text for mark in members.marks):
            raise ValueError(f"expected {end} to close the value of {path[-1]!r}")
        place.end = place.start + len(text)
        with suppress(ValueError):
            value = (inner := Reader(text, self._notation))._value(path, 0)
            is_whole = not text[inner.at :].strip()
            if is_whole and not (isinstance(value, str) or is_text(str(path[-1]), text, value)):
                return value
        return text

    def _content(self, pattern: str, part: Part, end: str) -> str:
        self.parts.append((self.at, len(self.text), part))
        found = self._match(re.compile(pattern, re.DOTALL), f"{end} to close the text")
        self.parts[-1] = *found.span(1), part
        return found[1]

    def _match(self, pattern: re.Pattern[str], expected: str) -> re.Match[str]:
        if not (found := pattern.match(self.text, self.at)):
            raise ValueError(f"expected {expected} at character {self.at + 1}")
        self.at = found.end()
        return found


@cache
def _however_spaced(punctuation: str) -> re.Pattern[str]:
    return re.compile("".join(rf"\s*{re.escape(each)}" for each in punctuation.split()))


def _as_in_json(escape: re.Match[str]) -> str:
    """Python also has \\', \\x and \\U, and keeps a backslash that begins no escape."""
    if escape[1]:
        return json.dumps(chr(min(int(escape[1][1:], 16), sys.maxunicode)))[1:-1]
    if escape[2]:
        return escape[0]
    return json.dumps("'" if escape[3] == "'" else escape[0])[1:-1]
