"""Writes the EBNF of a simple schema, in JSON or in any other notation.

xgrammar's own converter writes only JSON, and disagrees with `jsonschema` in both directions. The
explorer's drawing recognises rules by their names, and by the order of an object's options.
"""

import json
from collections.abc import Callable, Hashable, Iterable
from functools import lru_cache, partial
from math import inf
from typing import Any

from feasible_mass.core import strict_json
from feasible_mass.core.records import Schema
from feasible_mass.grammar.notation import JSON, Members, Notation
from feasible_mass.grammar.object_rules import ObjectRule, Undeclared, key_trie, repeated
from feasible_mass.grammar.schema.patterns import ANY_CHARACTER, Chars, without
from feasible_mass.grammar.schema.simple import HINTS, resolved
from feasible_mass.grammar.tags import MOST_WHITESPACE, Grammar, json_value
from feasible_mass.grammar.value_rules import (
    ESCAPES,
    LIMITS_OF_A_STRING,
    NOTHING,
    Options,
    ValueRules,
    as_ebnf,
    ebnf_literal,
    plain_spelling,
    quoted_spellings,
)

UNESCAPED_TEXT = "unescaped_text"  # the rule for any text that contains none of the `excludes`
_ANY = [
    *({"type": kind} for kind in ("string", "number", "array")),
    {"type": "object", "additionalProperties": {}},
    {"enum": [True, False, None]},
]


def rules_of(node: Grammar) -> "SchemaRules":
    """Return the rules of a `json_value` or `notated_arguments` node."""
    return _rules_of(strict_json.dumps(node), node.get("notation", JSON), node.get("members"))


@lru_cache(maxsize=1024)
def _rules_of(node_text: str, notation: Notation, members: Members | None) -> "SchemaRules":
    return SchemaRules(json.loads(node_text), notation, members or notation.members)


def simple_ebnf(simple: Schema, bounded: bool = False, any_order: bool = False) -> str:
    node = json_value(simple, bounded)
    return rules_of(node | {"any_order": True} if any_order else node).ebnf


