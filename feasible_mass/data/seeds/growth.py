"""Grows seeds into examples. Each starts from one seed's template, may gain or lose a clause or
take another seed's ending, and then gets other values and another wording."""

import random
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations, cycle, islice, product
from typing import Any

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Call, Example, Function, Message
from feasible_mass.data.checks import reference_problem
from feasible_mass.data.seeds.templates import Clause, Mention, Template
from feasible_mass.data.seeds.values import SeedValues, ids_of
from feasible_mass.data.seeds.wording import Wording, bare
from feasible_mass.data.synthetic.draft import drawn_call
from feasible_mass.data.synthetic.pools import hinted, words_of
from feasible_mass.data.synthetic.requests import clause_for, request_for
from feasible_mass.data.synthetic.values import ValuePools
from feasible_mass.grammar.grounding.arguments import Place, shapes_at, values_of, with_values
from feasible_mass.grammar.grounding.names import typed, with_names

_TRIES = 20  # to draw a request that is new and valid
_CHANCES = 0.3, 0.2, 0.35  # that a template is crossed, loses a clause, and gains one
_DATE_OR_TIME = re.compile(r"\d{4}-\d\d-\d\d|\d\d:\d\d")
_LIMIT = re.compile(r"\b(min|max|low|high|start|end|from|to)")
_FEWEST_SEEDS = 9  # with fewer, a tool's definition adds wordings
_FROM_A_DEFINITION = 60  # templates for a tool that has no seed


def is_one_request(example: Example) -> bool:
    return [each["role"] for each in example.messages if each["role"] != "system"] == ["user"]


