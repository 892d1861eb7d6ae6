"""Two requests that differ only in whether they state an argument."""

import random
import re
from dataclasses import replace
from itertools import pairwise

from feasible_mass.data.synthetic.schema_values import words_of
from feasible_mass.research.mix.requests import Request
from feasible_mass.research.mix.values import examples_in

_LINK = r"(?:and with|and|with|for|in|at|on|by|using|from|during|under|as)"
_LEAD = re.compile(rf",? {_LINK}(?: (?!{_LINK} )[\w-]+){{0,4}} ['\"$]?$")
_REST = re.compile(rf"['\"%]?(?: (?!{_LINK}\b)[a-z]+){{0,2}}(?=[.?!](?: |$)| (?!and ){_LINK} )")
_SWITCH = re.compile(r"(?i)whether (?:or not )?to (\w[^.,(]+)")
_STATEMENTS = (
    "Use {value} as the {key}.",
    "The {key} is {value}.",
    "The {key} should be {value}.",
    "Set the {key} to {value}.",
    "Make it {value}.",
)


def contrasting(request: Request, rng: random.Random) -> tuple[Request, Request | None]:
    """Return the request and its twin, if it has one."""
    if marked := [key for key, words in request.clauses.items() if _has(request, key, words)]:
        rng.shuffle(marked)
        while len(marked) > 1 and rng.random() < 0.3:
            key = marked.pop()
            request = _without(request, key, request.text.replace(request.clauses[key], ""))
        twin = request
        for key in marked[: rng.choice((1, 1, len(marked)))]:
            twin = _without(twin, key, twin.text.replace(twin.clauses[key], ""))
        return request, twin
    if len(request.calls) > 1:
        return request, None
    twins = [each for each in (_shorter(request, rng), _longer(request, rng)) if each]
    return request, rng.choice(twins) if twins else None


def _has(request: Request, key: str, words: str) -> bool:
    return key in request.calls[0] and request.text.count(words) == 1


def _without(request: Request, key: str, text: str) -> Request:
    calls = [{k: value for k, value in call.items() if k != key} for call in request.calls]
    return replace(request, text=text, calls=calls)


def _shorter(request: Request, rng: random.Random) -> Request | None:
    """Cut a phrase such as "in the year 2010". The first value is what the request is about."""
    text, slots, cuts = request.text, request.slots(), []
    for before, slot in pairwise(slots):
        lead, rest = _LEAD.search(text, before.end, slot.start), _REST.match(text, slot.end)
        if lead and rest and not any(slot.end <= other.start < rest.end() for other in slots):
            cuts.append(_without(request, slot.key, text[: lead.start()] + text[rest.end() :]))
    return rng.choice(cuts) if cuts else None


def _longer(request: Request, rng: random.Random) -> Request | None:
    """Add a sentence that states an argument which the request left out."""
    additions: list[tuple[str, object, str]] = []
    for key, schema in request.properties.items():
        if key in request.calls[0]:
            continue
        switch = _SWITCH.search(schema.get("description", ""))
        if schema.get("type") == "boolean" and switch:
            on = rng.random() < 0.7
            additions.append((key, on, f"{'Please' if on else 'Do not'} {switch[1].strip()}."))
        elif schema.get("type") == "string" and (pool := schema.get("enum") or examples_in(schema)):
            value = rng.choice(pool)
            sentence = rng.choice(_STATEMENTS).format(key=words_of(key), value=value)
            additions.append((key, value, sentence))
    if not additions:
        return None
    key, stated, sentence = rng.choice(additions)
    calls = [request.calls[0] | {key: stated}]
    return replace(request, text=f"{request.text} {sentence}", calls=calls)
