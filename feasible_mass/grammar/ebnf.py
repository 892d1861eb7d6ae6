"""Reads EBNF as xgrammar takes it. Its own printout would lose the author's rules and groups."""

import re
import sys
from math import inf

from feasible_mass.grammar.expressions import Expression, RuleName, Rules, Text
from feasible_mass.grammar.schema.patterns import (
    ANY_CHARACTER,
    Chain,
    Chars,
    Choice,
    Repeat,
    without,
)

_LEXEME = re.compile(
    r"""\#[^\n]*|"(?:\\.|[^"\\])*"|\[(?:\\.|[^\]\\])*\]|\{[\d\s,]+(?:-1)?\}|[\w.-]+\s*::=|[\w.-]+|\(=|\S""",
    re.S,
)
_CHARACTER = r"\\x[0-9a-fA-F]+|\\u.{4}|\\U.{8}|\\.|."
_RANGE = re.compile(rf"({_CHARACTER})(?:-({_CHARACTER}))?", re.S)
_ESCAPES = dict(zip("abefnrtv0", "\a\b\x1b\f\n\r\t\v\0", strict=True))
_COUNTS = {"*": (0, inf), "+": (1, inf), "?": (0, 1)}


def read_ebnf(text: str, prefix: str = "") -> Rules:
    """Put `prefix` before each rule's name. Raise ValueError for what is not plain EBNF."""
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
        elif lexeme in ("(", "(="):  # the second is a lookahead, which is only a hint for speed
            parts += [_choice(lexemes, prefix)][: lexeme == "("]
            del lexemes[-1:]
        else:
            parts.append(_atom(lexeme, prefix))
    chains = tuple(Chain(tuple(parts)) for parts in options)
    return Choice(chains) if len(chains) > 1 else chains[0]


def _counts(lexeme: str) -> tuple[int, float]:
    if lexeme in _COUNTS:
        return _COUNTS[lexeme]
    least, comma, most = lexeme[1:-1].partition(",")
    return int(least), int(most) if most.strip() not in ("", "-1") else inf if comma else int(least)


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
