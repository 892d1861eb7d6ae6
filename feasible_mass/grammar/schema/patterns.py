"""The strings that a `pattern` and length limits allow, as a small tree.

The tree comes from Python's own regex parser, so that the grammar and the validator agree.
Lookaround, `\\b`, back-references and flags have no tree, and are replaced by something looser.
Unlike in Python, `$` does not match before a final line break.
"""

import re
import sys
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from math import ceil, inf
from re import _parser  # type: ignore[attr-defined]
from typing import Any

Ranges = tuple[tuple[int, int], ...]  # of code points, with both ends included


@dataclass(frozen=True)
class Chars:
    ranges: Ranges


@dataclass(frozen=True)
class Chain:
    parts: tuple["Node", ...]


@dataclass(frozen=True)
class Choice:
    options: tuple["Node", ...]


@dataclass(frozen=True)
class Repeat:
    body: "Node"
    least: int
    most: float


Node = Chars | Chain | Choice | Repeat
_SURROGATES = (0xD800, 0xDFFF)
_CATEGORIES = {"DIGIT": "d", "SPACE": "s", "WORD": "w"}
_ASCII = {
    r"\d": "0-9",
    r"\w": "0-9A-Z_a-z",
    r"\D": r"\x00-/:-\U0010ffff",
    r"\W": r"\x00-/:-@\[-\^`{-\U0010ffff",
}
_WORD = "[0-9A-Z_a-z]"
_EDGES = {
    r"\b": f"(?:(?<={_WORD})(?!{_WORD})|(?<!{_WORD})(?={_WORD}))",
    r"\B": f"(?:(?<={_WORD})(?={_WORD})|(?<!{_WORD})(?!{_WORD}))",
}
MOST_UNROLLED = 2000  # characters
_ASSERTIONS = ("AT", "ASSERT", "ASSERT_NOT", "FAILURE")


def as_python(pattern: str) -> str:
    """Translate JavaScript's `[^]`, `\\u{1F600}` and `(?<name>` into Python's syntax."""

    def respelled(found: re.Match[str]) -> str:
        if found[1]:
            return rf"\U{int(found[1], 16):08x}"
        return {"[^]": r"[\s\S]", "(?<": "(?P<"}.get(found[0], found[0])

    return re.sub(r"\\u\{([0-9a-fA-F]+)\}|\\.|\[\^\](?![^\[]*\])|\(\?<(?=\w)", respelled, pattern)


def ascii_classes(pattern: str) -> str:
    """Spell out `\\d`, `\\w` and `\\b`, which are ASCII in JSON Schema and Unicode in Python."""

    def outside(found: re.Match[str]) -> str:
        if found[0].startswith("["):
            return re.sub(r"\\.", lambda escape: _ASCII.get(escape[0], escape[0]), found[0])
        return f"[{_ASCII[found[0]]}]" if found[0] in _ASCII else _EDGES.get(found[0], found[0])

    return re.sub(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]", outside, as_python(pattern))


def without(ranges: Ranges, *removed: tuple[int, int]) -> Ranges:
    return _complement((*_complement(ranges), *removed))


def _complement(ranges: Ranges) -> Ranges:
    """Return all other characters. Surrogates are never included."""
    rest, start = [], 0
    for low, high in sorted([*ranges, _SURROGATES, (sys.maxunicode + 1,) * 2]):
        if start < low:
            rest.append((start, low - 1))
        start = max(start, high + 1)
    return tuple(rest)


ANY_CHARACTER = Chars(_complement(()))
_ANYTHING = Repeat(ANY_CHARACTER, 0, inf)


