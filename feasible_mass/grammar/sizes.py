"""Refuses grammars that xgrammar would compile for minutes."""

import re
from math import inf

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Schema
from feasible_mass.core.strict_json import MAX_DEPTH
from feasible_mass.grammar.schema.patterns import (
    MOST_UNROLLED,
    Chain,
    Choice,
    Node,
    Repeat,
    found_in,
    strings,
)
from feasible_mass.grammar.schema.structure import children_of

MOST_REPEATS = 1000
_CLASS_OR_ESCAPE = r"\\.|\[(?:\\.|[^\]\\])*\]"
_LITERAL = r'(?<!Regex\()"(?:\\.|[^"\\\n])*"'


def check_text(text: str, has_literals: bool) -> None:
    """Refuse a regex or an EBNF whose groups nest too deeply, or whose repeats are too many."""
    inert = _CLASS_OR_ESCAPE + f"|{_LITERAL}" * has_literals
    bare, depth = re.sub(inert, "", text), 0
    for bracket in re.findall(r"[()]", bare):
        if (depth := max(0, depth + (1 if bracket == "(" else -1))) > MAX_DEPTH:
            raise InputError(f"Groups nest past the limit of {MAX_DEPTH}. Remove some.")
    counts = re.findall(r"\d+", " ".join(re.findall(r"\{[\d\s,]+\}", bare)))
    if any(len(count) > 9 or int(count) > MOST_REPEATS for count in counts):
        raise InputError(f"A repeat is past the limit of {MOST_REPEATS}. Lower it, or use * or +.")


def check_pattern(tree: Node | None) -> None:
    if tree and _unrolled(tree) > MOST_UNROLLED:
        raise InputError(
            f"With its repeats written out, a pattern is past the limit of {MOST_UNROLLED} "
            "characters. Lower their counts, or use * or +."
        )


def check_schema(schema: Schema | bool) -> None:
    if isinstance(schema, dict):
        if isinstance(pattern := schema.get("pattern"), str):
            check_pattern(found_in(pattern) or strings(pattern, 0, inf)[0])
        for child in children_of(schema):
            check_schema(child)


def _unrolled(node: Node) -> float:
    match node:
        case Chain(parts) | Choice(parts):
            return sum(map(_unrolled, parts))
        case Repeat(body, least, most):
            return _unrolled(body) * (least + 1 if most == inf else most)
    return 1
