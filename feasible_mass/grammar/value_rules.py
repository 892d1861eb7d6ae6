"""EBNF for constants, numbers, and strings with a pattern or a length.

xgrammar's own rules for these disagree with `jsonschema`, and its `Regex` accepts too much where an
optional group ends in a loop. Each rule here reads one character and hands over to the next, which
is the form that xgrammar masks fastest.

Length limits cost time. With SmolLM2's vocabulary, a limit of up to 128 takes seconds to compile,
and a higher one takes about 25 ms for each mask inside the string.
"""

import json
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from itertools import groupby
from math import inf

from feasible_mass.core.records import Schema
from feasible_mass.grammar.schema.patterns import (
    ANY_CHARACTER,
    Chain,
    Chars,
    Choice,
    Node,
    Repeat,
    strings,
    whole_texts,
    without,
)

_HEX = "[0-9a-fA-F]"
ESCAPES = (  # what may follow a backslash; a lone surrogate may not
    r'["\\/bfnrt]',
    f"[u] [0-9a-cA-CefEF] {_HEX} {_HEX} {_HEX}",
    f"[u] [dD] [0-7] {_HEX} {_HEX}",
    rf"[u] [dD] [89abAB] {_HEX} {_HEX} [\\] [u] [dD] [c-fC-F] {_HEX} {_HEX}",
)
LIMITS_OF_A_STRING = {"pattern", "minLength", "maxLength"}
_MOST_COPIES = 128  # a repeat is unrolled up to this count, which trades compile time for masks
_MOST_RULES = 4096
_MOST_PLACES = 30  # digits on either side of the point; more need an exponent
NOTHING = '""'

Options = list[str]
Spellings = Callable[[Chars], Options]  # the ways to write one of these characters


class ValueRules:
    """Adds rules to `rules`. They may refer to `basic_escape`, which the caller must define."""

    def __init__(self, rules: dict[str, Options], spellings: Spellings) -> None:
        self._rules, self._spellings = rules, spellings

    def for_texts(self, texts: Iterable[str]) -> str:
        return self._rule(list(map(ebnf_literal, texts)))

    def for_tree(self, tree: Node) -> str:
        return self._rule(self._options(tree, [NOTHING]))

    def for_string(self, shape: Schema, quote: str) -> str:
        lengths = shape.get("minLength", 0), shape.get("maxLength", inf)
        tree, _ = strings(shape.get("pattern", ""), *lengths)
        assert tree  # a simple schema has no string that nothing fits
        mark = ebnf_literal(quote)
        return self._rule([f"{mark} {self._rule(self._options(tree, [mark]))}"])

    def for_number(self, shape: Schema) -> Options:
        whole = shape["type"] == "integer"
        if shape.keys() & {"minimum", "maximum"}:
            regex = _number_pattern(shape.get("minimum", -inf), shape.get("maximum", inf), whole)
            tree = whole_texts(regex)
            assert tree
            return [self.for_tree(tree)]
        if step := shape.get("multipleOf"):
            name = f"multiple_of_{step}"  # one rule for each remainder of the digits so far
            for left in range(step):
                digits = [f'"{n}" {name}_{(10 * left + n) % step}' for n in range(10)]
                self._rules[f"{name}_{left}"] = digits if left else [*digits, NOTHING]
            self._rules[name] = ['"0"', *(f'"-"? "{n}" {name}_{n % step}' for n in range(1, 10))]
            return [name]
        if whole:
            return ['"0"', '"-"? [1-9] [0-9]*']
        return [r'"-"? ("0" | [1-9] [0-9]*) ("." [0-9]+)? ([eE] [+\-]? [0-9]+)?']

    def _options(self, node: Node, then: Options) -> Options:
        match node:
            case Chars():
                rest = self._one(then)
                return [f"{spelling} {rest}" for spelling in self._spellings(node)]
            case Chain(parts):
                for part in reversed(parts):
                    then = self._options(part, then)
                return then
            case Choice(choices):
                rest = self._one(then)
                return [option for choice in choices for option in self._options(choice, [rest])]
        return self._repeated(node, [self._one(then)])

    def _repeated(self, node: Repeat, then: Options) -> Options:
        copies = node.least if node.most == inf else int(node.most)
        if copies > _MOST_COPIES or (copies > 1 and len(self._rules) > _MOST_RULES):
            return [f"{self._counted(node)} {then[0]}"]
        options = then
        if node.most == inf:
            options = [self._rule(loop := list(then))]
            loop += self._options(node.body, options)
        for _ in range(copies - node.least):
            options = self._options(node.body, options) + then
        for _ in range(node.least):
            options = self._options(node.body, options)
        return options

    def _counted(self, node: Repeat) -> str:
        count = f"{{{node.least},{'' if node.most == inf else int(node.most)}}}"
        plain = self.for_tree(node.body) + count
        if node.body != ANY_CHARACTER or self._spellings is not quoted_spellings:
            return plain
        escapes = "|".join(ESCAPES).replace(" ", "")
        regex = rf'([^"\\\x00-\x1f]|\\({escapes})){count}'
        name = self._rule([f"Regex({json.dumps(regex)})"])  # it masks ten times as fast
        self._rules[f"{name}_plain"] = [plain]  # see `SchemaRules.body_of`
        return name

    def _one(self, options: Options) -> str:
        return options[0] if len(options) == 1 and " " not in options[0] else self._rule(options)

    def _rule(self, options: Options) -> str:
        self._rules[name := f"own_{len(self._rules)}"] = options
        return name


def as_ebnf(rules: dict[str, Options]) -> str:
    return "".join(f"{name} ::= {' | '.join(options)}\n" for name, options in rules.items())


