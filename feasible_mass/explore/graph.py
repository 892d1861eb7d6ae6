"""Lays a grammar out as a railroad diagram, with one row for each rule."""

from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from rich.cells import cell_len

from feasible_mass.core.errors import printable
from feasible_mass.core.records import Json
from feasible_mass.grammar.ebnf import (
    ROOT,
    Box,
    Expression,
    Recogniser,
    RuleName,
    Rules,
    Text,
    chain,
    parts_of,
)
from feasible_mass.grammar.schema.patterns import (
    ANY_CHARACTER,
    Chain,
    Chars,
    Choice,
    Ranges,
    Repeat,
    category,
    without,
)

PLAIN_REPLY = "a plain reply"  # the label of a box that matches any text, and so also a call
_MOST_STATES, _MOST_ITEMS = 1500, 300_000  # the second bounds the Earley parser's work
_LONGEST = 34  # characters of a label
_GAP, _ROW, _CHARACTER, _PADDING = 22, 38, 7.6, 18  # in pixels


@dataclass(frozen=True)
class State:
    kind: str  # start, end, junction, text, characters or rule
    label: str
    x: float
    y: float
    width: float


class _Block(NamedTuple):
    entry: State
    exit: State
    bottom: float
    expression: Expression  # each state is a rule in it, so the parser can tell which is active

    @property
    def right(self) -> float:
        return self.exit.x + self.exit.width


class Graph:
    """Raises ValueError for more than `_MOST_STATES` states, or for an undefined rule."""

    def __init__(self, rules: Rules, hidden: Rules) -> None:
        self._states: list[State] = []
        self._edges: list[str] = []
        self._rules, y = dict(hidden), 0.0
        for name in sorted(rules, key=lambda name: name != ROOT):
            start = self._add("start", "start" if name == ROOT else _shortened(name), 0, y)
            block = self._place(rules[name], start.width + _GAP, y)
            end = self._add("end", "end", block.right + _GAP, y)
            self._link(start, block.entry)
            self._link(block.exit, end)
            self._rules[name], y = block.expression, block.bottom + 1.5 * _ROW
        self._recogniser = Recogniser(self._rules)
        if missing := self._recogniser.undefined():
            raise ValueError(missing)

    def drawing(self) -> Json:
        return {"states": list(map(vars, self._states)), "edges": self._edges}

    def states_after(self, text: str) -> list[int]:
        """Return the states that matched the text's last character, and their calling rules."""
        names = self._recogniser.open_rules(text, _MOST_ITEMS)
        found = sorted(int(name.split()[1]) for name in names if name.startswith("state "))
        return [at for at in found if self._states[at].label != PLAIN_REPLY] or found

    def _place(self, expression: Expression, x: float, y: float) -> _Block:
        match expression := _plainest(expression):
            case Chain(parts) if parts:
                blocks = [self._place(parts[0], x, y)]
                for part in parts[1:]:
                    blocks.append(self._place(part, blocks[-1].right + _GAP, y))
                    self._link(blocks[-2].exit, blocks[-1].entry)
                whole = chain(*(block.expression for block in blocks))
                return _Block(
                    blocks[0].entry, blocks[-1].exit, max(b.bottom for b in blocks), whole
                )
            case Choice(options):
                return self._branches(options, x, y)
            case Repeat(body, least, most) if not isinstance(body, Chars):
                if least:
                    return self._loop(body, least, most, x, y)
                return self._branches((Repeat(body, 1, most), Chain(())), x, y)
        name = f"state {len(self._states)}"
        self._rules[name] = expression.body if isinstance(expression, Box) else expression
        state = self._add(*_kind_and_label(expression), x, y)
        return _Block(state, state, y, RuleName(name))

    def _branches(self, options: tuple[Expression, ...], x: float, y: float) -> _Block:
        fork, blocks = self._add("junction", "", x, y), list[_Block]()
        for option in options:
            blocks.append(self._place(option, x + _GAP, blocks[-1].bottom + _ROW if blocks else y))
        join = self._add("junction", "", max([x, *(b.right for b in blocks)]) + _GAP, y)
        for block in blocks:
            self._link(fork, block.entry)
            self._link(block.exit, join)
        whole = Choice(tuple(block.expression for block in blocks))
        return _Block(fork, join, blocks[-1].bottom if blocks else y, whole)

    def _loop(self, body: Expression, least: int, most: float, x: float, y: float) -> _Block:
        counts = "" if (least, most) == (1, inf) else _counts_label(least, most)
        entry = self._add("junction", "", x, y)
        block = self._place(body, x + _GAP, y)
        again = self._add("junction", counts, block.right + _GAP, y)
        self._link(entry, block.entry)
        self._link(block.exit, again)
        lane, middle = block.bottom + 0.7 * _ROW, again.x + again.width / 2
        self._edges.append(f"M{middle} {y}V{lane - 8}q0 8 -8 8H{x + 8}q-8 0 -8 -8V{y + 3}")
        return _Block(entry, again, lane - 0.3 * _ROW, Repeat(block.expression, least, most))

    def _add(self, kind: str, label: str, x: float, y: float) -> State:
        if len(self._states) >= _MOST_STATES:
            raise ValueError("too many states")
        width = _PADDING + _CHARACTER * cell_len(label) if label else 0
        self._states.append(State(kind, label, round(x, 1), round(y, 1), width))
        return self._states[-1]

    def _link(self, source: State, target: State) -> None:
        bend, turn = target.x - _GAP, target.x - _GAP / 2
        curve = f"C{turn} {source.y} {turn} {target.y} {target.x} {target.y}"
        self._edges.append(f"M{source.x + source.width} {source.y}H{bend}{curve}")


