"""The EBNF of one tool's arguments in a syntax that is not JSON, from their simple schema."""

import json
import re
from collections.abc import Callable, Hashable, Iterable
from functools import lru_cache, partial
from math import inf
from typing import Any

from feasible_mass.core import strict_json
from feasible_mass.core.records import Schema
from feasible_mass.formats.notated import NotatedSyntax
from feasible_mass.formats.notation import NOT_IN_A_BARE_KEY, Members
from feasible_mass.formats.syntaxes import SYNTAXES
from feasible_mass.grammar.member_rules import member_rules
from feasible_mass.grammar.schema.patterns import ANY_CHARACTER, Chars, without
from feasible_mass.grammar.schema.simple import HINTS, resolved
from feasible_mass.grammar.schema_grammar import simple_ebnf
from feasible_mass.grammar.value_rules import (
    ESCAPES,
    LIMITS_OF_A_STRING,
    Options,
    ValueRules,
    ebnf_literal,
    plain_spelling,
    quoted_spellings,
)

_NOTHING = '""'
_ANY = [
    *({"type": kind} for kind in ("string", "number", "array")),
    {"type": "object", "additionalProperties": {}},
    {"enum": [True, False, None]},
]


def notated_ebnf(simple: Schema, syntax: str, is_ordered: bool) -> str:
    return _ebnf(strict_json.dumps(simple), syntax, is_ordered)


@lru_cache(maxsize=1024)
def _ebnf(schema_text: str, name: str, is_ordered: bool) -> str:
    syntax = SYNTAXES[name]
    assert isinstance(syntax, NotatedSyntax)
    return _Rules(syntax, json.loads(schema_text), is_ordered).ebnf()