class Growth:
    """Draws new templates from some seeds, and from nothing else of the user's."""

    def __init__(
        self, seeds: list[Example], given: ValuePools, rng: random.Random, like: Example | None
    ) -> None:
        """Each tool of `like` that no seed calls gets requests from its definition."""
        self.rng, self._given = rng, given
        own = [Template.of(each) for each in seeds if is_one_request(each)]
        self.by_tool: dict[str, list[Template]] = defaultdict(list)
        self.add(own)
        self.wording = Wording(own, rng)
        defined = list(self._from_definitions(like)) if like else []
        self.unseeded = list(dict.fromkeys(each.calls[0].name for each in defined))
        self.values = SeedValues(own, defined, given, rng)
        self.tied = [each.seed for each in own if self.values.is_tied(each)]
        calls = [call for each in own for call in each.calls]
        nulls = (
            Place(c.name, (key,)) for c in calls for key, v in c.arguments.items() if v is None
        )
        self._nulls = list(dict.fromkeys(nulls))
        unsaid = (
            at for t in own for at, v in t.unplaced if str(v).lower() not in t.request.lower()
        )
        # The seeds fill these from the context or by default, so nobody is asked for them.
        self.never_asked = {*self._nulls, *filter(self.values.is_free_text, unsaid)}
        self._clauses: dict[Place, list[Clause]] = defaultdict(list)
        for template in own:
            for clause in filter(None, map(template.clause, template.mentions)):
                self._clauses[clause.mention.place].append(clause)
        self.add(defined + (list(self._reworded()) if like and self.wording.is_english else []))
        if like and not any(self.by_tool):
            raise InputError("no valid call could be drawn. Simplify the schemas, or add seeds.")

    def add(self, templates: list[Template]) -> None:
        """Start from these too. They do not change which values or clauses are drawn."""
        for template in templates:
            self.by_tool[template.calls[0].name if template.calls else ""].append(template)
        self._turns = {tool: cycle(each) for tool, each in self.by_tool.items()}

    def template(self, tool: str) -> Template:
        """Return the tool's next seed, with another structure and other values."""
        rng, start = self.rng, next(self._turns[tool])
        for _ in range(_TRIES):
            template = start
            if len(start.calls) == 1 and not self.values.is_frozen(start):
                changes = self._crossed, self._dropped, self._added
                for change, chance in zip(changes, _CHANCES, strict=True):
                    template = (rng.random() < chance and change(template)) or template
            template = self._with_nulls(self.with_other_values(template))
            texts = [each.text.casefold() for each in template.mentions]
            if len({*texts}) == len(texts) and not reference_problem(as_example(template)):
                return template
        return start

    def with_other_values(self, template: Template) -> Template:
        for mention in template.mentions:
            new = self.values.other(mention, template)
            is_taken = new.value in [value for _, value in values_of(template.calls)]
            keeps_the_order = _order(template.swapped(mention, new)) == _order(template)
            # A swap for the same value still mends the article and the suffix around it.
            template = template.swapped(
                mention, new if keeps_the_order and not is_taken else mention
            )
        return template

    def _with_nulls(self, template: Template) -> Template:
        """Write null for an absent argument, where the seeds do."""
        calls = [
            Call(
                c.name,
                c.arguments
                | {
                    at.keys[0]: None
                    for at in self._nulls
                    if at.tool == c.name and at.keys[0] not in c.arguments
                },
            )
            for c in template.calls
        ]
        return replace(template, calls=calls)

    def _crossed(self, template: Template) -> Template | None:
        """Go on as another seed does after the same argument."""
        other = self.rng.choice(self.by_tool[template.calls[0].name])
        pairs = [
            (own, theirs)
            for own, theirs in product(template.mentions, other.mentions)
            if own.place == theirs.place and template.role_of(own) == other.role_of(theirs)
        ]
        if not (pairs and _is_simple(template) and _is_simple(other)):
            return None
        own, theirs = self.rng.choice(pairs)
        head = template.parts[: template.parts.index(own) + 1]
        parts = (*head, *other.parts[other.parts.index(theirs) + 1 :])
        places = [part.place for part in parts if isinstance(part, Mention)]
        # The words before the first value say which tool is meant.
        has_a_cue = all(len(str(bare(each).parts[0]).strip()) > 2 for each in (template, other))
        if not has_a_cue or len({*places}) < len(places):
            return None
        return replace(template.spliced(parts), seed=with_author(template.seed, other.seed))

    def _dropped(self, template: Template) -> Template | None:
        if len(template.mentions) < 2 or template.unplaced:
            return None
        return template.without(self.rng.choice(template.mentions))

    def _added(self, template: Template) -> Template | None:
        """Add an argument in the words of another seed, or else of its definition."""
        (call,), rng = template.calls, self.rng
        schema = template.seed.schemas[call.name]
        keys = [key for key in schema.get("properties", ()) if call.arguments.get(key) is None]
        if not (keys and self.wording.is_english) or template.unplaced or template.is_negated:
            return None
        place = Place(call.name, (rng.choice(keys),))
        borrowed = [c for at, own in self._clauses.items() if at.keys == place.keys for c in own]
        is_open = not any("enum" in each for each in shapes_at(place, template.seed.schemas))
        if clauses := self._clauses.get(place) or (borrowed if is_open else []):
            clause = rng.choice(clauses)
            if re.match(" (to|by|from) ", clause.lead) and clause.lead[:4] in template.request:
                return None
            return template.with_clause(
                clause._replace(mention=clause.mention._replace(place=place))
            )
        return self._added_by_definition(template, place, is_open)

    def _added_by_definition(
        self, template: Template, place: Place, is_open: bool
    ) -> Template | None:
        (call,), (key,), rng = template.calls, place.keys, self.rng
        schema = template.seed.schemas[call.name]
        is_shown = any(key in each.calls[0].arguments for each in self.by_tool[call.name])
        if is_shown or place.entry_in(template.seed.catalogs) is not None:
            return None
        function = function_of(template.seed, call.name)
        needed = function | {"parameters": schema | {"required": [key]}}
        drawn = drawn_call(needed, self._given, rng)
        value = drawn.arguments.get(key) if drawn else None
        name = words_of(key).removesuffix(" name")  # a longer name says too little of its kind
        is_known = not is_open or (" " not in name and hinted([name], "strings"))
        if type(value) not in (str, int, float) or (isinstance(value, str) and not is_known):
            return None
        lead, _, trail = f" {clause_for(key, value, rng)}".partition("{}")
        return template.with_clause(Clause(lead, Mention(place, value, str(value)), trail))

    def fronted(self, template: Template) -> Template | None:
        """Open with a clause, as in "In Oslo, is it raining?"."""
        clauses = [each for each in map(template.clause, template.mentions) if each]
        clauses = [c for c in clauses if re.match(r",? (in|at|on|for|from) ", c.lead)]
        if not (clauses and self.wording.is_english) or template.is_negated:
            return None
        lead, mention, trail = self.rng.choice(clauses)
        if not (rest := template.without(mention)):
            return None
        first, *others = bare(rest).parts
        comma = self.rng.choice((", ", " "))
        parts = (lead.lstrip(", "), mention, f"{trail}{comma}{first}", *others)
        return replace(template, parts=parts)

    def _from_definitions(self, like: Example) -> Iterator[Template]:
        plain = replace(like, text="", labelled_by=None, group=None, synthetic=True)
        for function in (t["function"] for t in like.tools):
            for _ in range(0 if function["name"] in self.by_tool else _FROM_A_DEFINITION):
                if call := drawn_call(function, self._given, self.rng):
                    call = with_values(call, partial(self._from_its_catalog, like))
                    (spoken,) = with_names([call], like)
                    seed = with_request(plain, request_for(function, spoken, self.rng))
                    yield Template.of(replace(seed, id=call.name, calls=[call]))

    def _reworded(self) -> Iterator[Template]:
        """Word the calls of a tool with very few seeds from its definition too."""
        for tool, templates in self.by_tool.items():
            count = min(len(templates), max(0, _FEWEST_SEEDS - len(templates)))
            for own in islice(cycle(filter(_is_simple, templates)), count):
                seed, mentions = own.seed, {each.place: each for each in own.mentions}
                function = function_of(seed, tool)
                stated = {place.keys[0]: each.value for place, each in mentions.items()}
                request = request_for(function, Call(tool, stated), self.rng)
                template = Template.of(with_request(seed, request))
                for mention in template.mentions:  # spelled as the seed spells it
                    template = template.swapped(mention, mentions[mention.place])
                if not template.unplaced:
                    yield template

    def _from_its_catalog(self, like: Example, place: Place, value: Any) -> Any:
        catalog = place.entry_in(like.catalogs)
        return typed(self.rng.choice(ids_of(catalog)), place, like) if catalog else value


