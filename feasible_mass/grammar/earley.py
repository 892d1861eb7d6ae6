"""Earley's parser: it judges answers without xgrammar, and lights the explorer's graph."""

from collections import defaultdict
from math import inf
from typing import NamedTuple

from feasible_mass.grammar.expressions import ROOT, Expression, RuleName, Rules, Text
from feasible_mass.grammar.schema.patterns import Chain, Chars, Choice, Repeat

Symbol = str | Chars  # a rule's name, or one character
Item = tuple[str, int, int, int]  # a rule, its alternative, the symbols passed, where it began


class _Chart(NamedTuple):
    waiting: dict[tuple[str, int], list[Item]]  # the items that go on when a rule from there ends
    scanned: list[Item]  # the items that took the latest character
    ended: set[tuple[str, int]]  # the rules that end at the latest place, each with its start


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
        """Return the rules that took the text's last character, and those that they are inside.
        A very ambiguous grammar takes cubic time, so past `most_items` the set is empty."""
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
                    agenda += [onward] * ((symbol, at) in chart.ended)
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
