"""EBNF as a tree: reading it as xgrammar does, and recognising a text with Earley's algorithm.

Both are our own because validity must not depend on xgrammar, and because the explorer draws the
author's rules and groups, which xgrammar's printout loses.
"""

import re
import sys
from collections import defaultdict
from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

from feasible_mass.grammar.schema.patterns import (
    ANY_CHARACTER,
    Chain,
    Chars,
    Choice,
    Repeat,
    without,
)

ROOT = "root"
Expression = Any  # Text, RuleName, Box, or a `patterns.Node` that contains expressions
Rules = dict[str, Expression]


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class RuleName:
    name: str


@dataclass(frozen=True)
class Box:
    """Drawn as a single state, whatever it contains."""

    label: str
    body: Expression


def chain(*parts: Expression) -> Expression:
    return Chain(parts)


def parts_of(expression: Expression) -> tuple[Expression, ...]:
    return expression.parts if isinstance(expression, Chain) else (expression,)


def options_of(expression: Expression) -> tuple[Expression, ...]:
    return expression.options if isinstance(expression, Choice) else (expression,)


def unwrapped(expression: Expression) -> Expression:
    """Return the expression without any enclosing groups of one."""
    match expression:
        case Chain((only,)) | Choice((only,)):
            return unwrapped(only)
    return expression


def optional(body: Expression) -> Expression:
    return Choice((body, chain()))


_LEXEME = re.compile(
    r"""\#[^\n]*|"(?:\\.|[^"\\])*"|\[(?:\\.|[^\]\\])*\]|\{[\d\s,]+(?:-1)?\}|[\w.-]+\s*::=|[\w.-]+|\(=|\S""",
    re.S,
)
_CHARACTER = r"\\x[0-9a-fA-F]+|\\u.{4}|\\U.{8}|\\.|."
_RANGE = re.compile(rf"({_CHARACTER})(?:-({_CHARACTER}))?", re.S)
_ESCAPES = dict(zip("abefnrtv0", "\a\b\x1b\f\n\r\t\v\0", strict=True))
_COUNTS = {"*": (0, inf), "+": (1, inf), "?": (0, 1)}


def read_ebnf(text: str, prefix: str = "") -> Rules:
    """Parse EBNF, with `prefix` before each rule's name. Raise ValueError if it is not plain."""
    lexemes = [each for each in _LEXEME.findall(text) if not each.startswith("#")]
    lexemes.reverse()
    rules = {}
    while lexemes:
        if not (head := lexemes.pop()).endswith("::="):
            raise ValueError(head)
        rules[prefix + head.removesuffix("::=").strip()] = _choice(lexemes, prefix)
    return rules


def _choice(lexemes: list[str], prefix: str) -> Expression:
    options: list[list[Expression]] = [[]]
    while lexemes and lexemes[-1] != ")" and not lexemes[-1].endswith("::="):
        lexeme, parts = lexemes.pop(), options[-1]
        if lexeme == "|":
            options.append([])
        elif parts and (lexeme in _COUNTS or lexeme.startswith("{")):
            parts.append(Repeat(parts.pop(), *_counts(lexeme)))
        elif lexeme in ("(", "(="):
            group = _choice(lexemes, prefix)
            del lexemes[-1:]
            if lexeme == "(":  # the other is a lookahead, which is only a hint for speed
                parts.append(group)
        else:
            parts.append(_atom(lexeme, prefix))
    chains = tuple(Chain(tuple(parts)) for parts in options)
    return Choice(chains) if len(chains) > 1 else chains[0]


def _counts(lexeme: str) -> tuple[int, float]:
    if lexeme in _COUNTS:
        return _COUNTS[lexeme]
    least, comma, most = lexeme[1:-1].partition(",")
    if most.strip() in ("", "-1"):
        return int(least), inf if comma else int(least)
    return int(least), int(most)


