"""Rewrites tools and requests, so that a model must read the schema and the request closely."""

import random
import re
from dataclasses import dataclass, replace
from itertools import pairwise

from feasible_mass.core.records import Call, Function, Json, Schema
from feasible_mass.data.synthetic.values import words_of
from feasible_mass.research.mix.requests import Request
from feasible_mass.research.mix.variants import EXAMPLES, examples_in

_SYNONYMS = (
    ("get", "find", "fetch", "retrieve", "lookup", "search"),
    ("calculate", "compute", "calc", "estimate"),
    ("create", "make", "generate"),
    ("info", "details", "data", "information"),
)
_SCHEMA_ORDERS = (
    ("type", "description", "enum", "items"),
    ("type", "enum", "items", "description"),
)

_INTRODUCTION = re.compile(
    r"^I (?:need|am|'m|want|would)[a-z ,'-]+\. (?=(?:Please|Can you|Could you) )"
)
_ORDER = re.compile(
    r"^(?:Please |Can you |Could you |I need to |I want to |I would like to )*"
    r"(?:retrieve|get|provide(?: me with)?|tell me|find(?: out)?|calculate|know|fetch|determine) "
    r"(the (?!information|details)\w+(?: \w+)?(?<!s) (?:of|for|in) (?:[^.?]|\.\S)+)[.?]",
    re.IGNORECASE,
)
_QUESTIONS = ("What is {}?", "What's {}?", "What would be {}?", "Do you know {}?")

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


@dataclass(frozen=True)
class Restyled:
    definition: Function
    keys: dict[str, str]  # old argument name -> new

    def call(self, arguments: Json) -> Call:
        renamed = {self.keys[key]: value for key, value in arguments.items()}
        return Call(self.definition["name"], renamed)


def restyled(tool: Function, calls: list[Json], rng: random.Random) -> Restyled:
    """Return the tool as another author might define it: other names, key order and required keys,
    and examples as an enum. It still accepts the arguments in `calls`.
    """
    parameters = tool["parameters"]
    properties = parameters.get("properties", {})
    order = rng.sample([*properties], len(properties)) if rng.random() < 0.3 else [*properties]
    spell = rng.choice((_snake, _snake, _snake, _camel, str))
    keys = {key: spell(key) for key in order}
    if len(set(keys.values())) < len(keys):
        keys = {key: key for key in order}
    required = [key for key in order if key in parameters.get("required", [])]
    required = [key for key in required if all(key in call for call in calls)]
    if len(required) > 1 and rng.random() < 0.3:  # a stated value is expected even if optional
        required.pop()
    if rng.random() < 0.8:  # required arguments usually come first
        order.sort(key=lambda key: key not in required)
    keeps_examples, schema_order = rng.random() < 0.25, rng.choice(_SCHEMA_ORDERS)
    schemas = {}
    for key in order:
        given = [call[key] for call in calls if key in call]
        schema = _argument(properties[key], given, key in required, keeps_examples, rng)
        schemas[keys[key]] = {k: schema[k] for k in schema_order if k in schema} | schema
    schema = {"type": "object", "properties": schemas, "required": [keys[k] for k in required]}
    about = tool["description"].rstrip(".") + rng.choice((".", ".", ""))
    definition = Function(name=_name(tool["name"], rng), description=about, parameters=schema)
    return Restyled(definition, keys)


def _argument(
    schema: Schema, given: list[object], required: bool, keeps_examples: bool, rng: random.Random
) -> Schema:
    examples = examples_in(schema) if schema.get("type") == "string" else []
    about = schema.get("description", "")
    about = about if keeps_examples else EXAMPLES.sub("", about)
    if len(examples) > 1 and all(value in examples for value in given) and rng.random() < 0.25:
        schema, about = schema | {"enum": examples}, EXAMPLES.sub("", about)
    if examples and not required and "efault" not in about and rng.random() < 0.3:
        about = f"{about.rstrip('.')}. Default is '{rng.choice(examples)}'."
    return schema | {"description": about} if about else schema


def _name(name: str, rng: random.Random) -> str:
    words = words_of(name).split()
    if rng.random() < 0.3:
        words = [rng.choice(next((s for s in _SYNONYMS if w in s), [w])) for w in words]
    verb, rest = words[0], words[1:]
    styles = [name, "_".join(words), "_".join(words)]
    if rest:
        styles += [f"{'_'.join(rest)}.{verb}", f"{rest[0]}.{'_'.join([verb, *rest[1:]])}"]
    return rng.choice(styles)


def _snake(key: str) -> str:
    return "_".join(words_of(key).split())


def _camel(key: str) -> str:
    first, *rest = words_of(key).split()
    return first + "".join(map(str.capitalize, rest))


def reworded(request: Request, rng: random.Random) -> Request:
    """Sometimes turn Seal-Tools's formal orders into direct questions, as people ask them."""
    text = request.text
    if (found := _INTRODUCTION.match(text)) and rng.random() < 0.5:
        values = [str(value).lower() for call in request.calls for value in call.values()]
        if not any(value in found[0].lower() for value in values):
            text = text[found.end() :]
    if (found := _ORDER.match(text)) and rng.random() < 0.6:
        text = rng.choice(_QUESTIONS).format(found[1]) + text[found.end() :]
    return replace(request, text=text)


def contrasting(request: Request, rng: random.Random) -> tuple[Request, Request | None]:
    """Return the request, and if possible a twin that states more or fewer optional arguments."""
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
    """Cut a phrase such as "in the year 2010". The first value is the subject, so it stays."""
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