class _Rules:
    def __init__(self, syntax: NotatedSyntax, root: Schema, is_ordered: bool) -> None:
        self._syntax, self._notation = syntax, syntax.notation
        self._root, self._is_ordered = root, is_ordered
        self._names: dict[Hashable, str] = {}
        self._lines = [f"basic_escape ::= {' | '.join(ESCAPES)} | [']"]
        spellings = {quote: partial(quoted_spellings, quote=quote) for quote in "\"'"}
        self._limited = {
            quote: ValueRules(spellings.get(quote, _unescaped_spelling), f"limited{at}")
            for at, quote in enumerate(["", *self._notation.quotes])
        }

    def ebnf(self) -> str:
        root = self._value(self._root, self._syntax.arguments)
        limited = (each.ebnf() for each in self._limited.values())
        return "\n".join([f"root ::= {root}", *self._lines, *limited])

    def _rule(self, key: Hashable, options: Callable[[str], Iterable[str]]) -> str:
        """Return the key's rule. `options` gets its name, and may refer to it."""
        if key not in self._names:
            name = self._names[key] = f"rule{len(self._names)}"
            self._lines.append(f"{name} ::= {' | '.join(options(name))}")
        return self._names[key]

    def _value(self, shape: Schema, members: Members | None = None, is_bare: bool = False) -> str:
        """`members` spell it if it is an object. A string that `is_bare` has no quotes."""
        shape = {key: each for key, each in resolved(shape, self._root).items() if key not in HINTS}
        own = partial(self._options, shape, members or self._notation.members, is_bare)
        return self._rule((strict_json.dumps(shape), members, is_bare), own)

    def _options(self, shape: Schema, members: Members, is_bare: bool, name: str) -> Options:
        if "enum" in shape:
            return [self._constant(each, members, is_bare) for each in shape["enum"]]
        if "type" not in shape:
            shapes = shape.get("anyOf", _ANY[:1] if is_bare else _ANY)
            return [self._value(each, members, is_bare) for each in shapes]
        if shape["type"] == "string":
            return [self._string(shape, quote) for quote in self._quotes(is_bare)]
        if shape["type"] == "array":
            return [f'"[" {self._items(shape, 0)} "]"']
        if shape["type"] == "object":
            return [self._object(shape, members, name)]
        ebnf = simple_ebnf(shape)  # a number is spelled as in JSON
        names = "|".join(re.findall(r"(?m)^(\w+) ::=", ebnf))
        self._lines.append(re.sub(rf"\b({names})\b", rf"{name}_\1", ebnf))
        return [f"{name}_root"]

    def _quotes(self, is_bare: bool = False) -> tuple[str, ...]:
        return ("",) if is_bare else self._notation.quotes

    def _constant(self, value: Any, members: Members, is_bare: bool = False) -> str:
        notation = self._notation
        if isinstance(value, dict):
            shapes = {key: {"enum": [each]} for key, each in value.items()}
            shape = {"type": "object", "properties": shapes, "required": [*value]}
            return self._value(shape | {"additionalProperties": False}, members)
        if isinstance(value, list):
            items = (self._constant(each, notation.members) for each in value)
            return f'"[" {f" {ebnf_literal(notation.members.comma)} ".join(items)} "]"'
        if isinstance(value, str):
            texts = [notation.quoted(value, q) if q else value for q in self._quotes(is_bare)]
        elif value is None or isinstance(value, bool):
            texts = [words.of(value) for words in notation.words]
        else:
            texts = [strict_json.dumps(value)]
        return _one_of(texts)

    def _string(self, shape: Schema, quote: str) -> str:
        mark = ebnf_literal(quote)
        if shape.keys() & LIMITS_OF_A_STRING:
            return f"{mark} {self._limited[quote].for_string(shape, mark)}"
        if quote and self._notation.has_escapes:
            characters = quoted_spellings(ANY_CHARACTER, quote)
            return (
                f"{mark} {self._rule(quote, lambda on: [mark, *(f'{c} {on}' for c in characters)])}"
            )
        ends = *self._syntax.tags, *self._syntax.arguments.marks
        text = (
            f"TagDispatch(loop_after_dispatch=false, excludes=({', '.join(map(json.dumps, ends))}))"
        )
        return f"{mark} {self._rule('unescaped text', lambda _: [text])} {mark}"

    def _items(self, shape: Schema, count: int) -> str:
        """Return what may follow so many items of a list."""
        least, most = shape.get("minItems", 0), shape.get("maxItems", inf)
        shapes = [*shape.get("prefixItems", []), shape.get("items", {})]
        if count >= most or (item := shapes[min(count, len(shapes) - 1)]) is False:
            return _NOTHING
        one = f"{ebnf_literal(self._notation.members.comma if count else '')} {self._value(item)}"
        if count >= max(1, len(shapes) - 1):
            return f"({one}){{{max(0, least - count)},{'' if most == inf else most - count}}}"
        return f"({one} {self._items(shape, count + 1)}){'?' * (count >= least)}"

    def _object(self, shape: Schema, members: Members, name: str) -> str:
        def member(key: str, value: Schema) -> str:
            rule = self._value(value, is_bare=bool(members.after_value))
            options = [f"{key} {rule} {ebnf_literal(members.after_value)}"]
            return self._rule(options[0], lambda _: options)

        notation, properties = self._notation, shape.get("properties", {})
        declared = {
            key: member(
                _one_of(notation.key(key, members, q) for q in notation.quotes), properties[key]
            )
            for key in notation.ordered(properties)
        }
        others = [
            member(self._matching_key(pattern, members), value)
            for pattern, value in shape.get("patternProperties", {}).items()
        ]
        if (value := shape.get("additionalProperties", False)) is not False:
            others.append(member(self._other_key(tuple(properties), members), value))
        comma = ebnf_literal(members.comma)
        self._lines += member_rules(name, shape, declared, others, comma, self._is_ordered)
        return f"{ebnf_literal(members.open)} {name}_0 {ebnf_literal(members.close)}"

    def _key(self, members: Members, inside: Callable[[str], str]) -> str:
        quotes = self._quotes(members.before_key is not None)
        keys = (f"{ebnf_literal(q)} {inside(q)} {ebnf_literal(q)}" for q in quotes)
        before, after = map(ebnf_literal, (members.before_key or "", members.colon))
        return f"{before} ({' | '.join(keys)}) {after}"

    def _matching_key(self, pattern: str, members: Members) -> str:
        return self._key(members, lambda quote: self._limited[quote].for_key(pattern))

    def _other_key(self, declared: tuple[str, ...], members: Members) -> str:
        if members.before_key is None and not declared:
            return f"{self._value({'type': 'string'})} {ebnf_literal(members.colon)}"
        return self._key(members, lambda _: self._none_of(("", *declared)))

    def _none_of(self, texts: tuple[str, ...]) -> str:
        """Return a rule for any bare key but these."""

        def options(_: str) -> Iterable[str]:
            firsts = dict.fromkeys(text[0] for text in texts if text)
            yield f"{_key_character(firsts)} {_key_character()}*"
            for first in firsts:
                rests = tuple(text[1:] for text in texts if text.startswith(first))
                yield f"{ebnf_literal(first)} {self._none_of(rests)}"
            yield from [_NOTHING] * ("" not in texts)

        return self._rule(("none of", texts), options)


def _one_of(texts: Iterable[str]) -> str:
    return f"({' | '.join(map(ebnf_literal, dict.fromkeys(texts)))})"


def _key_character(but: Iterable[str] = ()) -> str:
    barred = [(ord(each),) * 2 for each in (*NOT_IN_A_BARE_KEY, *but)]
    return plain_spelling(Chars(without(ANY_CHARACTER.ranges, (0, 0x1F), *barred)))[0]


def _unescaped_spelling(chars: Chars) -> Options:
    """Each mark that ends such a text holds `<`, so a text with a pattern or a length has none."""
    return plain_spelling(Chars(without(chars.ranges, (ord("<"),) * 2) or chars.ranges))
