"""Whether a text is in an EBNF's language, by Earley's algorithm and without the grammar engine."""

from collections import defaultdict
from math import inf

from feasible_mass.schemas.expressions import ROOT, Expression, RuleName, Rules, Text
from feasible_mass.schemas.patterns import Chain, Chars, Choice, Repeat

Symbol = str | Chars  # a rule's name, or one character
Item = tuple[str, int, int, int]  # a rule, its alternative, the symbols passed, where it began


class Recogniser:
    def __init__(self, rules: Rules) -> None:
        self._alternatives: dict[str, list[list[Symbol]]] = {}
        for name, body in rules.items():
            self._alternatives[name] = [self._symbols(body)]

    def undefined(self) -> set[str]:
        used = (symbol for rule in self._alternatives.values() for each in rule for symbol in each)
        return {ROOT, *(each for each in used if isinstance(each, str))} - self._alternatives.keys()

    def accepts(self, text: str) -> bool:
        waiting: dict[tuple[str, int], list[Item]] = defaultdict(list)  # for a rule, from a place
        agenda: list[Item] = [(ROOT, 0, 0, 0)]
        for at in range(len(text) + 1):
            seen, ended, scanned = set[Item](), set[tuple[str, int]](), []
            while agenda:
                if (item := agenda.pop()) in seen:
                    continue
                seen.add(item)
                name, number, passed, origin = item
                symbols, onward = (
                    self._alternatives[name][number],
                    (name, number, passed + 1, origin),
                )
                if passed == len(symbols):
                    ended.add((name, origin))
                    agenda += waiting[name, origin]
                elif isinstance(symbol := symbols[passed], str):
                    waiting[symbol, at].append(onward)
                    agenda += [(symbol, n, 0, at) for n in range(len(self._alternatives[symbol]))]
                    agenda += [onward] * ((symbol, at) in ended)
                elif at < len(text) and any(a <= ord(text[at]) <= b for a, b in symbol.ranges):
                    scanned.append(onward)
            agenda = scanned
        return (ROOT, 0) in ended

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