def _order(template: Template) -> list[bool]:
    """Return how its dates, times and limits compare, since an end must not precede its start."""
    ends = [
        value
        for place, value in values_of(template.calls)
        if _DATE_OR_TIME.match(str(value))
        or (not isinstance(value, str) and _LIMIT.search(words_of(place.keys[-1])))
    ]
    return [a < b for a, b in combinations(ends, 2) if isinstance(a, str) == isinstance(b, str)]


def _is_simple(template: Template) -> bool:
    is_whole = len(template.calls) == 1 and all(map(template.is_whole_argument, template.mentions))
    return is_whole and not template.unplaced


def function_of(example: Example, tool: str) -> Function:
    return next(each["function"] for each in example.tools if each["function"]["name"] == tool)


def with_request(example: Example, request: str) -> Example:
    """Return the example with only its system text, and then this request."""
    system = [each for each in example.messages[:1] if each["role"] == "system"]
    return replace(example, messages=[*system, Message(role="user", content=request)])


def with_author(example: Example, other: Example) -> Example:
    """Mark the example as model-written if it takes words from one that is."""
    return replace(example, written_by=example.written_by or other.written_by)


def as_example(template: Template) -> Example:
    example = with_request(template.seed, template.request)
    return replace(example, calls=template.calls, synthetic=True, answers=None)
