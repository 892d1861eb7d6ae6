"""A syntax in which a tool's name stands as text, and its arguments follow in some notation."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any, ClassVar, Self

from feasible_mass.core.records import Call, Schema
from feasible_mass.formats.notation import Members, Notation
from feasible_mass.formats.notation_reader import Reader
from feasible_mass.formats.outline import Outline, Value
from feasible_mass.formats.syntax import Schemas, Syntax
from feasible_mass.grammar.schema.simple import resolved, simplified
from feasible_mass.grammar.schema.validity import validator_of
from feasible_mass.grammar.tags import Grammar, literal, notated_arguments, sequence


@dataclass(frozen=True, kw_only=True)
class NotatedSyntax(Syntax):
    writes_json: ClassVar[bool] = False

    arguments_key: str = "arguments"  # in an outline's paths
    before_name: str
    after_name: str = ""
    arguments: Members
    after_arguments: str = ""
    notations: tuple[Notation, ...]  # they read alike. The first writes lists and objects
    scalars: Notation | None = None  # writes the other arguments, where a template differs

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
        arguments = notated_arguments(simple, self.name)
        return sequence(literal(self.head(name)), arguments, literal(self.tail))

    def call_template(self) -> list[str]:
        return []

    def calls_at(self, text: str, start: int, schemas: Schemas) -> tuple[list[Call], int]:
        """Return the calls that are whole from `start` on, and where the reading ended."""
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
        if self.close_tag or (start := text.find(self.open_tag)) < 0:
            return super().end_of_first_call(text) if self.close_tag else None
        calls, end = self.calls_at(text, start, {})
        return end if calls else None


def _is_text(schema: Schema | None, key: str, text: str, value: Any) -> bool:
    """Say whether a bare text is a string. Where both readings fit the schema, it is the value."""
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
