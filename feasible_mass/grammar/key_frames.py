"""What a JSON text is inside of, with the keys that each open object has had.

A context-free grammar needs a rule for every set of keys that an object may have had. These
frames hold the set instead. They judge only keys, and leave the rest to xgrammar, except where
a union has several readings: there a value must also fit, or a dead reading would lend its keys.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from typing import NamedTuple, Protocol

from feasible_mass.core import strict_json
from feasible_mass.core.records import Schema
from feasible_mass.grammar.schema.simple import HINTS, resolved
from feasible_mass.grammar.schema_grammar import matcher_after, simple_ebnf
from feasible_mass.grammar.tags import WHITESPACE, Grammar

_SPACES, _QUOTE, _BACKSLASH = b" \n\r\t", b'"', b"\\"
_CONTAINERS = {b"{": ("object", dict), b"[": ("array", list)}


class Frame(Protocol):
    def after(self, byte: bytes, rest: "Stack", strict: bool) -> "Readings":
        """Yield the readings that take the byte. Under `strict`, values must fit too."""


Stack = tuple[Frame, "Stack"] | None


class Reading(NamedTuple):
    stack: Stack
    is_sound: bool = True  # False where it breaks a rule that xgrammar does not hold


Readings = Iterator[Reading]


def after(byte: bytes, stack: Stack, strict: bool) -> Readings:
    return stack[0].after(byte, stack[1], strict) if stack else iter(())


def _spelled(value: object) -> bytes:
    return strict_json.dumps(value).encode(errors="backslashreplace")


@dataclass(eq=False)
class Tag:
    """A node of a turn's grammar."""

    node: Grammar

    @cached_property
    def _parts(self) -> list[Frame]:
        if self.node["type"] == "json_value":
            return [_Value(self.node["simple"], self.node["simple"])]
        if self.node["type"] == "const_string":
            return [_Text(self.node["value"].encode())]
        if self.node == WHITESPACE:
            return [_Spaces()]
        inner = [self.node["content"]] if "content" in self.node else self.node.get("elements")
        return [Tag(each) for each in inner] if inner else [REPLY]

    def after(self, byte: bytes, rest: Stack, strict: bool) -> Readings:
        if self.node["type"] == "star":
            stacks = [rest, (self._parts[0], (self, rest))]
        elif self.node["type"] == "or":
            stacks = [(part, rest) for part in self._parts]
        else:
            for part in reversed(self._parts):
                rest = part, rest
            stacks = [rest]
        for stack in stacks:
            yield from after(byte, stack, strict)


class _Reply:
    def after(self, byte: bytes, rest: Stack, strict: bool) -> Readings:
        yield Reading((self, None))


REPLY = _Reply()


@dataclass(frozen=True)
class _Text:
    text: bytes

    def after(self, byte: bytes, rest: Stack, strict: bool) -> Readings:
        if self.text.startswith(byte):
            yield Reading((_Text(self.text[1:]), rest) if self.text[1:] else rest)


@dataclass(frozen=True)
class _Spaces:
    def after(self, byte: bytes, rest: Stack, strict: bool) -> Readings:
        yield from [Reading((self, rest))] if byte in _SPACES else after(byte, rest, strict)


@dataclass(eq=False)
class _Value:
    """A value of a simple schema that has not begun."""

    shape: Schema
    root: Schema

    @cached_property
    def _options(self) -> list["_Value"]:
        shape = resolved(self.shape, self.root)
        return [_Value(each, self.root) for each in shape.get("anyOf", [shape])]

    @cached_property
    def properties(self) -> dict[bytes, "_Value"]:
        declared = self.shape.get("properties", {}).items()
        return {_spelled(key): _Value(each, self.root) for key, each in declared}

    @cached_property
    def required(self) -> frozenset[bytes]:
        return frozenset(map(_spelled, self.shape.get("required", [])))

    @cached_property
    def others(self) -> list["_Value"]:
        """What a key may hold that is not declared."""
        shapes = [*self.shape.get("patternProperties", {}).values()]
        shapes.append(self.shape.get("additionalProperties", {}))
        return [_Value(each, self.root) for each in shapes if each is not False]

    @cached_property
    def items(self) -> list["_Value"]:
        """The last one repeats."""
        shapes = [*self.shape.get("prefixItems", []), self.shape.get("items") or {}]
        return [_Value(each, self.root) for each in shapes]

    def after(self, byte: bytes, rest: Stack, strict: bool) -> Readings:
        if byte in _SPACES:
            yield Reading((self, rest))
        elif byte not in _CONTAINERS and not strict:
            yield Reading((_Scalar(byte == _QUOTE), rest))
        else:
            found = [each for option in self._options for each in option._opened(byte, rest)]
            yield from found if found or strict else _ANY._opened(byte, rest)

    def _opened(self, byte: bytes, rest: Stack) -> Readings:
        rules = self.shape.keys() - HINTS
        if byte in _CONTAINERS:
            kind, python_type = _CONTAINERS[byte]
            if not rules or self.shape.get("type") == kind:
                yield Reading((_Object(self) if kind == "object" else _Array(self), rest))
            for constant in self.shape.get("enum", []):
                if isinstance(constant, python_type):
                    yield Reading((_Text(_spelled(constant)[1:]), rest))
        elif not rules or (rules == {"type"} and (byte, self.shape["type"]) == (_QUOTE, "string")):
            yield Reading((_Scalar(byte == _QUOTE), rest))
        elif self.shape.get("type") not in ("object", "array"):
            ebnf = simple_ebnf(self.shape)
            if matcher_after(ebnf, byte):
                yield Reading((_Scalar(byte == _QUOTE, ebnf, byte), rest))


