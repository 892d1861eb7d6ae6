"""EBNF for which members an object may have, and in what order."""

from dataclasses import dataclass
from itertools import product
from math import inf
from typing import NamedTuple

from feasible_mass.grammar.notation import NOT_IN_A_BARE_KEY
from feasible_mass.grammar.schema.patterns import ANY_CHARACTER, Chars, without
from feasible_mass.grammar.value_rules import NOTHING, Options, ebnf_literal, plain_spelling

_MOST_TRACKED = 8  # keys of one object
_MOST_COUNTED = 64  # members, if undeclared keys may stand between the declared ones


class Undeclared(NamedTuple):
    """A member with an undeclared key, as EBNF."""

    before: str
    key: str
    after: str
    is_patterned: bool

    @property
    def ebnf(self) -> str:
        return f"{self.before} {self.key} {self.after}"


@dataclass(eq=False)
class ObjectRule:
    """An object's limits, and its parts as EBNF."""

    open: str
    comma: str
    comma_parts: tuple[str, str]  # the same, split after the comma's own character
    padding: str  # after the last member
    close: str
    declared: dict[str, str]  # each key's whole member
    others: list[Undeclared]
    required: frozenset[str]
    least: int
    most: float

    def rules_in_order(self, name: str, others_come_last: bool) -> dict[str, Options]:
        """Return the rules for the members, with the declared keys in their order.

        `NAME_i_n` is what may follow once `i` declared keys are passed and `n` members are written.
        It is left out if no valid object gets there. Unless `others_come_last`, undeclared keys may
        stand anywhere, because Gemma sorts them in. They may repeat, and then do not parse.
        """
        keys, least, most = list(self.declared), self.least, self.most
        other = " | ".join(each.ebnf for each in self.others)
        other = f"({other})" if len(self.others) > 1 else other
        if is_mixed := bool(other) and not others_come_last:
            least, most = min(least, _MOST_COUNTED), most if most <= _MOST_COUNTED else inf
        counted = max(1, least if most == inf else int(most))  # higher counts are all alike
        if not is_mixed:
            counted = min(counted, len(keys) + 1)
        rules: dict[str, Options] = {}

        def at_the_end(count: int) -> Options:
            if not count:
                options = [f"{other} {name}_{len(keys)}_1"] if other else []
                return options if least else [*options, NOTHING]
            if other:
                more = repeated(f"{self.comma} {other}", least - count, most - count)
                return [f"{more} {self.padding}"]
            return [self.padding or NOTHING] if count >= least else []

        def before_a_key(at: int, count: int) -> Options:
            comma, onward, options = self.comma if count else "", min(count + 1, counted), []
            if count < most and (rest := f"{name}_{at + 1}_{onward}") in rules:
                options.append(f"{comma} {self.declared[keys[at]]} {rest}")
            if keys[at] not in self.required and (rest := f"{name}_{at + 1}_{count}") in rules:
                options.insert(0 if count else 1, rest)  # the order that the explorer expects
            rest = f"{name}_{at}_{onward}"
            if is_mixed and count < most and (rest in rules or onward == count):
                options.append(f"{comma} {other} {rest}")
            return options

        for at, count in product(range(len(keys), -1, -1), range(counted, -1, -1)):
            if options := at_the_end(count) if at == len(keys) else before_a_key(at, count):
                rules[f"{name}_{at}_{count}"] = options
        return rules

    def rules_in_any_order(self, name: str) -> dict[str, Options]:
        """Return the rules for the members in any order, for a runtime that has no second matcher.

        `NAME_s` is what may follow once the tracked keys in the bit set `s` are written. Each
        subset takes a rule, so only a few keys are tracked, the required ones first.
        """
        keys = sorted(self.declared, key=lambda key: key not in self.required)
        tracked = keys[:_MOST_TRACKED]
        rules = {f"{name}_key{at}": [self.declared[key]] for at, key in enumerate(tracked)}
        rest = [*map(self.declared.get, keys[_MOST_TRACKED:]), *(each.ebnf for each in self.others)]
        rules |= {f"{name}_rest": list(filter(None, rest))} if rest else {}
        due = sum(1 << at for at, key in enumerate(tracked) if key in self.required)

        def members(seen: int) -> Options:
            unseen = (at for at in range(len(tracked)) if not seen >> at & 1)
            options = [f"{name}_key{at} {name}_{seen | 1 << at}" for at in unseen]
            return [*options, f"{name}_rest {name}_{seen}"] if rest else options

        for seen in range(1 << len(tracked)):
            ending = [self.padding or NOTHING] if seen & due == due else []
            rules[f"{name}_{seen}"] = [f"{self.comma} {each}" for each in members(seen)] + ending
        return rules | {f"{name}_first": members(0) + ([] if due else [NOTHING])}


def key_trie(name: str, declared: list[str], quote: str, rest: str | None) -> dict[str, Options]:
    """Return rules for any key but the declared ones: one for each of their prefixes.

    `NAME_0` follows the opening quote. `rest` is the rule for the rest of any quoted string. A key
    without quotes is not empty, and has no brackets, quotes or punctuation.
    """
    barred = quote + "\\" if quote else NOT_IN_A_BARE_KEY
    rest = rest or f"{_any_character_but(barred)}*"
    numbers, following = {"": 0}, {"": ""}
    for key in declared:
        for at, character in enumerate(key):
            if character in barred or character < " ":
                break
            if (longer := key[: at + 1]) not in numbers:
                numbers[longer], following[longer] = len(numbers), ""
                following[key[:at]] += character
    rules = {}
    for prefix, characters in following.items():
        options = [f"{_any_character_but(barred + characters)} {rest}"]
        options += [f"{ebnf_literal(c)} {name}_{numbers[prefix + c]}" for c in characters]
        if quote:
            options.append(rf'"\\" basic_escape {rest}')
        if prefix not in declared and (prefix or quote):
            options.append(ebnf_literal(quote))
        rules[f"{name}_{numbers[prefix]}"] = options
    return rules


def repeated(body: str, least: int, most: float) -> str:
    if most == 0:
        return NOTHING
    if least <= 0 and most == inf:
        return f"({body})*"
    return f"({body}){{{max(0, least)},{'' if most == inf else int(most)}}}"


def _any_character_but(barred: str) -> str:
    ranges = [(0, 0x1F), *((ord(each), ord(each)) for each in barred)]
    return plain_spelling(Chars(without(ANY_CHARACTER.ranges, *ranges)))[0]
