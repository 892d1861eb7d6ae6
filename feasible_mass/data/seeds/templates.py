"""A seed as a template: its request, cut at the places where it states its values.

A value is placed only where exactly one run of words can mean it. One that is not placed never
changes, since a wrong label costs more than a missed variation.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from feasible_mass.core.records import Call, Example
from feasible_mass.data.synthetic.pools import words_of
from feasible_mass.grammar.grounding.arguments import Place, shapes_at, values_of, with_values
from feasible_mass.grammar.grounding.copies import NUMBER_WORDS

PREPOSITIONS = "in|at|on|for|to|from|by|with|near|into|about|around|using|until|out of"
COURTESY = re.compile(
    r"^(?:(?:hey|hi|hello|ok|okay),? )?(?:(?:can|could|would|will) you )?(?:please,? )?", re.I
)
_LEAD = re.compile(
    rf"(?:,?\s+(?:{PREPOSITIONS})(?:\s+(?:an?|the|my))?(?:\s+\w+ of)?|\s+(?:called|named|titled)"
    r"|\s+that \w+s|\s+(?:serving|saying))\s+[\"\u201c$£€]?$",
    re.IGNORECASE,
)
_BOUNDARY = re.compile(
    rf"\s*$|[,.?!;]|\s+(?:{PREPOSITIONS}|and|but|or|so|if|then|now|because|please|that)\b",
    re.IGNORECASE,
)
_PARTICLE_VERBS = re.compile(r"\b(turn|switch|put|look|search|listen|want|like|need|ask)\w*$", re.I)
_NEGATION = re.compile(r"n['\u2019]t\b|\b(not|no|never|dont|except|instead)\b", re.IGNORECASE)
_DAYTIME = re.compile(r"morning|noon|evening|night|\b[ap]\.?m\b", re.IGNORECASE)
_ORDINALS = {1: "st", 2: "nd", 3: "rd"}
_CLOCK = re.compile(r"([01]?\d|2[0-3]):([0-5]\d)(?::00)?")
_WORDS = {number: word for word, number in NUMBER_WORDS.items() if word not in ("dozen", "hundred")}


def in_words(number: Any) -> str | None:
    if isinstance(number, str | bool) or number not in range(100):
        return None
    return _WORDS.get(number) or f"{_WORDS[number // 10 * 10]} {_WORDS[number % 10]}"


def _text(change: Callable[[str], str]) -> Callable[[Any], str | None]:
    return lambda value: change(re.sub("_", " ", value)) if isinstance(value, str) else None


def _number(form: str) -> Callable[[Any], str | None]:
    def spelled(value: Any) -> str | None:
        is_exact = not isinstance(value, str) and round(value, 2) == value
        return format(value, form).removesuffix(".0") if is_exact else None

    return spelled


def _clock(form: str) -> Callable[[Any], str | None]:
    def spelled(value: Any) -> str | None:
        if not (found := _CLOCK.fullmatch(str(value))):
            return None
        hour, minutes = int(found[1]), f":{found[2]}".replace(":00", "")
        return form.format(f"{(hour - 1) % 12 + 1}{minutes}", "am" if hour < 12 else "pm")

    return spelled


# The ways in which a request may write a label's value. Each gives None where it does not apply.
SPELLINGS: dict[str, Callable[[Any], str | None]] = {
    "verbatim": str,
    "spaced": _text(str),
    "lower": _text(str.lower),
    "title": _text(str.title),
    "upper": _text(str.upper),
    "grouped": _number(","),
    "cents": _number(",.2f"),
    "words": in_words,
    "7pm": _clock("{}{}"),
    "7 pm": _clock("{} {}"),
    "7 p.m.": _clock("{} {[0]}.m."),
}


class Mention(NamedTuple):
    place: Place
    value: Any
    text: str
    spelling: str = "verbatim"  # a key of `SPELLINGS`, or "alias" for a catalogue's name


Parts = tuple[str | Mention, ...]


class Clause(NamedTuple):
    """A mention with the words that belong to it, as in " for ", "4", " people"."""

    lead: str
    mention: Mention
    trail: str = ""


@dataclass(frozen=True)
class Template:
    parts: Parts  # text and mentions in turn. It begins and ends with text, which may be empty
    calls: list[Call]
    seed: Example

    @classmethod
    def of(cls, seed: Example) -> "Template":
        request, taken = seed.messages[-1]["content"], dict[tuple[int, int], Mention]()
        values = values_of(seed.calls)
        hidden = request
        for place, value in sorted(values, key=lambda pair: -len(str(pair[1]))):
            found = dict(reversed(list(_mentions(place, value, hidden, seed))))
            is_shared = any(str(v) == str(value) and at != place for at, v in values)
            if (
                len(found) == 1
                and not is_shared
                and _stands_alone(*next(iter(found.items())), seed)
            ):
                taken |= found
                ((start, end),) = found
                hidden = hidden[:start] + "\0" * (end - start) + hidden[end:]
        parts, at = list[str | Mention](), 0
        for (start, end), mention in sorted(taken.items()):
            parts += [request[at:start], mention]
            at = end
        return cls((*parts, request[at:]), seed.calls, seed)

    @property
    def request(self) -> str:
        return "".join(part if isinstance(part, str) else part.text for part in self.parts)

    @property
    def mentions(self) -> list[Mention]:
        return [part for part in self.parts if isinstance(part, Mention)]

    @property
    def texts(self) -> list[str]:
        """The words around the mentions."""
        return [part for part in self.parts if isinstance(part, str)]

    @property
    def unplaced(self) -> list[tuple[Place, Any]]:
        placed = [(each.place, each.value) for each in self.mentions]
        return [pair for pair in values_of(self.calls) if pair not in placed]

    @property
    def is_negated(self) -> bool:
        return any(map(_NEGATION.search, self.texts))

    def around(self, mention: Mention) -> tuple[str, str]:
        at = self.parts.index(mention)
        return str(self.parts[at - 1]), str(self.parts[at + 1])

    def swapped(self, old: Mention, new: Mention) -> "Template":
        def value(place: Place, each: Any) -> Any:
            return new.value if (place, each) == (old.place, old.value) else each

        at, (before, after) = self.parts.index(old), self.around(old)
        if re.match(rf"(?:{PREPOSITIONS}) ", new.text):  # not "at in an hour"
            before = re.sub(r"\b(in|at|on) $", "", before)
        article = "n " if new.text.lower().startswith((*"aeio", "8")) else " "
        before = re.sub(r"(?<!\S)(a)n? $", rf"\1{article}", before)
        if re.match("(?i)(an?|the) ", new.text):
            before = re.sub(r"(?<!\S)(an?|the) $", "", before)
        ordinal = re.search(r"(?<!1)[123]$", new.text)
        after = re.sub(r"^(st|nd|rd|th)\b", _ORDINALS[int(ordinal[0])] if ordinal else "th", after)
        parts = (*self.parts[: at - 1], before, new, after, *self.parts[at + 2 :])
        return replace(self, parts=parts, calls=[with_values(call, value) for call in self.calls])

    def is_whole_argument(self, mention: Mention) -> bool:
        """Return whether the mention is all of one argument of the only call."""
        (call, *others), (key, *deeper) = self.calls, mention.place.keys
        return not (others or deeper or isinstance(call.arguments[key], list))

    def role_of(self, mention: Mention) -> str:
        """Return the word before a mention that stands within a phrase, as "a" in "a 5 minute
        timer". Where a phrase ends with it, any ending may follow, and the role is empty."""
        before, after = self.around(mention)
        return "" if _BOUNDARY.match(after) else (before.lower().split() or ["^"])[-1]

    def clause(self, mention: Mention) -> Clause | None:
        """Return the mention's clause, if the request is whole without it."""
        at, (before, after) = self.parts.index(mention), self.around(mention)
        lead = _LEAD.search(before)
        if not (lead and self.is_whole_argument(mention)):
            return None
        if _PARTICLE_VERBS.search(before[: lead.start()]) or (
            at == 1 and len(before[: lead.start()].split()) < 2 and re.match(r"\s+\w", after)
        ):
            return None
        unit = re.match(r"[\"\u201d%]|\s+([^\W\d]+)|", after)
        assert unit
        is_counted = not isinstance(mention.value, str) or mention.text.isdecimal()
        is_named = unit[1] in words_of(mention.place.keys[0]).split()
        is_own = not (_BOUNDARY.match(after) or (unit[1] and not (is_counted or is_named)))
        trail = unit[0] if is_own else ""
        rest = after.removeprefix(trail)
        return Clause(lead[0], mention, trail) if _BOUNDARY.match(rest) else None

    def without(self, mention: Mention) -> "Template | None":
        """Return the template without this argument, or None if no rule leaves whole words."""
        at, (before, after) = self.parts.index(mention), self.around(mention)
        if clause := self.clause(mention):
            rest = before.removesuffix(clause.lead) + after.removeprefix(clause.trail)
        elif not self.is_whole_argument(mention) or _BOUNDARY.match(after):
            return None
        elif re.search(r"\b(an?|the|my|some) $", before) and re.match(r" [^\W\d]", after):
            if not isinstance(mention.value, str):  # "a 5 minute timer"
                after = after.removeprefix(f" {after.split()[0]}")
                if _BOUNDARY.match(after):
                    return None
            rest = before + after[1:]
        else:
            return None
        return self.spliced((*self.parts[: at - 1], rest, *self.parts[at + 2 :]))

    def with_clause(self, clause: Clause) -> "Template":
        """Return the template with one more argument, before its last punctuation."""
        last = str(self.parts[-1])
        end = re.search(r"(?:,? (?:please|thanks))?[\s.?!]*$", last, re.IGNORECASE)
        assert end
        added = last[: end.start()] + clause.lead, clause.mention, clause.trail + end[0]
        return self.spliced((*self.parts[:-1], *added))

    def spliced(self, parts: Parts) -> "Template":
        """Return the template of these parts, whose mentions replace the call's own."""
        ((call,), old) = self.calls, {m.place.keys[0] for m in self.mentions}
        kept = {
            key: value
            for key, value in call.arguments.items()
            if (key not in old and value is not None) or isinstance(value, list | dict)
        }
        stated = {m.place.keys[0]: m.value for m in parts if isinstance(m, Mention)}
        return replace(self, parts=parts, calls=[Call(call.name, stated | kept)])


