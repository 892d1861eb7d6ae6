"""Condenses the decoder's own grammar for drawing: keys and plain values become single boxes.

The condensed rules drop bounds and patterns, so they allow more than the grammar. That is safe:
they only track the position of an output that the real grammar has accepted.
"""

import re
from functools import partial
from math import inf

from feasible_mass.explore.graph import PLAIN_REPLY
from feasible_mass.grammar.ebnf import (
    ROOT,
    Box,
    Expression,
    RuleName,
    Rules,
    Text,
    chain,
    optional,
    options_of,
    parts_of,
    read_ebnf,
    unwrapped,
)
from feasible_mass.grammar.schema.patterns import ANY_CHARACTER, Chain, Choice, Repeat
from feasible_mass.grammar.schema_grammar import simple_ebnf
from feasible_mass.grammar.tags import Grammar

_MOST_BRANCHES = 8  # an enum with more values is drawn as one box
_COMMA, _COLON = Text(", "), Text(": ")
_BOXED = re.compile(r"basic_(\w+)|own_\d+|.*(_key$|multiple_of).*")


def rules_to_draw(grammar: Grammar) -> tuple[Rules, Rules]:
    """Return the rules to draw, and those that only their boxes refer to."""
    condenser = _Condenser()
    return {ROOT: condenser.tag(grammar), **condenser.drawn}, condenser.hidden


class _Condenser:
    def __init__(self) -> None:
        self.drawn: Rules = {}  # the recursive rules, which cannot be written out
        self.hidden: Rules = {}
        self._titles: dict[str, str] = {}
        self._schemas = 0

    def tag(self, node: Grammar) -> Expression:
        match node:
            case {"type": "const_string", "value": text}:
                before, key, rest = text.partition('"name": ')
                name = [Box(rest.partition(",")[0], Text(rest))] if rest else []
                return chain(Text(before + key), *name)
            case {"type": "sequence", "elements": [call, {"type": "star", "content": again}]}:
                separator = chain(*map(self.tag, again["elements"][:-1]))
                return Repeat(chain(self.tag(call), optional(unwrapped(separator))), 1, inf)
            case {"type": "sequence" | "or" as kind, "elements": elements}:
                return (Choice if kind == "or" else Chain)(tuple(map(self.tag, elements)))
            case {"type": "json_value", "simple": simple}:
                ebnf = re.sub(
                    r'Regex\(".*"\)',
                    r'([^"\\\\] | "\\\\" [^\\n])*',
                    simple_ebnf(simple, False, "any_order" in node),
                )
                self._schemas += 1
                self.hidden |= read_ebnf(ebnf, prefix := f"{self._schemas}:")
                return self._rule(prefix + ROOT, ())
            case {"type": "notated_arguments"}:
                return Box("the arguments", Repeat(ANY_CHARACTER, 0, inf))
        return Box(PLAIN_REPLY, Repeat(ANY_CHARACTER, 0, inf))

    def _rule(self, name: str, inside: tuple[str, ...]) -> Expression:
        body = self.hidden[name]
        if boxed := _BOXED.fullmatch(name.partition(":")[2]):
            options = [parts_of(each) for each in options_of(body)]
            is_own = name.partition(":")[2].startswith("own")
            if is_own and all(list(map(type, each)) == [Text] for each in options):
                label = f"one of {len(options)} values"
                return body if len(options) <= _MOST_BRANCHES else Box(label, body)
            is_quoted = options[0][:1] == (Text('"'),)
            return Box(boxed[1] or ("string" if is_quoted else "number"), RuleName(name))
        if name in inside:
            number = f" {len(self._titles) + 1}" if self._titles else ""
            self._titles.setdefault(name, f"nested value{number}")
        elif name not in self._titles:
            body = self._condensed(body, (*inside, name))
            if name not in self._titles:
                return body
            self.drawn[self._titles[name]] = body
        return RuleName(self._titles[name])

    def _condensed(self, node: Expression, inside: tuple[str, ...]) -> Expression:
        """Return the expression with each key once. xgrammar repeats keys for optional ones."""
        part = partial(self._condensed, inside=inside)
        match node := unwrapped(node):
            case RuleName(name):
                return self._rule(name, inside)
            case Repeat(body, least, most):
                return Repeat(part(body), least, most)
            case Chain((Text("{"), RuleName(item), *_, Text("}"))) if item.endswith("_item"):
                # An object whose keys may come in any order.
                keys = Choice(tuple(map(part, options_of(unwrapped(self.hidden[item])))))
                return chain(Text("{"), Repeat(keys, 1, inf), Text("}"))
            case Choice(options):
                first, last = (parts_of(unwrapped(options[at])) for at in (0, -1))
                if first[1:2] == (_COLON,):  # an option for each key that may come first
                    return chain(optional(part(Chain(first[:3]))), part(Chain(first[3:])))
                if last[:1] == (_COMMA,) and last[-1:] == first:  # one key, or none, and the rest
                    return chain(optional(part(Chain(last[:-1]))), part(first[0]))
                return Choice(tuple(map(part, options)))
            case Chain(parts):
                for at in (at for at, each in enumerate(parts) if each == _COLON):
                    key, before = parts[at - 1], parts[: at - 1]
                    label = key.text + ":" if isinstance(key, Text) else "any key:"
                    box = Box(label, chain(optional(_COMMA), key, _COLON))
                    before = before[:-1] if before[-1:] == (_COMMA,) else before
                    return chain(*map(part, before), box, part(Chain(parts[at + 1 :])))
                return Chain(tuple(map(part, parts)))
        return node
