"""Rules as a graph of states, laid out from left to right with a row for each rule."""

from dataclasses import dataclass, field
from math import inf
from typing import Literal, NamedTuple

from feasible_mass.explore.labels import characters_label, counts_label, shortened
from feasible_mass.records import Json
from feasible_mass.schemas.expressions import ROOT, Box, Expression, RuleName, Rules, Text, parts_of
from feasible_mass.schemas.patterns import Chain, Chars, Choice, Ranges, Repeat

MOST_STATES = 1500
_GAP, _ROW, _CHARACTER, _PADDING = 22, 38, 7.6, 18  # in pixels


@dataclass(eq=False)
class State:
    kind: Literal["start", "end", "junction", "text", "characters", "rule"]
    label: str = ""
    text: str = ""  # what a text takes, or the rule that a state calls or ends
    ranges: Ranges = ()
    counts: tuple[int, float] = (1, 1)  # of characters from the ranges
    successors: list["State"] = field(default_factory=list)
    number: int | None = None  # among those drawn
    x: float = 0
    y: float = 0

    @property
    def width(self) -> float:
        return _PADDING + _CHARACTER * len(self.label) if self.label else 0


class _Block(NamedTuple):
    entry: State
    exit: State
    bottom: float

    @property
    def right(self) -> float:
        return self.exit.x + self.exit.width


class Graph:
    """Raises ValueError past `MOST_STATES`, or for a rule that is not defined."""

    def __init__(self, rules: Rules, undrawn: Rules) -> None:
        self.starts: dict[str, State] = {}
        self._names, self._boxes = {*rules, *undrawn}, list(undrawn.items())
        self._drawn: list[State] = []
        self._edges: list[str] = []
        self._is_drawing, top = True, 0.0
        for name in sorted(rules, key=lambda name: name != ROOT):
            top = self._rule(name, rules[name], top) + 1.5 * _ROW
        self._is_drawing = False
        for name, body in self._boxes:
            self._rule(name, body, 0)

    def drawing(self) -> Json:
        keys = ("kind", "label", "x", "y", "width")
        states = [{key: getattr(state, key) for key in keys} for state in self._drawn]
        return {"states": states, "edges": self._edges}

    def _rule(self, name: str, body: Expression, y: float) -> float:
        start = self._add(State("start", "start" if name == ROOT else shortened(name)), 0, y)
        block = self._place(body, start.width + _GAP, y)
        end = self._add(State("end", "end", name), block.right + _GAP, y)
        self._link(start, block.entry)
        self._link(block.exit, end)
        self.starts[name] = start
        return block.bottom

    def _place(self, expression: Expression, x: float, y: float) -> _Block:
        match expression := _plainest(expression):
            case Chain(parts) if parts:
                blocks = [self._place(parts[0], x, y)]
                for part in parts[1:]:
                    blocks.append(self._place(part, blocks[-1].right + _GAP, y))
                    self._link(blocks[-2].exit, blocks[-1].entry)
                return _Block(blocks[0].entry, blocks[-1].exit, max(b.bottom for b in blocks))
            case Choice(options):
                return self._branches(options, x, y)
            case Repeat(body, least, most) if not isinstance(body, Chars):
                if least:
                    return self._loop(body, least, most, x, y)
                return self._branches((Repeat(body, 1, most), Chain(())), x, y)
        state = self._add(self._state(expression), x, y)
        return _Block(state, state, y)

    def _state(self, expression: Expression) -> State:
        match expression:
            case Text(text) if text:
                return State("text", shortened(text), text)
            case Chars():
                return self._state(Repeat(expression, 1, 1))
            case Repeat(Chars(ranges), least, most):
                label = shortened(characters_label(ranges)) + counts_label(least, most)
                return State("characters", label, ranges=ranges, counts=(least, most))
            case RuleName(name):
                if name not in self._names:
                    raise ValueError(name)
                return State("rule", shortened(name), name)
            case Box(label, body):
                self._boxes.append((name := f"box {len(self._boxes)}", body))
                return State("rule", shortened(label), name)
        return State("junction")

    def _branches(self, options: tuple[Expression, ...], x: float, y: float) -> _Block:
        fork, blocks = self._add(State("junction"), x, y), list[_Block]()
        for option in options:
            blocks.append(self._place(option, x + _GAP, blocks[-1].bottom + _ROW if blocks else y))
        join = self._add(State("junction"), max([x, *(b.right for b in blocks)]) + _GAP, y)
        for block in blocks:
            self._link(fork, block.entry)
            self._link(block.exit, join)
        return _Block(fork, join, blocks[-1].bottom if blocks else y)

    def _loop(self, body: Expression, least: int, most: float, x: float, y: float) -> _Block:
        """Its counts are shown, but not kept: the grammar does that."""
        counts = "" if (least, most) == (1, inf) else counts_label(least, most)
        entry = self._add(State("junction"), x, y)
        block = self._place(body, x + _GAP, y)
        again = self._add(State("junction", counts), block.right + _GAP, y)
        self._link(entry, block.entry)
        self._link(block.exit, again)
        again.successors.append(entry)
        lane, middle = block.bottom + 0.7 * _ROW, again.x + again.width / 2
        if self._is_drawing:
            self._edges.append(f"M{middle} {y}V{lane - 8}q0 8 -8 8H{x + 8}q-8 0 -8 -8V{y + 3}")
        return _Block(entry, again, lane - 0.3 * _ROW)

    def _add(self, state: State, x: float, y: float) -> State:
        state.x, state.y = round(x, 1), round(y, 1)
        if self._is_drawing:
            state.number = len(self._drawn)
            self._drawn.append(state)
            if state.number >= MOST_STATES:
                raise ValueError("too many states")
        return state

    def _link(self, source: State, target: State) -> None:
        source.successors.append(target)
        if self._is_drawing:
            bend, turn = target.x - _GAP, target.x - _GAP / 2
            curve = f"C{turn} {source.y} {turn} {target.y} {target.x} {target.y}"
            self._edges.append(f"M{source.x + source.width} {source.y}H{bend}{curve}")


def _plainest(expression: Expression) -> Expression:
    """Without needless nesting, and with each run of single characters as one text."""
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
