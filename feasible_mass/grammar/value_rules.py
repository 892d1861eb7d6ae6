"""EBNF for the JSON text of constants, bounded numbers, and strings with a pattern or a length.

A rule reads one character and hands over to the next, which is the form that xgrammar masks
fastest. Its own `Regex` accepts too much where an optional group ends in a loop.
"""

import json
import re
from collections.abc import Callable
from math import inf

from feasible_mass.core import strict_json
from feasible_mass.core.records import Schema
from feasible_mass.grammar.number_pattern import number_pattern
from feasible_mass.grammar.schema.patterns import (
    ANY_CHARACTER,
    Chain,
    Chars,
    Choice,
    Node,
    Repeat,
    strings,
    without,
)

_HEX = "[0-9a-fA-F]"
ESCAPES = (  # what may follow a backslash. Half of a surrogate pair may not
    r'["\\/bfnrt]',
    f"[u] [0-9a-cA-CefEF] {_HEX} {_HEX} {_HEX}",
    f"[u] [dD] [0-7] {_HEX} {_HEX}",
    rf"[u] [dD] [89abAB] {_HEX} {_HEX} [\\] [u] [dD] [c-fC-F] {_HEX} {_HEX}",
)
LIMITS_OF_A_STRING = {"pattern", "minLength", "maxLength"}
_MOST_COPIES = 128  # each costs milliseconds to compile. Beyond, each mask does instead
_MOST_RULES = 4096
_NOTHING, _QUOTE = '""', r'"\""'

Options = list[str]
Spellings = Callable[[Chars], Options]


class ValueRules:
    """They may refer to `basic_escape`, which is to hold ESCAPES."""

    def __init__(self, spellings: Spellings | None = None, prefix: str = "own") -> None:
        """Characters are spelled as in a JSON string, unless `spellings` says otherwise."""
        self._spellings, self._prefix = spellings or quoted_spellings, prefix
        self._bodies: list[Options] = []

    def ebnf(self) -> str:
        return "".join(
            f"{self._prefix}_{at} ::= {' | '.join(body)}\n" for at, body in enumerate(self._bodies)
        )

    def for_value(self, shape: Schema) -> str | None:
        """Return a rule's name, or None where xgrammar's own rule for the schema is right."""
        if "enum" in shape:
            return self._rule([ebnf_literal(strict_json.dumps(value)) for value in shape["enum"]])
        if shape.keys() & LIMITS_OF_A_STRING:
            return self._rule([f"{_QUOTE} {self.for_string(shape, _QUOTE)}"])
        if shape.keys() & {"minimum", "maximum"}:
            low, high = shape.get("minimum", -inf), shape.get("maximum", inf)
            pattern = number_pattern(low, high, shape["type"] == "integer")
            return self._matching(f"^{pattern}$", [_NOTHING])
        return None

    def for_string(self, shape: Schema, closing: str = _NOTHING) -> str:
        """Return the name of a rule for what follows a string's opening quote."""
        lengths = shape.get("minLength", 0), shape.get("maxLength", inf)
        return self._matching(shape.get("pattern", ""), [closing], *lengths)

    def for_key(self, pattern: str) -> str:
        """Return the name of a rule for the keys that match, without their quotes."""
        return self._matching(pattern, [_NOTHING])

    def for_text(self, tree: Node) -> str:
        return self._rule(self._options(tree, [_NOTHING]))

    def _matching(self, pattern: str, then: Options, least: int = 0, most: float = inf) -> str:
        tree, _ = strings(pattern, least, most)
        assert tree  # or a simple schema would not hold it
        return self._rule(self._options(tree, then))

    def _options(self, node: Node, then: Options) -> Options:
        match node:
            case Chars():
                rest = self._one(then)
                return [f"{spelling} {rest}" for spelling in self._spellings(node)]
            case Chain(parts):
                for part in reversed(parts):
                    then = self._options(part, then)
                return then
            case Choice(choices):
                rest = self._one(then)
                return [option for choice in choices for option in self._options(choice, [rest])]
        return self._repeated(node, [self._one(then)])

    def _repeated(self, node: Repeat, then: Options) -> Options:
        copies = node.least if node.most == inf else int(node.most)
        if copies > _MOST_COPIES or (copies > 1 and len(self._bodies) > _MOST_RULES):
            return [f"{self._counted(node)} {then[0]}"]
        options = then
        if node.most == inf:
            options = [self._rule(loop := list(then))]
            loop += self._options(node.body, options)
        for _ in range(copies - node.least):
            options = self._options(node.body, options) + then
        for _ in range(node.least):
            options = self._options(node.body, options)
        return options

    def _counted(self, node: Repeat) -> str:
        count = f"{{{node.least},{'' if node.most == inf else int(node.most)}}}"
        if node.body != ANY_CHARACTER or self._spellings is not quoted_spellings:
            return self._rule(self._options(node.body, [_NOTHING])) + count
        escapes = "|".join(ESCAPES).replace(" ", "")
        regex = rf'([^"\\\x00-\x1f]|\\({escapes})){count}'
        return self._rule([f"Regex({json.dumps(regex)})"])  # it masks ten times as fast

    def _one(self, options: Options) -> str:
        return options[0] if len(options) == 1 and " " not in options[0] else self._rule(options)

    def _rule(self, options: Options) -> str:
        self._bodies.append(options)
        return f"{self._prefix}_{len(self._bodies) - 1}"


def pattern_ebnf(tree: Node) -> str:
    """Return a pattern as a whole grammar, for a text that is not JSON."""
    rules = ValueRules(plain_spelling)
    return f"root ::= {rules.for_text(tree)}\n{rules.ebnf()}"


def plain_spelling(chars: Chars) -> Options:
    return [f"[{''.join(f'{_code(low)}-{_code(high)}' for low, high in chars.ranges)}]"]


def quoted_spellings(chars: Chars, quote: str = '"') -> Options:
    if chars == ANY_CHARACTER:
        return [rf"[^{quote}\\\u0000-\u001f]", r'"\\" basic_escape']
    need_escapes = (0, 0x1F), (ord(quote),) * 2, (ord("\\"),) * 2
    raw = "".join(f"{_code(a)}-{_code(b)}" for a, b in without(chars.ranges, *need_escapes))
    codes = [code for low, high in need_escapes for code in range(low, high + 1)]
    escaped = [chr(code) for code in codes if any(a <= code <= b for a, b in chars.ranges)]
    spelled = ("\\" + each if each == quote else json.dumps(each)[1:-1] for each in escaped)
    return [f"[{raw}]"] * bool(raw) + list(map(ebnf_literal, spelled))


def ebnf_literal(text: str) -> str:
    return '"' + re.sub(r"[^!#-\[\]-~]", lambda found: _code(ord(found[0])), text) + '"'


def _code(code: int) -> str:
    return rf"\U{code:08x}"