class SchemaRules:
    """The EBNF of one schema.

    In any order, the EBNF lets keys repeat or be missing, because forbidding that takes a rule for
    every subset of them. `AnyOrderMatcher` forbids it instead, from `objects`.
    """

    def __init__(self, node: Grammar, notation: Notation, members: Members) -> None:
        self._root, self._notation, self._is_json = node["simple"], notation, notation == JSON
        self._any_order, self._stands_alone = "any_order" in node, "stands_alone" in node
        self._space = "space" if node.get("bounded") else ""
        self._names: dict[Hashable, str] = {}
        self.excludes = *node.get("excludes", ()), *members.marks
        self.punctuation = _punctuation(notation, members)
        self.objects: dict[str, ObjectRule] = {}
        self.rules: dict[str, Options] = {
            "basic_escape": [*ESCAPES] if self._is_json else [*ESCAPES, "[']"],
            "space": [rf"[ \n\r\t]{{0,{MOST_WHITESPACE}}}"],
            "space_plain": [r"[ \n\r\t]*"],
        }
        self._values = ValueRules(self.rules, plain_spelling)
        self.rules["root"] = [self._value(self._root, members)]
        self.ebnf = as_ebnf(self.rules)

    def body_of(self, ebnf: str) -> str:
        """Return the definition of a rule for `any_order`, or the EBNF itself if it names no rule.

        A rule `NAME_plain` takes the place of one that is costly or impossible to follow in Python.
        """
        return " | ".join(self.rules.get(f"{ebnf}_plain") or self.rules.get(ebnf) or [ebnf])

    def _rule(self, key: Hashable, options: Callable[[str], Options], name: str = "") -> str:
        """Return the key's rule, and write it if it is new. `options` is given the rule's name."""
        if key not in self._names:
            name = self._names[key] = name or f"rule{len(self._names)}"
            self.rules[name] = options(name)
        return self._names[key]

    def _mark(self, punctuation: str) -> str:
        if self._space:
            return f"{self._space} {ebnf_literal(punctuation.strip())} {self._space}"
        return ebnf_literal(punctuation)

    def _value(self, shape: Schema, members: Members | None = None, is_bare: bool = False) -> str:
        """Return a value's rule. `members` spell an object, and a bare string has no quotes."""
        # Equal shapes share a rule. Lists do not, so that a recursion closes at its definition.
        identity = id(shape) if "items" in shape else None
        shape = {key: each for key, each in resolved(shape, self._root).items() if key not in HINTS}
        members, name = members or self._notation.members, ""
        if shape.keys() <= {"type"} and members == self._notation.members and not is_bare:
            name = f"basic_{shape.get('type', 'any')}"
        options = partial(self._options, shape, members, is_bare)
        return self._rule((strict_json.dumps(shape), identity, members, is_bare), options, name)

    def _options(self, shape: Schema, members: Members, is_bare: bool, name: str) -> Options:
        if "enum" in shape and self._is_json:  # even an object has exactly one spelling
            return [self._values.for_texts(map(strict_json.dumps, shape["enum"]))]
        if "enum" in shape:
            return [self._constant(each, members, is_bare) for each in shape["enum"]]
        match shape.get("type"):
            case None:
                shapes = shape.get("anyOf", _ANY[:1] if is_bare else _ANY)
                return [self._value(each, members, is_bare) for each in shapes]
            case "string":
                return [self._string(shape, quote) for quote in self._quotes(is_bare)]
            case "array":
                return [f'"[" {self._space} {self._items(shape, name)} "]"']
            case "object":
                return self._object(shape, members, name)
        return self._values.for_number(shape)

    def _quotes(self, is_bare: bool) -> tuple[str, ...]:
        return ("",) if is_bare else self._notation.quotes

    def _constant(self, value: Any, members: Members, is_bare: bool = False) -> str:
        notation = self._notation
        if isinstance(value, dict):
            shapes = {key: {"enum": [each]} for key, each in value.items()}
            return self._value(
                {"type": "object", "properties": shapes, "required": [*value]}, members
            )
        if isinstance(value, list):
            items = (self._constant(each, notation.members) for each in value)
            return f'"[" {f" {ebnf_literal(notation.members.comma)} ".join(items)} "]"'
        if isinstance(value, str):
            return _one_of(notation.quoted(value, q) if q else value for q in self._quotes(is_bare))
        if value is None or isinstance(value, bool):
            return _one_of(words.of(value) for words in notation.words)
        return ebnf_literal(strict_json.dumps(value))

    def _string(self, shape: Schema, quote: str) -> str:
        mark, has_escapes = ebnf_literal(quote), quote and self._notation.has_escapes
        if shape.keys() & LIMITS_OF_A_STRING:
            quoted = quoted_spellings if self._is_json else partial(quoted_spellings, quote=quote)
            values = ValueRules(self.rules, quoted if has_escapes else _unescaped_spelling)
            return values.for_string(shape, quote)
        if has_escapes:
            return f"{mark} {self._rest_of_a_string(quote)}"
        excludes = ", ".join(map(json.dumps, self.excludes))
        self.rules[UNESCAPED_TEXT] = [
            f"TagDispatch(loop_after_dispatch=false, excludes=({excludes}))"
        ]
        return f"{mark} {UNESCAPED_TEXT} {mark}"

    def _rest_of_a_string(self, quote: str) -> str:
        def options(name: str) -> Options:
            more = [f"{each} {name}" for each in quoted_spellings(ANY_CHARACTER, quote)]
            if self._is_json:  # a lookahead lets xgrammar rule out most tokens as it compiles
                more[-1] += r" (= [ \n\r\t]* [,}\]:])"
            return [ebnf_literal(quote), *more]

        return self._rule(quote, options)

    def _items(self, shape: Schema, name: str) -> str:
        """Return a list's content. The rule `NAME_n` is what may follow its first `n` items."""
        least, most = shape.get("minItems", 0), shape.get("maxItems", inf)
        comma, later = self._mark(self._notation.members.comma), shape.get("items", {})
        first = shape.get("prefixItems") or [later]  # a simple schema has at most `maxItems` here
        rest = ""
        if later is not False and most > len(first):
            rest = repeated(f"{comma} {self._value(later)}", least - len(first), most - len(first))
        for count, item in reversed(list(enumerate(first))):
            one = f"{self._value(item)} {rest}"
            filled, rest = f"{comma} {one}" if count else f"{one} {self._space}", f"{name}_{count}"
            self.rules[rest] = [filled] if count < least else [filled, NOTHING]
        return rest

    def _object(self, shape: Schema, members: Members, name: str) -> Options:
        def after_key(value: Schema) -> str:
            rule = self._value(value, is_bare=bool(members.after_value))
            return f"{self._mark(members.colon)} {rule} {_literal_if_any(members.after_value)}"

        notation, properties = self._notation, shape.get("properties", {})
        before = _literal_if_any(members.before_key)
        declared, others = {}, []
        for key in notation.ordered(properties):
            spellings = _one_of(notation.key(key, members, quote) for quote in notation.quotes)
            declared[key] = f"{before} {spellings} {after_key(properties[key])}"
        for pattern, value in shape.get("patternProperties", {}).items():
            key = self._undeclared_key(members, partial(self._string, {"pattern": pattern}))
            others.append(Undeclared(before, key, after_key(value), is_patterned=True))
        if (value := shape.get("additionalProperties", False)) is not False:
            key = self._undeclared_key(members, partial(self._string_other_than, list(properties)))
            others.append(Undeclared(before, key, after_key(value), is_patterned=False))
        head, tail = members.comma[:1], "" if self._space else members.comma[1:]
        own = self.objects[name] = ObjectRule(
            open=f"{_literal_if_any(members.open)} {self._space}",
            comma=self._mark(members.comma),
            comma_parts=(self._mark(head), _literal_if_any(tail)),
            padding=self._space,
            close=ebnf_literal(members.close),
            declared=declared,
            others=others,
            required=frozenset(shape.get("required", [])),
            least=shape.get("minProperties", 0),
            most=shape.get("maxProperties", inf),
        )
        if not (self._any_order and (declared or others)):
            self.rules |= own.rules_in_order(name, others_come_last=self._is_json)
            return [f"{own.open} {name}_0_0 {own.close}"]
        if self._stands_alone:
            self.rules |= own.rules_in_any_order(name)
            return [f"{own.open} {name}_first {own.close}"]
        self.rules[item := f"{name}_item"] = [*declared.values(), *(each.ebnf for each in others)]
        filled = f"{own.open} {item} ({own.comma} {item})* {own.padding} {own.close}"
        return [filled, f"{own.open} {own.close}"]

    def _undeclared_key(self, members: Members, spelled: Callable[[str], str]) -> str:
        options = [spelled(quote) for quote in self._quotes(members.before_key is not None)]
        return self._rule(tuple(options), lambda _: options, f"rule{len(self._names)}_key")

    def _string_other_than(self, declared: list[str], quote: str) -> str:
        if quote and not declared:
            return self._string({}, quote)
        rest = self._rest_of_a_string(quote) if quote else None
        self.rules |= key_trie(name := f"other{len(self.rules)}", declared, quote, rest)
        return f"{ebnf_literal(quote)} {name}_0"


def _one_of(texts: Iterable[str]) -> str:
    options = list(map(ebnf_literal, dict.fromkeys(texts)))
    return f"({' | '.join(options)})" if len(options) > 1 else options[0]


def _literal_if_any(text: str | None) -> str:
    return ebnf_literal(text) if text else ""


def _unescaped_spelling(chars: Chars) -> Options:
    """Every tag that ends an unescaped string has a `<`, so a string with limits may have none."""
    return plain_spelling(Chars(without(chars.ranges, (ord("<"),) * 2) or chars.ranges))


def _punctuation(notation: Notation, arguments: Members) -> set[int]:
    """Return bytes of which a text must have one to start a member, or end a key or an object."""
    marks = [*notation.quotes]
    for each in (arguments, notation.members):
        marks += [each.comma, each.close]
        if each.before_key is not None:  # a key has no quotes
            marks += [each.before_key or each.open, each.colon]
    return {mark.encode()[0] for mark in marks if mark}
