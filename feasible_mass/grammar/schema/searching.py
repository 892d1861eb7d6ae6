"""Searches with a user's pattern, in bounded time and memory.

A backtracking search is tried first, since it is fast on ordinary patterns. Where it is slow, the
pattern's tree is run over sets of positions, which takes no exponential time.
"""

import re
import time
from functools import cache, lru_cache, reduce
from math import prod
from operator import or_
from re import _parser  # type: ignore[attr-defined]
from typing import Any

import regex

from feasible_mass.core.errors import LimitError
from feasible_mass.grammar.schema.patterns import (
    Chain,
    Chars,
    Choice,
    Node,
    as_python,
    ascii_classes,
    found_in,
)

MOST_REPEATED = 100_000  # `regex` writes the least count of each repeat out
_BRACE = re.compile(r"\\[pPN]\{.*?\}|\\.|\{(?:\d+,?\d*|,\d*)\}|\{")
MOST_SECONDS, _FIRST_TRY = 3, 0.005


@lru_cache(maxsize=1024)
def compiled(pattern: str) -> regex.Pattern:
    # `regex` would read a literal `{id}` as leave to match inexactly.
    pattern = _BRACE.sub(lambda found: r"\{" if found[0] == "{" else found[0], as_python(pattern))
    try:
        size = _repeated(_parser.parse(re.sub(r"\\[pP](\{.*?\}|\w)", "a", pattern)))
    except re.error:  # only `regex` reads it, so any repeat may be inside any other
        size = prod(max(1, int(count[:9])) for count in re.findall(r"\{(\d+)[,}]", pattern))
    if size > MOST_REPEATED:
        raise LimitError(
            f"with its repeats written out, the pattern {pattern[:80]!r} is past the limit of "
            f"{MOST_REPEATED} characters. Lower their counts."
        )
    return regex.compile(pattern)


def _repeated(parsed: Any) -> int:
    if isinstance(parsed, tuple) and str(parsed[0]).endswith("_REPEAT"):
        least, _, body = parsed[1]
        return max(least, 1) * _repeated(body)
    if isinstance(parsed, tuple | list | _parser.SubPattern):
        return max(1, sum(map(_repeated, parsed)))
    return 0


def matches(pattern: str, text: str) -> bool:
    """Say whether a schema's pattern is found in the text."""
    try:
        return bool(
            compiled(ascii_classes(pattern)).search(text, timeout=_FIRST_TRY + len(text) / 1e6)
        )
    except TimeoutError:
        tree = found_in(pattern)
    try:
        if tree is None:
            return bool(compiled(ascii_classes(pattern)).search(text, timeout=MOST_SECONDS))
        return any(_fits(tree, each) for each in {text, text.removesuffix("\n")})  # as `$` has it
    except TimeoutError:
        raise too_slow(pattern, text) from None


def too_slow(pattern: str, text: str) -> LimitError:
    return LimitError(
        f"the pattern {pattern[:80]!r} takes over {MOST_SECONDS} seconds on {text[:80]!r}. "
        "Rewrite it without a repeat inside a repeat."
    )


def _fits(tree: Node, text: str) -> bool:
    """A set of positions is the bits of an integer."""
    deadline = time.monotonic() + MOST_SECONDS

    @cache
    def places(chars: Chars) -> int:
        bits = {ord(c): "01"[any(a <= ord(c) <= b for a, b in chars.ranges)] for c in set(text)}
        return int("0" + text.translate(bits)[::-1], 2)

    def ends(node: Node, starts: int) -> int:
        if time.monotonic() > deadline:
            raise TimeoutError
        match node:
            case Chars():
                return (starts & places(node)) << 1
            case Chain(parts):
                for part in parts:
                    starts = ends(part, starts)
                return starts
            case Choice(options):
                return reduce(or_, (ends(option, starts) for option in options), 0)
        for _ in range(node.least):
            if starts == (starts := ends(node.body, starts)):
                break
        reached, count = starts, node.least
        while starts and count < node.most:
            starts, count = ends(node.body, starts) & ~reached, count + 1
            reached |= starts
        return reached

    return bool(ends(tree, 1) >> len(text))