def pattern_ebnf(tree: Node) -> str:
    """Return a pattern as a whole grammar, for an answer that is not JSON."""
    rules: dict[str, Options] = {}
    return f"root ::= {ValueRules(rules, plain_spelling).for_tree(tree)}\n{as_ebnf(rules)}"


def plain_spelling(chars: Chars) -> Options:
    return [f"[{''.join(f'{_code(low)}-{_code(high)}' for low, high in chars.ranges)}]"]


def quoted_spellings(chars: Chars, quote: str = '"') -> Options:
    if chars == ANY_CHARACTER:
        return [rf"[^{quote}\\\u0000-\u001f]", r'"\\" basic_escape']
    need_escapes = (0, 0x1F), (ord(quote),) * 2, (ord("\\"),) * 2
    raw = "".join(f"{_code(a)}-{_code(b)}" for a, b in without(chars.ranges, *need_escapes))
    codes = [code for low, high in need_escapes for code in range(low, high + 1)]
    escaped = [chr(code) for code in codes if any(a <= code <= b for a, b in chars.ranges)]
    spelled = ("\\" + each if each == quote else json.dumps(each)[1:-1] for each in escaped)
    options = list(map(ebnf_literal, spelled))
    return [f"[{raw}]", *options] if raw else options


def ebnf_literal(text: str) -> str:
    return '"' + re.sub(r"[^!#-\[\]-~]", lambda found: _code(ord(found[0])), text) + '"'


def _code(code: int) -> str:
    return rf"\U{code:08x}"


def _number_pattern(low: float, high: float, whole: bool) -> str:
    """Return a regex for the JSON numbers between two inclusive bounds, which may be infinite."""
    options = []
    if high >= 0:
        options += _magnitudes(max(low, 0), high, whole)
    if low < 0 or (low == 0 and not whole):
        options += [f"-{each}" for each in _magnitudes(max(-high, int(whole)), -low, whole)]
    return _either(options)


def _magnitudes(low: float, high: float, whole: bool) -> list[str]:
    """Return regexes for unsigned numbers, bounded by each float's shortest digits."""
    start, end = abs(Decimal(repr(low))), None if high == inf else abs(Decimal(repr(high)))
    if whole:
        return _positional(start, end, whole)
    smallest, largest = Decimal(10) ** -_MOST_PLACES, Decimal(10) ** _MOST_PLACES
    plain_start = start and max(start, smallest)
    plain_end = end and (min(end, largest) if end >= smallest else Decimal(0))
    in_reach = plain_start <= min(largest, largest if plain_end is None else plain_end)
    plain = _positional(plain_start, plain_end, whole) if in_reach else []
    return plain + (_scientific(start, end) if end != 0 else [])


def _positional(low: Decimal, high: Decimal | None, whole: bool) -> list[str]:
    (low_width, low_digits), (high_width, high_digits) = _places(low), _places(high or Decimal(0))
    if high is not None and low_width == high_width:
        return [_between(low_digits, high_digits, low_width, whole)]
    options = [_between(low_digits, None, low_width, whole)]
    if high is None or high_width - low_width > 1:
        most = "" if high is None else high_width - 2
        options.append(f"[1-9][0-9]{{{low_width},{most}}}" + _rest("[0-9]", 0, whole))
    return options if high is None else [*options, _between("1", high_digits, high_width, whole)]


def _scientific(low: Decimal, high: Decimal | None) -> list[str]:
    """Return regexes with an exponent and one digit before the point, as JSON writers have it."""
    first, low_digits = _mantissa(low or Decimal("1e-324"))
    last, high_digits = _mantissa(high or Decimal("1.7976931348623157e308"))
    if first == last:
        return [_between(low_digits, high_digits, 1, False) + _exponents(first, last)]
    options = [
        _between(low_digits, None, 1, False) + _exponents(first, first),
        _between("1", high_digits, 1, False) + _exponents(last, last),
    ]
    if last - first > 1:
        options.append(_between("1", None, 1, False) + _exponents(first + 1, last - 1))
    return options


def _exponents(low: int, high: int) -> str:
    options = []
    if high >= 0:
        options.append(r"\+?0?" + _either(_magnitudes(max(low, 0), high, True)))
    if low < 0:
        options.append("-0?" + _either(_magnitudes(max(-high, 1), -low, True)))
    return "[eE]" + _either(options)


def _places(number: Decimal) -> tuple[int, str]:
    """Return the number of digits before the point, and all digits except trailing zeros."""
    before, _, after = f"{number:f}".partition(".")
    return len(before), (before + after).rstrip("0")


def _mantissa(number: Decimal) -> tuple[int, str]:
    return number.adjusted(), "".join(map(str, number.as_tuple().digits)).rstrip("0")


def _between(low: str, high: str | None, before_point: int, whole: bool) -> str:
    """Return a regex for the digits from `low` to `high`, both padded with zeros. None is no
    bound."""
    if not low and not high:
        return _rest("[0-9]" if high is None else "0", before_point, whole)
    first, last = int(low[:1] or 0), 9 if high is None else int(high[:1] or 0)

    def bounds_after(digit: int) -> tuple[str, str | None]:
        rest_of_high = None if high is None or digit < last else high[1:]
        return low[1:] if digit == first else "", rest_of_high

    options = []
    for after, group in groupby(range(first, last + 1), bounds_after):
        digits = "".join(map(str, group))
        options.append(f"[{digits}]" + _between(*after, before_point - 1, whole))
    regex = (r"\." if before_point == 0 else "") + _either(options)
    return f"({regex})?" if before_point <= 0 and not low else regex


def _rest(digit: str, before_point: int, whole: bool) -> str:
    if before_point < 0:
        return f"{digit}*"
    return digit * before_point + ("" if whole else rf"(\.{digit}+)?")


def _either(options: list[str]) -> str:
    return f"({'|'.join(options)})"
