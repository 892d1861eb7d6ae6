"""Keys in any order, each once and with the required ones, for any number of keys and any notation.

xgrammar gets an EBNF in which keys may repeat or be missing. A second parser follows the same EBNF
and also remembers each open object's keys. It is a DFA whose states are built as they are reached,
and only the few tokens that could break a rule are run through it. Z stays exact.

A key that matches `patternProperties` may still repeat, because a pattern may match so few keys
that none would be left.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from math import inf
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feasible_mass.grammar.ebnf import ROOT, Text, options_of, parts_of, read_ebnf
from feasible_mass.grammar.matcher import Matcher, Narrowed, Vocabulary, Words, allowed_among, clear
from feasible_mass.grammar.object_rules import ObjectRule, Undeclared
from feasible_mass.grammar.schema.patterns import Chain, Chars, Choice, Repeat
from feasible_mass.grammar.schema_grammar import (
    UNESCAPED_TEXT,
    SchemaRules,
    rules_of,
)
from feasible_mass.grammar.tags import WHITESPACE, Grammar

_MOST_STATES = 10_000  # of one grammar; past this they are built anew
_KEY_BEGINS = object()
_END = b"\xff"  # keeps a finished reading waiting, since no text has this byte


class _InObject(NamedTuple):
    """Stands for the rest of an object that has had these keys."""

    rule: ObjectRule
    seen: frozenset[str] = frozenset()
    after: Literal["a value", "a comma"] | Undeclared = "a value"  # or that member's key


class _Reading(NamedTuple):
    """One way to parse the text so far."""

    due: tuple[Any, ...]  # what must follow: bytes, EBNF as text or as trees, and markers
    rules: Any = None  # the SchemaRules that define the names in `due`
    is_sound: bool = True  # False once it has broken a rule about keys, which xgrammar cannot see
    key: bytes | None = None  # inside an undeclared key, its text so far
    partial: bytes = b""  # the first bytes of a character, or of a tag inside unescaped text

    def then(self, *parts: Any, holds: bool = True) -> "_Reading":
        """Return the reading with these parts in place of the first one that is due."""
        return _Reading(parts + self.due[1:], self.rules, self.is_sound and holds, self.key)

    def expansions(self) -> Iterator["_Reading"]:
        """Yield the readings that follow from this one without consuming a byte."""
        match top := self.due[0]:
            case str() if top == UNESCAPED_TEXT:
                yield self.then()
            case str() if self.rules and (rule := self.rules.objects.get(top)):
                yield self.then(rule.open, _InObject(rule))
            case str():
                ebnf = self.rules.body_of(top) if self.rules else top
                yield from (self.then(*parts) for parts in _options(ebnf))
            case Chain(parts):
                yield self.then(*_symbols(parts))
            case Choice(options):
                yield from map(self.then, options)
            case Repeat(body, least, most):
                if most > 0:
                    yield self.then(*_symbols([body]), Repeat(body, max(least - 1, 0), most - 1))
                if least == 0:
                    yield self.then()
            case SchemaRules():
                yield self.then(ROOT)._replace(rules=top)
            case _InObject(rule, seen, "a value"):
                is_whole = rule.required <= seen and len(seen) >= rule.least
                yield self.then(rule.padding if seen else "", rule.close, holds=is_whole)
                comma, rest = rule.comma_parts[0] if seen else "", top._replace(after="a comma")
                is_full = len(seen) >= rule.most or (
                    not rule.others and seen >= rule.declared.keys()
                )
                yield self.then(comma, rest, holds=not is_full)
            case _InObject(rule, seen, "a comma"):
                yield from self._next_members(rule, seen)
            case _InObject(rule, seen, Undeclared() as member):
                key = _unquoted(self.key or b"")
                is_new = member.is_patterned or not (key in seen or key in rule.declared)
                onward = self.then(member.after, _InObject(rule, seen | {key}), holds=is_new)
                yield onward._replace(key=None)
            case _ if top is _KEY_BEGINS:
                yield self.then()._replace(key=b"")

    def _next_members(self, rule: ObjectRule, seen: frozenset[str]) -> Iterator["_Reading"]:
        space = rule.comma_parts[1] if seen else ""
        has_room = len(seen | rule.required) < rule.most  # for a key that is not required
        for key, ebnf in rule.declared.items():
            holds = key not in seen and (has_room or key in rule.required)
            yield self.then(f"{space} {ebnf}", _InObject(rule, seen | {key}), holds=holds)
        for member in rule.others:
            rest = _InObject(rule, seen, member)
            yield self.then(space, member.before, _KEY_BEGINS, member.key, rest, holds=has_room)

    def after(self, byte: bytes) -> "_Reading | None":
        """Return the reading after a byte. What is due must be bytes, a class or unescaped text."""
        top, due, text, partial = self.due[0], self.due[1:], self.partial + byte, b""
        if isinstance(top, bytes):
            if top[:1] != byte:
                return None
            due = (top[1:], *due) if top[1:] else due
        elif isinstance(top, Chars):
            size = len(text)
            if not any(low[:size] <= text <= high[:size] for low, high in _utf8_ranges(top)):
                return None
            if size <= sum(text[0] >= lead for lead in (0xC0, 0xE0, 0xF0)):
                due, partial = self.due, text
        else:
            tags = tuple(each.encode() for each in self.rules.excludes)
            if text.endswith(tags):
                return None
            while text and not any(tag.startswith(text) for tag in tags):
                text = text[1:]
            due, partial = self.due, text
        key = None if self.key is None else self.key + byte
        return _Reading(due, self.rules, self.is_sound, key, partial)


class _State:
    """Every reading of the text so far. With none, it is a plain reply, and anything may follow."""

    def __init__(self, readings: frozenset[_Reading]) -> None:
        self.waiting: list[_Reading] = []  # for a byte
        self.by_byte: dict[int, _State] = {}
        self.forbidden: dict[int, list[int]] = {}  # by the hash of xgrammar's mask
        agenda, seen = list(readings), set(readings)
        while agenda:
            top = (reading := agenda.pop()).due[0]
            if isinstance(top, bytes | Chars) or top == UNESCAPED_TEXT:
                self.waiting.append(reading)
            if not isinstance(top, bytes | Chars):
                agenda += (new := set(reading.expansions()) - seen)
                seen |= new
        self.is_dead = bool(self.waiting) and not any(each.is_sound for each in self.waiting)

    @cached_property
    def unsound_bytes(self) -> NDArray[np.bool_]:
        """For each byte, whether an unsound reading may consume it next."""
        found = np.zeros(256, bool)
        for top in (each.due[0] for each in self.waiting if not each.is_sound):
            found[top[0] if isinstance(top, bytes) else slice(None)] = True
        return found


class KeyRules:
    """The DFA of one grammar, which all its matchers share."""

    def __init__(self, grammar: Grammar) -> None:
        self.punctuation = frozenset[int]()  # a token needs some to make a reading unsound
        self._first = frozenset({_Reading((self._expression(grammar), _END))})
        self._states: dict[frozenset[_Reading], _State] = {}

    def start(self) -> _State:
        return self._state(self._first)

    def after(self, state: _State, text: bytes) -> _State | None:
        """Return None if a rule is broken. The text must be one that xgrammar accepts."""
        for byte in text:
            if byte not in state.by_byte:
                readings = (each.after(bytes([byte])) for each in state.waiting)
                state.by_byte[byte] = self._state(frozenset(filter(None, readings)))
            if (state := state.by_byte[byte]).is_dead:
                return None
        return state

    def _state(self, readings: frozenset[_Reading]) -> _State:
        if len(self._states) > _MOST_STATES:
            self._states.clear()
        return self._states.get(readings) or self._states.setdefault(readings, _State(readings))

    def _expression(self, node: Grammar) -> Any:
        if "simple" in node:
            rules = rules_of(node)
            self.punctuation = self.punctuation | rules.punctuation
            return rules
        if "elements" in node:
            parts = tuple(map(self._expression, node["elements"]))
            return Choice(parts) if node["type"] == "or" else Chain(parts)
        if "content" in node:
            return Repeat(self._expression(node["content"]), 0, inf)
        if "value" in node:
            return node["value"].encode()
        return node["pattern"] if node == WHITESPACE else _END  # a reply is not followed


class AnyOrderMatcher(Narrowed[_State]):
    def __init__(self, matcher: Matcher, rules: KeyRules, vocabulary: Vocabulary) -> None:
        super().__init__(matcher, rules.start(), vocabulary)
        self._rules = rules

    def _after(self, text: bytes) -> _State | None:
        return self._rules.after(self._states[-1], text)

    def _clear_forbidden(self, words: Words) -> None:
        state, vocabulary, after = self._states[-1], self._vocabulary, self._rules.after
        if not state.waiting:
            return
        if (key := hash(words.tobytes())) not in state.forbidden:
            judged = vocabulary.containing(self._rules.punctuation)
            if state.unsound_bytes.any():
                starts_unsound = np.flatnonzero(state.unsound_bytes[vocabulary.first_bytes])
                judged = np.concatenate([judged, starts_unsound])
            allowed = allowed_among(judged, words)
            state.forbidden[key] = [t for t in allowed if not after(state, vocabulary.texts[t])]
        clear(state.forbidden[key], words)


@lru_cache(maxsize=2**14)
def _options(ebnf: str) -> list[tuple[Any, ...]]:
    body = read_ebnf(f"{ROOT} ::= {ebnf}")[ROOT]
    return [_symbols(parts_of(option)) for option in options_of(body)]


def _symbols(parts: Any) -> tuple[Any, ...]:
    """Return texts as bytes and rules as their names, which are faster to hash than trees."""
    symbols = (
        part.text.encode() if isinstance(part, Text) else getattr(part, "name", part)
        for part in parts
    )
    return tuple(filter(None, symbols))


@lru_cache(maxsize=1024)
def _utf8_ranges(chars: Chars) -> list[tuple[bytes, bytes]]:
    """UTF-8 keeps the order of code points. xgrammar's negated classes take surrogates too."""
    return [
        (chr(low).encode(), b"\xed\xff" if high == 0xD7FF else chr(high).encode())
        for low, high in chars.ranges
    ]


def _unquoted(written: bytes) -> str:
    """Return a key as the parser reads it."""
    text = written.decode(errors="replace")
    if not text.startswith(("'", '"')):
        return text.strip()
    inside = re.sub(r'\\.|"', lambda m: {"\\'": "'", '"': '\\"'}.get(m[0], m[0]), text[1:-1])
    with suppress(ValueError):
        return json.loads(f'"{inside}"')
    return text