@lru_cache(maxsize=1024)
def strings(pattern: str, least: int, most: float) -> tuple[Node | None, tuple[str, ...]]:
    """Return the tree of the allowed strings, and the keywords that it does not fully enforce.

    The tree is None if no string fits. A length limit is enforced only if at most one part of the
    pattern varies in length.
    """
    reader = _Reader()
    tree = reader.read(ascii_classes(pattern))
    loose = () if reader.exact else ("pattern",)
    if _nested_size(tree) > MOST_UNROLLED:  # it would take minutes to compile
        tree, loose = _ANYTHING, ("pattern",)
    shortest, longest = _widths(tree)
    if max(least, shortest) > min(most, longest):
        return None, loose
    parts = _flat(tree)
    varying = [at for at, part in enumerate(parts) if len(set(_widths(part))) > 1]
    if len(varying) == 1 and isinstance(part := parts[varying[0]], Repeat):
        step, longest_step = _widths(part.body)
        if step == longest_step:
            fixed = shortest - step * part.least
            fewest = max(part.least, ceil((least - fixed) / step))
            utmost = part.most if most == inf else min(part.most, (most - fixed) // step)
            parts[varying[0]] = replace(part, least=fewest, most=utmost)
            return Chain(tuple(parts)) if fewest <= utmost else None, loose
    limits = {"minLength": shortest < least, "maxLength": longest > most}
    return tree, (*loose, *(keyword for keyword, broken in limits.items() if broken))


def found_in(pattern: str) -> Node | None:
    """Return the tree of the texts that contain the pattern, or None if no tree is exact."""
    tree = (reader := _Reader()).read(ascii_classes(pattern))
    return tree if reader.exact else None


def _nested_size(node: Node, is_inside: bool = False) -> float:
    """Return the unrolled size of the repeats that lie inside a counted repeat."""
    match node:
        case Chain(parts) | Choice(parts):
            return sum(_nested_size(part, is_inside) for part in parts)
        case Repeat(body, least, most):
            count = least + 1 if most == inf else most
            if all(isinstance(part, Chars) for part in _flat(body)):
                return count * len(_flat(body)) if is_inside else 0
            return count * _nested_size(body, is_inside or count > 2)
    return int(is_inside)


def whole_texts(pattern: str) -> Node | None:
    """Return the tree of the texts that match as a whole, or None if no tree is exact."""
    reader = _Reader(around=Chain(()))
    tree = reader.read(pattern)
    return tree if reader.exact else None


@dataclass
class _Reader:
    around: Node = _ANYTHING  # what may stand beside a match
    exact: bool = True

    def read(self, pattern: str) -> Node:
        try:
            parsed = _parser.parse(as_python(pattern))
        except re.error:
            return self._loosely(_ANYTHING)
        if parsed.state.flags & ~(re.UNICODE | re.VERBOSE):
            return self._loosely(_ANYTHING)
        return self._chain(list(parsed), first=True, last=True) if parsed else self.around

    def _chain(self, items: list[Any], first: bool, last: bool) -> Node:
        """Return the items' tree. Without an anchor, any text may precede or follow it."""
        if first and items and str(items[0][1]).startswith("AT_BEGINNING"):
            items, first = items[1:], False
        if last and items and str(items[-1][1]).startswith("AT_END"):
            items, last = items[:-1], False
        if not items:
            return self.around if first or last else Chain(())
        return Chain(
            tuple(
                self._item(str(kind), value, first and at == 0, last and at == len(items) - 1)
                for at, (kind, value) in enumerate(items)
            )
        )

    def _item(self, kind: str, value: Any, first: bool, last: bool) -> Node:
        if kind == "BRANCH":
            return Choice(tuple(self._chain(list(each), first, last) for each in value[1]))
        if kind == "SUBPATTERN" and not (value[1] or value[2]):  # a group without flags
            return self._chain(list(value[3]), first, last)
        before, after = [self.around] if first else [], [self.around] if last else []
        return Chain((*before, self._atom(kind, value), *after))

    def _atom(self, kind: str, value: Any) -> Node:
        if kind in ("MAX_REPEAT", "MIN_REPEAT"):
            least, most, body = value
            most = inf if most is _parser.MAXREPEAT else most
            return Repeat(self._chain(list(body), first=False, last=False), least, most)
        if kind == "ANY":
            return Chars(_complement(((ord("\n"),) * 2,)))
        if kind in ("LITERAL", "NOT_LITERAL", "IN") and (ranges := _ranges(kind, value)):
            return Chars(ranges)
        return self._loosely(Chain(()) if kind in _ASSERTIONS else _ANYTHING)

    def _loosely(self, stand_in: Node) -> Node:
        self.exact = False
        return stand_in


def _ranges(kind: str, value: Any) -> Ranges:
    if kind == "IN":
        listed = tuple(r for k, v in value if str(k) != "NEGATE" for r in _ranges(str(k), v))
        return _complement(listed) if str(value[0][0]) == "NEGATE" else without(listed)
    if kind == "CATEGORY":
        ranges = category(_CATEGORIES[str(value).rpartition("_")[2]])
        return _complement(ranges) if "_NOT_" in str(value) else ranges
    ranges = (value if kind == "RANGE" else (value, value),)
    return _complement(ranges) if kind == "NOT_LITERAL" else without(ranges)


@cache
def category(letter: str) -> Ranges:
    everything = "".join(map(chr, range(sys.maxunicode + 1)))
    return tuple((run.start(), run.end() - 1) for run in re.finditer(rf"\{letter}+", everything))


def _flat(node: Node) -> list[Node]:
    return [p for part in node.parts for p in _flat(part)] if isinstance(node, Chain) else [node]


def _widths(node: Node) -> tuple[float, float]:
    match node:
        case Chain(parts):
            widths = [_widths(part) for part in parts]
            return sum(low for low, _ in widths), sum(high for _, high in widths)
        case Choice(options):
            widths = [_widths(option) for option in options]
            return min(low for low, _ in widths), max(high for _, high in widths)
        case Repeat(body, least, most):
            low, high = _widths(body)
            return low * least, high * most if high and most else 0
    return 1, 1
