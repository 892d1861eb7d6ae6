"""Which states of a graph a text has reached, by Earley's algorithm."""

from collections import defaultdict
from math import inf
from typing import NamedTuple

from feasible_mass.explore.graph import Graph, State
from feasible_mass.schemas.expressions import ROOT

_MOST_ITEMS = 300_000  # a very ambiguous grammar would take cubic time


class _Item(NamedTuple):
    state: State
    taken: int  # characters, in this state
    origin: int  # where the state's rule began in the text
    rule: str


def follow(graph: Graph, text: str) -> list[int]:
    """Those that took its last character, and those that called their rules."""
    callers: dict[tuple[str, int], set[_Item]] = defaultdict(set)
    items, work = {_Item(graph.starts[ROOT], 0, 0, ROOT)}, 0
    for at, character in enumerate(text):
        closed = _closure(graph, items, at, callers)
        if (work := work + len(closed)) > _MOST_ITEMS:
            return []
        items = {moved for item in closed if (moved := _after(item, character))}
    lit, waiting = set(items), list(items)
    while waiting:
        item = waiting.pop()
        waiting += callers[item.rule, item.origin] - lit
        lit |= callers[item.rule, item.origin]
    return sorted({item.state.number for item in lit if item.state.number is not None})


def _after(item: _Item, character: str) -> _Item | None:
    state, taken = item.state, item.taken
    if state.kind == "text" and state.text[taken : taken + 1] == character:
        return item._replace(taken=taken + 1)
    least, most = state.counts
    if taken < most and any(low <= ord(character) <= high for low, high in state.ranges):
        return item._replace(taken=min(taken + 1, least) if most == inf else taken + 1)
    return None


def _closure(
    graph: Graph, items: set[_Item], at: int, callers: dict[tuple[str, int], set[_Item]]
) -> set[_Item]:
    """With all the items that follow from them without a character."""
    found, waiting, empty_rules = set(items), list(items), set()
    while waiting:
        item = waiting.pop()
        state, new, left = item.state, [], []
        if state.kind == "rule":
            callers[state.text, at].add(item)
            new = [_Item(graph.starts[state.text], 0, at, state.text)]
            left = [item] if state.text in empty_rules else []
        elif state.kind == "end":
            left = list(callers[item.rule, item.origin])
            if item.origin == at:
                empty_rules.add(item.rule)
        elif item.taken >= (state.counts[0] if state.kind == "characters" else len(state.text)):
            left = [item]
        new += [each._replace(state=s, taken=0) for each in left for s in each.state.successors]
        waiting += set(new) - found
        found.update(new)
    return found