def _atom(lexeme: str, prefix: str) -> Expression:
    inside = lexeme[1:-1]
    if lexeme.startswith('"'):
        return Text("".join(chr(_code(each)) for each in re.findall(_CHARACTER, inside, re.S)))
    if lexeme.startswith("["):
        listed = _RANGE.findall(inside.removeprefix("^"))
        ranges = tuple((_code(low), _code(high or low)) for low, high in listed)
        return Chars(without(ANY_CHARACTER.ranges, *ranges) if inside[:1] == "^" else ranges)
    if not re.fullmatch(r"[\w.-]+", lexeme):
        raise ValueError(lexeme)
    return RuleName(prefix + lexeme)


def _code(character: str) -> int:
    if len(character) > 2:
        return min(int(character[2:], 16), sys.maxunicode)
    return ord(_ESCAPES.get(character[1], character[1]) if len(character) == 2 else character)


Symbol = str | Chars  # a rule's name, or one character
Item = tuple[str, int, int, int]  # a rule, its alternative, the symbols passed, where it began


class _Chart(NamedTuple):
    waiting: dict[tuple[str, int], list[Item]]  # by a rule and its start, the items that follow it
    scanned: list[Item]  # the items that consumed the latest character
    ended: set[tuple[str, int]]  # the rules that end at the latest position, each with its start


class Recogniser:
    def __init__(self, rules: Rules) -> None:
        self._alternatives: dict[str, list[list[Symbol]]] = {}
        for name, body in rules.items():
            self._alternatives[name] = [self._symbols(body)]

    def undefined(self) -> set[str]:
        used = (symbol for rule in self._alternatives.values() for each in rule for symbol in each)
        return {ROOT, *(each for each in used if isinstance(each, str))} - self._alternatives.keys()

    def accepts(self, text: str) -> bool:
        return (ROOT, 0) in self._parse(text, inf).ended

    def open_rules(self, text: str, most_items: int) -> set[str]:
        """Return the rules that consumed the text's last character, and those that enclose them.

        A very ambiguous grammar takes cubic time, so past `most_items` the result is empty.
        """
        chart = self._parse(text, most_items)
        found, agenda = set[tuple[str, int]](), list(chart.scanned)
        while agenda:
            name, _, _, origin = agenda.pop()
            if (name, origin) not in found:
                found.add((name, origin))
                agenda += chart.waiting[name, origin]
        return {name for name, _ in found}

    def _parse(self, text: str, most_items: float) -> _Chart:
        chart = _Chart(defaultdict(list), [(ROOT, 0, 0, 0)], set())
        for at in range(len(text) + 1):
            agenda, seen, scanned = list(chart.scanned), set[Item](), []
            chart.ended.clear()
            while agenda:
                if (item := agenda.pop()) in seen:
                    continue
                seen.add(item)
                name, number, passed, origin = item
                symbols = self._alternatives[name][number]
                onward = name, number, passed + 1, origin
                if passed == len(symbols):
                    chart.ended.add((name, origin))
                    agenda += chart.waiting[name, origin]
                elif isinstance(symbol := symbols[passed], str):
                    chart.waiting[symbol, at].append(onward)
                    agenda += [(symbol, n, 0, at) for n in range(len(self._alternatives[symbol]))]
                    if (symbol, at) in chart.ended:
                        agenda.append(onward)
                elif at < len(text) and any(a <= ord(text[at]) <= b for a, b in symbol.ranges):
                    scanned.append(onward)
            if at < len(text):
                most_items -= len(seen)
                chart.scanned[:] = scanned if most_items > 0 else []
        return chart

    def _symbols(self, expression: Expression) -> list[Symbol]:
        match expression:
            case Text(text):
                return [Chars(((ord(each), ord(each)),)) for each in text]
            case RuleName(name):
                return [name]
            case Chain(parts):
                return [symbol for part in parts for symbol in self._symbols(part)]
            case Choice(options):
                return [self._rule(list(map(self._symbols, options)))]
            case Repeat(body, least, most):
                once, rest = self._rule([self._symbols(body)]), self._rule([[]])
                if most == inf:
                    self._alternatives[rest].append([rest, once])
                for _ in range(0 if most == inf else int(most) - least):
                    rest = self._rule([[], [once, rest]])
                return [*[once] * least, rest]
        return [expression]

    def _rule(self, alternatives: list[list[Symbol]]) -> str:
        self._alternatives[name := f"#{len(self._alternatives)}"] = alternatives
        return name