def _kind_and_label(expression: Expression) -> tuple[str, str]:
    match expression:
        case Text(text) if text:
            return "text", _shortened(text)
        case Chars(ranges):
            return "characters", _shortened(_characters_label(ranges))
        case Repeat(Chars(ranges), least, most):
            return "characters", _shortened(_characters_label(ranges)) + _counts_label(least, most)
        case RuleName(label) | Box(label):
            return "rule", _shortened(label)
    return "junction", ""


def _plainest(expression: Expression) -> Expression:
    """Return the expression without needless nesting, and with adjacent characters as one text."""
    match expression:
        case Chars(((low, high),)) if low == high:
            return Text(chr(low))
        case Choice((only,)) | Repeat(only, 1, 1):
            return _plainest(only)
        case Repeat(_, _, 0):
            return Chain(())
        case Repeat(body, least, most):
            return Repeat(_plainest(body), least, most)
        case Chain(parts):
            joined: list[Expression] = []
            for plain in map(_plainest, parts):
                for part in parts_of(plain):
                    follows_text = joined and type(part) is type(joined[-1]) is Text
                    joined.append(Text(joined.pop().text + part.text) if follows_text else part)
            return joined[0] if len(joined) == 1 else Chain(tuple(joined))
    return expression


def _shortened(label: str) -> str:
    label = printable(label.replace("\n", "↵"))
    label = "␣" + label[1:] if label.startswith(" ") else label
    label = label[:-1] + "␣" if label.endswith(" ") else label
    return label if len(label) <= _LONGEST else label[: _LONGEST - 1] + "…"


def _characters_label(ranges: Ranges) -> str:
    others = without(ANY_CHARACTER.ranges, *ranges)
    for letter in "dsw":
        if category(letter) in (ranges, others):
            return "\\" + (letter if ranges == category(letter) else letter.upper())
    if not others:
        return "any character"
    negated = len(others) < len(ranges) or ranges[-1:] == ANY_CHARACTER.ranges[-1:]
    listed = "^" if negated else ""
    for low, high in others if negated else ranges:
        dash = "-" if high > low + 1 else ""
        listed += chr(low) if high == low else f"{chr(low)}{dash}{chr(high)}"
    return f"[{listed}]"


def _counts_label(least: int, most: float) -> str:
    usual = {(1, 1): "", (0, 1): "?", (0, inf): "*", (1, inf): "+"}
    if (least, most) in usual:
        return usual[least, most]
    return f"{{{least}}}" if least == most else f"{{{least},{'' if most == inf else int(most)}}}"