_ANY = _Value({}, {})


@dataclass(frozen=True)
class _Scalar:
    is_quoted: bool
    ebnf: str | None = None  # None where xgrammar's judgement is enough
    text: bytes = b""
    is_escaped: bool = False

    def after(self, byte: bytes, rest: Stack, strict: bool) -> Readings:
        if not self.is_quoted and byte in b",]}" + _SPACES:
            so_far = self.ebnf and matcher_after(self.ebnf, self.text)
            if not so_far or so_far.is_completed():
                yield from after(byte, rest, strict)
        elif not self.ebnf or matcher_after(self.ebnf, self.text + byte):
            text = self.text + byte if self.ebnf else b""
            escaped = byte == _BACKSLASH and not self.is_escaped
            ends = byte == _QUOTE and not self.is_escaped
            yield Reading(rest if ends else (replace(self, text=text, is_escaped=escaped), rest))


@dataclass(frozen=True)
class _Array:
    of: _Value
    count: int = 0

    def after(self, byte: bytes, rest: Stack, strict: bool) -> Readings:
        shape, items = self.of.shape, self.of.items
        if byte in _SPACES:
            yield Reading((self, rest))
        elif byte == b"]":
            if self.count >= shape.get("minItems", 0):
                yield Reading(rest)
        elif self.count < shape.get("maxItems", inf):
            item = items[min(self.count, len(items) - 1)], (_Array(self.of, self.count + 1), rest)
            yield from [Reading(item)] if byte == b"," else after(byte, item, strict)


@dataclass(frozen=True)
class _Object:
    of: _Value
    seen: frozenset[bytes] = frozenset()

    @property
    def may_repeat(self) -> bool:
        """A pattern may match so few keys that none would be left."""
        return "patternProperties" in self.of.shape

    @property
    def has_room_only_for_required(self) -> bool:
        return len(self.seen | self.of.required) >= self.of.shape.get("maxProperties", inf)

    def after(self, byte: bytes, rest: Stack, strict: bool) -> Readings:
        shape, count = self.of.shape, len(self.seen)
        if byte == b"}":
            is_whole = self.of.required <= self.seen and count >= shape.get("minProperties", 0)
            yield Reading(rest, is_whole)
        elif byte == _QUOTE:
            yield Reading((Key(self), rest))
        elif byte in _SPACES or (
            count < shape.get("maxProperties", inf)
            and (self.of.others or count < len(self.of.properties))
        ):
            yield Reading((self, rest))


@dataclass(frozen=True)
class Key:
    of: _Object
    text: bytes = _QUOTE
    is_escaped: bool = False

    @property
    def is_free(self) -> bool:
        """Say whether any character may follow but the closing quote."""
        return bool(self.of.of.others) and not self.of.has_room_only_for_required

    def after(self, byte: bytes, rest: Stack, strict: bool) -> Readings:
        text, holder, value = self.text + byte, self.of, self.of.of
        taken = frozenset() if holder.may_repeat else holder.seen
        declared = {key for key in value.properties if key.startswith(text)} - taken
        is_sound = not holder.has_room_only_for_required or bool(declared & value.required)
        if byte != _QUOTE or self.is_escaped:
            if declared or value.others:
                escaped = byte == _BACKSLASH and not self.is_escaped
                yield Reading((Key(holder, text, escaped), rest), is_sound)
            return
        key = _spelled(json.loads(text.decode(errors="replace")))
        is_other = key not in taken and (key not in value.properties or holder.may_repeat)
        onward = _Object(value, holder.seen | {key}), rest
        for each in [value.properties[text]] if declared else value.others * is_other:
            yield Reading((_Spaces(), (_Text(b":"), (each, onward))), is_sound)
