"""The syntaxes whose calls are not JSON objects: a tool's name, then arguments in a notation.

The parser is our own because it must agree with the grammar, and must locate the parts of a call
that was cut short. Python's `ast` does neither, and refuses dots and hyphens in a key.
"""

import json
import re
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from typing import Any, ClassVar, Self

from feasible_mass.core import strict_json
from feasible_mass.core.records import Call, Json, Schema
from feasible_mass.formats.outline import Outline, Part, Path, Value
from feasible_mass.formats.syntax import Schemas, Syntax
from feasible_mass.grammar.notation import PYTHON_WORDS, Members, Notation
from feasible_mass.grammar.schema.simple import resolved, simplified
from feasible_mass.grammar.schema.validity import validator_of
from feasible_mass.grammar.tags import Grammar, literal, notated_arguments, sequence

_SPACE, _WORD = re.compile(r"\s*"), re.compile(r"[\w.+-]+")
_ESCAPE = re.compile(
    r"""\\(?:(x[0-9a-fA-F]{2}|U[0-9a-fA-F]{8})|(["\\/bfnrtu])|(.))|\"""", re.DOTALL
)

IsText = Callable[[str, str, Any], bool]  # takes a key, its unquoted text, and that text parsed


class Reader:
    """Parses values in a notation, and records where each one stands.

    Each method reads on from `at`, and raises ValueError if the text does not fit.
    """

    def __init__(self, text: str, notation: Notation, at: int = 0) -> None:
        self.text, self._notation, self.at = text, notation, at
        self.values: list[Value] = []
        self.parts: list[tuple[int, int, Part]] = []  # the spans of names, keys and values

    def takes(self, punctuation: str) -> bool:
        """Consume the punctuation if it comes next, ignoring whitespace."""
        found = _however_spaced(punctuation).match(self.text, self.at)
        self.at = found.end() if found else self.at
        return bool(found)

    def expect(self, punctuation: str) -> None:
        if not self.takes(punctuation):
            raise ValueError(f"expected {punctuation.strip()!r} at character {self.at + 1}")

    def begin(self, path: Path, lead: int | None = None) -> Value:
        """Record a value that begins here. Until its `end` is set, it runs to the end of the
        text."""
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
        """Consume a comma, and return whether it was a trailing one, as Python allows."""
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
        if self.text.startswith("\n", self.at):
            self.at += 1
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
    """Translate an escape to JSON. Python also has \\', \\x and \\U, and keeps an unknown
    escape."""
    if escape[1]:
        return json.dumps(chr(min(int(escape[1][1:], 16), sys.maxunicode)))[1:-1]
    if escape[2]:
        return escape[0]
    return json.dumps("'" if escape[3] == "'" else escape[0])[1:-1]


@dataclass(frozen=True, kw_only=True)
class NotatedSyntax(Syntax):
    """States a syntax's punctuation, from which its writer, parser and grammar all follow."""

    writes_json: ClassVar[bool] = False

    before_name: str = ""
    after_name: str = ""
    arguments: Members
    after_arguments: str = ""
    notations: tuple[Notation, ...]  # all read the same texts; the first is written
    scalars: Notation | None = None  # for arguments that are not lists or objects, if they differ

    @property
    def notation(self) -> Notation:
        return self.notations[0]

    @property
    def tags(self) -> tuple[str, ...]:
        return super().tags + (() if self.notation.has_escapes else self.notation.quotes)

    def variants(self) -> Iterator[Self]:
        for nested, scalars in product(self.notations, repeat=2):
            yield replace(self, notations=(nested,), scalars=scalars)

    def head(self, tool_name: str) -> str:
        return self.before_name + tool_name + self.after_name

    @property
    def tail(self) -> str:
        return self.after_arguments

    def _arguments(self, call: Call, control_tokens: Collection[str]) -> str:
        def written(value: Any) -> str:
            if isinstance(value, str) and self.arguments.after_value:
                return value
            own = None if isinstance(value, dict | list) else self.scalars
            return (own or self.notation).write(value, control_tokens)

        texts = {key: written(value) for key, value in call.arguments.items()}
        return self.notation.join(texts, self.arguments, control_tokens)

    def call_grammar(self, name: str, simple: Schema, bounded: bool) -> Grammar:
        arguments = notated_arguments(simple, self.notation, self.arguments, self.tags)
        return sequence(literal(self.head(name)), arguments, literal(self.tail))

    def call_template(self) -> list[str]:
        return []

    def calls_at(self, text: str, start: int, schemas: Schemas) -> tuple[list[Call], int]:
        """Return the complete calls from `start` on, and where the parser stopped."""
        reader, calls = Reader(text, self.notation, start), []
        with suppress(ValueError):
            for call in self._read(reader, schemas):
                calls.append(call)
        return calls, reader.at

    def _take_calls(self, text: str, schemas: Schemas) -> tuple[list[Call], str]:
        calls = list(self._read(reader := Reader(text, self.notation), schemas))
        return calls, text[reader.at :]

    def _read(self, reader: Reader, schemas: Schemas) -> Iterator[Call]:
        reader.expect(self.before)
        yield self._read_call(reader, schemas)
        while self.before and reader.takes(self.separator):
            yield self._read_call(reader, schemas)
        reader.expect(self.after)

    def _read_call(self, reader: Reader, schemas: Schemas) -> Call:
        reader.expect(self.before_name)
        whole, named = reader.begin(()), reader.begin(("name",))
        name = reader.up_to((self.after_name + self.arguments.open)[0], "tool name")
        named.start, named.end, _ = reader.parts[-1]
        reader.expect(self.after_name)
        place, is_text = reader.begin((self.arguments_key,)), partial(_is_text, schemas.get(name))
        arguments = reader.members(self.arguments, place.path, is_text)
        place.end = reader.at
        reader.expect(self.after_arguments)
        whole.end = reader.at
        return Call(name, arguments)

    def outline(self, text: str) -> Outline:
        found, reader = Outline(["opening"] * len(text)), Reader(text, self.notation)
        while (start := text.find(self.open_tag, reader.at)) >= 0:
            reader.at = start
            with suppress(ValueError):
                list(self._read(reader, {}))
            reader.at = max(reader.at, start + 1)
            body = start + len(self.opening)
            found.parts[body : reader.at] = ["structure"] * (reader.at - body)
        for start, end, part in reader.parts:
            found.parts[start:end] = [part] * (end - start)
        call: list[Value] = []
        for value in reader.values:
            if not value.path:
                found.calls.append(call := [])
            call.append(value)
        return found

    def end_of_first_call(self, text: str) -> int | None:
        if self.close_tag:
            return super().end_of_first_call(text)
        if (start := text.find(self.open_tag)) < 0:
            return None
        calls, end = self.calls_at(text, start, {})
        return end if calls else None


def _is_text(schema: Schema | None, key: str, text: str, value: Any) -> bool:
    """Return whether an unquoted argument is a string. If the parsed value fits too, it is not."""
    if not (root := schema and simplified(schema).schema):
        return False
    validator, shape = validator_of(root), resolved(root, root)
    shapes = [
        each.get("properties", {}).get(key, each.get("additionalProperties", {}))
        for each in shape.get("anyOf", [shape])
    ]
    checks = [validator.evolve(schema=each) for each in shapes]
    if any(each.is_valid(value) for each in checks):
        return False
    return any(each.is_valid(text) for each in checks)
