"""Draws other values for a seed's arguments, in the form that the seeds' labels have.

The seeds say how open an argument is: the share of its values that occur only once estimates the
chance that the next one is new (Good and Turing). That is how often a new one is drawn.
"""

import random
import re
from collections import defaultdict
from functools import cache, cached_property
from typing import Any

from feasible_mass.core.catalog import Catalog
from feasible_mass.core.records import Schema
from feasible_mass.data.seeds.arguments import SMALL_WORDS, WORD, Argument, stems
from feasible_mass.data.seeds.templates import (
    SPELLINGS,
    Mention,
    Template,
    in_words,
    names_of,
)
from feasible_mass.data.synthetic.pools import pool
from feasible_mass.data.synthetic.values import ValuePools
from feasible_mass.grammar.grounding.arguments import Place, shapes_at, values_of
from feasible_mass.grammar.grounding.names import typed

_LEAST_NEW, _MOST_NEW = 0.4, 0.9  # the chance of a new number, or of a new value of a known kind
_MONEY = "[$€£¥]|dollar|euro|pound|bucks|yen"
_FEWEST_FOR_A_RULE = 3  # values, to conclude that all of an argument's are alike
_DATE_OR_TIME = re.compile(r"\d{4}-\d\d-\d\d.*|\d\d?:\d\d.*")


