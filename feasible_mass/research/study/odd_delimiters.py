"""A call's grammar in which a share of the colons and commas are swapped for odd ones."""

import random
import re
from dataclasses import dataclass

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Example, Schema
from feasible_mass.formats.syntax import Syntax
from feasible_mass.grammar.schema.simple import simplified
from feasible_mass.grammar.tags import Grammar, json_value, literal, one_of, sequence

_ODD = {":": " ~", ",": " |"}
_STRING_OR_ODD = re.compile(r'"(?:\\.|[^"\\])*"| ~| \|')


@dataclass(frozen=True)
class Dosed:
    """What one dose swaps, every higher one does too. Nested values keep their delimiters."""

    example: Example
    syntax: Syntax
    dose: float

    def grammar(self) -> Grammar:
        """Return the grammar of exactly one call."""
        return one_of(*map(self._call, self.example.schemas))

    def announcement(self) -> str:
        """Return each tool's call as the grammar wants it, less its values."""
        calls = []
        for name in self.example.schemas:
            keys = self._schema(name).get("properties", {})
            fields = (self._lead(name, key, n == 0) + "..." for n, key in enumerate(keys))
            calls.append(self._head(name) + "".join(fields) + "}" + self.syntax.tail)
        return "\n".join(["Punctuate the call exactly like this:", *calls])

    def _call(self, name: str) -> Grammar:
        schema = self._schema(name)
        keys, required = list(schema.get("properties", {})), schema.get("required", [])

        def field(key: str, is_first: bool) -> Grammar:
            value = schema["properties"][key] | {k: schema[k] for k in schema if k == "$defs"}
            whole = sequence(literal(self._lead(name, key, is_first)), json_value(value))
            return whole if is_first or key in required else {"type": "optional", "content": whole}

        end = literal("}" + self.syntax.tail)
        last_first = next((at for at, key in enumerate(keys) if key in required), len(keys) - 1)
        bodies = [
            sequence(field(keys[at], True), *(field(key, False) for key in keys[at + 1 :]), end)
            for at in range(last_first + 1)
        ]
        return sequence(literal(self._head(name)), one_of(*bodies, *[end] * (not required)))

    def _schema(self, name: str) -> Schema:
        schema = simplified(self.example.schemas[name]).schema or {}
        if schema.get("type") != "object":
            raise InputError(
                f"{self.example.source}: the arguments of {name!r} are not one plain object, so "
                "their delimiters cannot be swapped. Leave that record out."
            )
        return schema

    def _head(self, name: str) -> str:
        colon, comma, second = (self._delimiter(mark, name, n) for n, mark in enumerate(":,:"))
        opening, key = self.syntax.head("").partition('"')[0], self.syntax.arguments_key
        return f'{opening}"name"{colon}{strict_json.dumps(name)}{comma}"{key}"{second}{{'

    def _lead(self, name: str, key: str, is_first: bool) -> str:
        comma = "" if is_first else self._delimiter(",", name, key)
        return comma + strict_json.dumps(key) + self._delimiter(":", name, key)

    def _delimiter(self, mark: str, *place: object) -> str:
        is_odd = random.Random(repr([self.example.id, mark, *place])).random() < self.dose
        return (_ODD[mark] if is_odd else mark) + " "


def restored(text: str) -> str:
    usual = {odd: mark for mark, odd in _ODD.items()}
    return _STRING_OR_ODD.sub(lambda found: usual.get(found[0], found[0]), text)