def names_of(place: Place, value: Any, example: Example) -> Iterator[tuple[str, str]]:
    """Yield each way to write the value, as (spelling, text)."""
    catalog = place.entry_in(example.catalogs)
    for alias in catalog.aliases_of(str(value)) if catalog and str(value) in catalog else ():
        if catalog and len(catalog.values_named(alias)) == 1:
            yield "alias", alias
    for spelling, spell in SPELLINGS.items() if not isinstance(value, bool) else ():
        if (text := spell(value)) and text.strip():
            yield spelling, text


def find(text: str, request: str) -> Iterator[re.Match[str]]:
    """Find whole words in any case. A number may have a unit after it, but no more digits."""
    end = r"(?!\d|[.,:/-]\d|[^\W\d]{4})" if re.fullmatch(r"-?[\d.,]+", text) else r"(?!\w|[.:]\d)"
    return re.finditer(rf"(?<!\w)(?<!\d[.,:/-]){re.escape(text)}{end}", request, re.IGNORECASE)


def _stands_alone(span: tuple[int, int], mention: Mention, seed: Example) -> bool:
    """Return whether no other word of the request says the same as the mention."""
    request = seed.messages[-1]["content"]
    before, after = request[: span[0]], request[span[1] :]
    if _CLOCK.fullmatch(str(mention.value)):
        return not _DAYTIME.search(f"{before} {after}")
    if not any("enum" in each for each in shapes_at(mention.place, seed.schemas)):
        return not (mention.spelling == "words" and mention.value == 1)  # as in "the other one"
    # A choice may be a verb or a preposition, and another clause may give the reason for it.
    opening = COURTESY.sub("", before)
    has_clauses = re.search(r"[,.?!;] (?!please|thank)\w", opening + mention.text + after)
    if has_clauses or _NEGATION.search(request):
        return False
    if mention.text.lower() in ("on", "off", "up", "down", "in", "out"):
        return bool(re.match("(?i)turn|switch|put|flip", opening)) or not re.search(r"\w", after)
    is_a_verb = not opening or re.search(r"(?i)\b(i|we|want to|like to|need to) $", opening)
    return not (is_a_verb and re.match(r" (it|the|my|an?|this|all)\b", after))


def _mentions(
    place: Place, value: Any, request: str, seed: Example
) -> Iterator[tuple[tuple[int, int], Mention]]:
    """Yield the value's possible mentions, first those that a spelling gives in their very case."""
    names = list(names_of(place, value, seed))
    found = [(spelling, text, each) for spelling, text in names for each in find(text, request)]
    spans = [each.span() for *_, each in found]
    exact = [each.span() for _, text, each in found if each[0] == text]
    for spelling, _, each in sorted(found, key=lambda one: one[2][0] != one[1]):
        start, end = each.span()
        is_inside = any(a <= start and end <= b and b - a > end - start for a, b in spans)
        if not is_inside and (not exact or each.span() in exact or not str(value).isupper()):
            yield each.span(), Mention(place, value, each[0], spelling)