class SeedValues:
    """`given` has the user's own values, by `tool.argument`. The `defined` templates are not the
    user's, so they count only for arguments that no seed has."""

    def __init__(
        self, own: list[Template], defined: list[Template], given: ValuePools, rng: random.Random
    ) -> None:
        self._templates, self._given, self._rng = own, given, rng
        seen: dict[Place, list[Any]] = defaultdict(list)
        schemas: dict[str, Schema] = {}
        for template in own + defined:
            schemas |= template.seed.schemas
        for place, value in values_of([call for each in own for call in each.calls]):
            seen[place].append(value)
        self._defined: dict[Place, list[Any]] = defaultdict(list)
        for place, value in values_of([call for each in defined for call in each.calls]):
            self._defined[place].append(value)
        self._schemas = schemas
        texts = (each for own in seen.values() for each in own if isinstance(each, str))
        self._is_cased = any(map(str.istitle, texts))
        self._own = {place: self._described(place, seen[place]) for place in seen}
        self._merged: dict[Place, Argument] = {}
        self._peers: dict[tuple[Place, str], list[Any] | None] = {}

    @cached_property
    def copies_case(self) -> bool:
        """Whether the labels keep the case in which the user typed a name."""
        mentions = [m for t in self._templates for m in t.mentions if self.is_free_text(m.place)]
        recased = sum(m.text != m.value and m.spelling != "alias" for m in mentions)
        is_mixed = (0 < sum(map(str.islower, a.texts)) < len(a.texts) for a in self._own.values())
        return any(is_mixed) and 20 * recased <= len(mentions)

    @cached_property
    def _said_with_spaces(self) -> set[Place]:
        """The arguments whose labels have underscores that their requests lack."""
        mentions = (each for template in self._templates for each in template.mentions)
        return {each.place for each in mentions if "_" in str(each.value) and "_" not in each.text}

    def is_free_text(self, place: Place) -> bool:
        return bool((own := self._argument(place)).texts) and not (own.listed or own.numbers)

    def kind(self, place: Place) -> str | None:
        return self._argument(place).kind

    def other(self, mention: Mention, template: Template) -> Mention:
        """Return a mention of another value that is right in this template, or of the same."""
        place, rng, seed = mention.place, self._rng, template.seed
        if (peers := self._tied_to(place, template)) is not None:
            value = rng.choice(peers or [mention.value])
        elif catalog := place.entry_in(seed.catalogs):
            value = typed(rng.choice(ids_of(catalog)), place, seed)
        elif (given := self._given.get(str(place))) and rng.random() < _MOST_NEW:
            value = rng.choice(given)
        else:
            value = self._drawn(self._argument(place), may_be_new=not given)
        return (value is not None and self._spelled(mention, value, template)) or mention

    def is_frozen(self, template: Template) -> bool:
        """Return whether an unstated value may follow from another, as a country from a city."""
        return any(
            not (self._is_closed(place, value) or self._is_independent(place, value, template))
            for place, value in template.unplaced
        )

    def is_tied(self, template: Template) -> bool:
        """Return whether an unstated value keeps some other value from being drawn freely."""
        return any(self._tied_to(each.place, template) is not None for each in template.mentions)

    def _is_closed(self, place: Place, value: Any) -> bool:
        return isinstance(value, bool) or bool(self._argument(place).listed)

    def _is_independent(self, place: Place, value: Any, template: Template) -> bool:
        """A date, a constant or an ambiguous mention does not depend on the other values."""
        seen = self._argument(place).seen
        is_constant = len(seen) >= _FEWEST_FOR_A_RULE and all(each == value for each in seen)
        texts = " ".join(template.texts)
        is_said = {*WORD.findall(str(value).casefold())} <= {*WORD.findall(texts.casefold())}
        is_said |= value in pool("currency") and bool(re.search(_MONEY, texts))
        return is_constant or is_said or bool(_DATE_OR_TIME.fullmatch(str(value)))

    def _tied_to(self, place: Place, template: Template) -> list[Any] | None:
        """Return the only values that the place may take here, or None if it may take any.

        An unstated choice may follow from a value, as a category from a merchant. So only values
        that seeds have with the same choice are drawn, unless some value has occurred with two.
        """
        if self.is_frozen(template):
            return []
        choices = [
            (at, value)
            for at, value in template.unplaced
            if self._is_closed(at, value) and not self._is_independent(at, value, template)
        ]
        if (key := (place, repr(choices))) not in self._peers:
            calls = [values_of([call]) for each in self._templates for call in each.calls]
            for choice, _ in list(choices):
                own = (dict(each) for each in calls)
                made = {(d[place], d[choice]) for d in own if place in d and choice in d}
                if len(made) > len(dict(made)):
                    choices = [each for each in choices if each[0] != choice]
            alike = (pairs for pairs in calls if all(each in pairs for each in choices))
            peers = [value for pairs in alike for at, value in pairs if at == place]
            self._peers[key] = peers if choices else None
        return self._peers[key]

    def _argument(self, place: Place) -> Argument:
        """Return what the seeds show of it, also in other tools that use it in the same way."""
        if place not in self._merged:
            own = self._own.get(place)
            namesakes = [a for at, a in self._own.items() if at.keys[-1] == place.keys[-1]]
            alike = [
                each
                for each in namesakes
                if own in (None, each)
                or (own and own.kind and own.kind == each.kind)
                or (
                    own and own.texts and 2 * len({*own.texts} & {*each.texts}) >= len({*own.texts})
                )
            ]
            seen = [value for each in alike for value in each.seen] or self._defined[place]
            self._merged[place] = self._described(place, seen)
        return self._merged[place]

    def _described(self, place: Place, seen: list[Any]) -> Argument:
        return Argument(place.keys[-1], shapes_at(place, self._schemas), seen, self._is_cased)

    def _drawn(self, argument: Argument, may_be_new: bool) -> Any:
        rng = self._rng
        if argument.listed or not argument.seen:
            return rng.choice(argument.listed or [None])
        value = rng.choice(rng.choice((argument.seen, list(dict.fromkeys(argument.seen)))))
        least = _LEAST_NEW if argument.kind or argument.numbers else 0
        if not may_be_new or rng.random() >= min(max(argument.novelty, least), _MOST_NEW):
            return value
        if argument.numbers:
            return self._number(argument, value)
        if not isinstance(value, str):
            return value
        if not argument.kind and re.fullmatch(r"[^a-z]*\d[^a-z]*|\S*\d\S*", value):
            return re.sub(r"(?<=\d)\d|[1-9]", lambda _: rng.choice("123456789"), value)
        fewest_words = (2 if argument.pool else 1) if argument.are_names else 3
        if len(value.split()) >= fewest_words and rng.random() < argument.unlike_its_pool:
            return self._varied(value, argument)
        if not argument.pool:
            return value
        return self._like_the_labels(rng.choice(argument.pool), argument)

    def _number(self, argument: Argument, like: Any) -> Any:
        """Draw near the seeds' numbers, or anywhere within the schema's bounds."""
        rng, numbers, shape = self._rng, argument.numbers, next(iter(argument.shapes), {})
        low, high = min(numbers), max(numbers)
        if low == high and len(numbers) >= _FEWEST_FOR_A_RULE:
            return like
        if isinstance(like, str):
            spread = max(1, (high - low) // 4)
            whole = rng.randint(int(max(low - spread, min(low, 1))), int(high + spread))
            return (in_words(whole) if like.isalpha() else None) or str(whole)
        if {"minimum", "maximum"} <= shape.keys() and rng.random() < 0.5:
            low, high = shape["minimum"], shape["maximum"]
        elif not 1900 < low <= high < 2100:  # a year
            low, high = sorted(each * rng.choice(numbers) for each in (0.5, 2))
        number = rng.uniform(low, high)
        if like == int(like):
            return type(like)(round(number) or like)
        return round(number, len(f"{like:f}".rstrip("0").partition(".")[2]))

    def _varied(self, value: str, argument: Argument) -> str:
        """Replace the words that no other seed's value has, so "Malt Street Inn" keeps "Inn"."""

        def another(found: re.Match[str]) -> str:
            word, rng = found[0], self._rng
            is_kept = stems(word)[0] in argument.common_words or SMALL_WORDS.fullmatch(word)
            if is_kept or len(word) < 3 or word.isdecimal() or rng.random() < 0.25:
                return word
            new = rng.choice(pool(rng.choice(argument.word_pools)))
            return new.lower() if word.islower() else new[0].upper() + new[1:]

        return WORD.sub(another, value)

    def _like_the_labels(self, value: str, argument: Argument) -> str:
        model = self._rng.choice(argument.texts)
        if not any(" " in each for each in argument.texts) and "_" in "".join(argument.texts):
            value = value.replace(" ", "_")
        if argument.kind in ("when", "us_state", "instant", "currency"):
            is_rule = len(argument.texts) >= _FEWEST_FOR_A_RULE and not self.copies_case
            return value.lower() if is_rule and "".join(argument.texts).islower() else value
        if model.islower():
            return value.lower()
        is_upper = all(map(str.isupper, argument.texts))
        return value.upper() if is_upper else value[0].upper() + value[1:]

    def _spelled(self, old: Mention, value: Any, template: Template) -> Mention | None:
        """Write the value as the old one was written. People also spell small numbers out."""
        names = list(names_of(old.place, value, template.seed))
        wanted = old.spelling
        if any(spelling == "alias" for spelling, _ in names):
            wanted = "alias"
        elif wanted == "verbatim" and isinstance(value, str) and "_" in value:
            is_a_name = self.is_free_text(old.place) and old.place not in self._said_with_spaces
            wanted = "verbatim" if "_" in old.text or is_a_name else "spaced"
        elif wanted in ("verbatim", "words") and not isinstance(value, str):
            before, after = template.around(old)
            is_apart = not (re.search(r"\S$", before) or re.match(r"[\w%°]", after))
            is_spelled = is_apart and in_words(value) and self._rng.random() < 0.15
            wanted = "words" if is_spelled else "verbatim"
        if not (texts := [text for spelling, text in names if spelling == wanted]):
            return None
        text = self._rng.choice(texts)
        if wanted == "alias" and old.text.islower():
            text = text.lower()
        is_whole = isinstance(value, float) and wanted == "verbatim" and "." not in old.text
        return Mention(old.place, value, (is_whole and SPELLINGS["grouped"](value)) or text, wanted)


@cache
def ids_of(catalog: Catalog) -> list[str]:
    return list(dict.fromkeys(value for value, _ in catalog.names()))
