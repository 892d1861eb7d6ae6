"""Derives conversations from templates, by rule. Each function returns the turns to learn, or none
if its rule does not fit the template."""

from collections.abc import Callable
from dataclasses import replace

from feasible_mass.core.records import Example, Message
from feasible_mass.data.conversations import whole
from feasible_mass.data.messages import assistant_turn
from feasible_mass.data.seeds.growth import Growth, as_example, with_author
from feasible_mass.data.seeds.templates import Mention, Template
from feasible_mass.data.seeds.wording import bare
from feasible_mass.data.synthetic.pools import words_of
from feasible_mass.data.synthetic.tool_specs import read_yaml


def asked(template: Template, growth: Growth) -> list[Example]:
    """Leave a required argument out, ask for it, and call once the user has answered."""
    mentions = askable(template, growth)
    if not mentions or growth.values.is_frozen(template):
        return []
    mention = growth.rng.choice(mentions)
    if not (opening := template.without(mention) or _with_something(template, mention, growth)):
        return []
    clause, question = template.clause(mention), question_for(mention)
    first = replace(as_example(growth.wording.varied(opening)), calls=[], text=question)
    answer = _pick("answers", growth).format(mention.text)
    if clause and growth.rng.random() < 0.5:
        answer = (clause.lead + mention.text + clause.trail).strip(", ")
    return [first, followed(first, answer, as_example(template), growth)]


def askable(template: Template, growth: Growth) -> list[Mention]:
    """Return the mentions that a user would be asked for, if the request lacked them."""
    required = template.seed.schemas[template.calls[0].name].get("required", ())
    mentions = (each for each in template.mentions if each.place.keys[0] in required)
    return [each for each in mentions if each.place not in growth.never_asked]


def question_for(mention: Mention) -> str:
    name = words_of(mention.place.keys[0])
    is_a_unit = name in read_yaml("wording")["units"].split()
    return f"How many {name}?" if is_a_unit else f"Which {name} should I use?"


def corrected(template: Template, growth: Growth) -> list[Example]:
    """Make the call, and make it again with one value changed."""
    if not template.mentions:
        return []
    old = growth.rng.choice(template.mentions)
    new = growth.values.other(old, template)
    if new.value in [each.value for each in template.mentions]:
        return []
    kinds = [(type(each.value), growth.values.kind(each.place)) for each in template.mentions]
    is_clear = len({*kinds}) == len(kinds) and growth.rng.random() < 0.7
    words = _pick("corrections" if is_clear else "named_corrections", growth)
    words = words.format(new.text, new=new.text, old=old.text)
    first = as_example(growth.wording.varied(template))
    return [first, followed(first, words, as_example(template.swapped(old, new)), growth)]


def joined(template: Template, growth: Growth) -> list[Example]:
    """Ask for two things at once."""
    other = _another(growth)
    if other.calls == template.calls or not _are_alike(template, other):
        return []
    request = bare(template).request + _pick("joins", growth) + bare(other).request
    both = replace(template, parts=(request,), calls=template.calls + other.calls)
    return [with_author(as_example(both), other.seed)]


def moved_on(template: Template, growth: Growth) -> list[Example]:
    """Ask for something new after a call, so that not every second turn is a correction."""
    if not _are_alike(template, other := _another(growth)):
        return []
    first, second = (as_example(growth.wording.varied(each)) for each in (template, other))
    return [first, followed(first, second.messages[-1]["content"], second, growth)]


PLOTS: dict[Callable[[Template, Growth], list[Example]], float] = {  # with each one's share
    asked: 0.12,
    corrected: 0.03,
    joined: 0.03,
    moved_on: 0.02,
}


def followed(first: Example, words: str, then: Example, growth: Growth) -> Example:
    """Return the turn in which the user says `words` after `first`, and `then`'s calls are due.
    The results are made up, so the replies to them are only history."""
    messages = whole(first)
    if first.calls:
        result, reply = growth.rng.choice(read_yaml("wording")["results"])
        messages += [Message(role="tool", content=result) for _ in first.calls]
        messages.append(assistant_turn([], reply))
    return replace(
        with_author(then, first), messages=[*messages, Message(role="user", content=words)]
    )


def _with_something(template: Template, mention: Mention, growth: Growth) -> Template | None:
    """Turn "play Low Tide" into "play something"."""
    at, (before, after) = template.parts.index(mention), template.around(mention)
    is_object = before.endswith(" ") and not before.endswith((" the ", " a ", " an ", " my "))
    if not (is_object and growth.values.is_free_text(mention.place)):
        return None
    if not template.is_whole_argument(mention):
        return None
    vague = {"person": "someone", "city": "somewhere", "when": "sometime"}
    word = vague.get(growth.values.kind(mention.place) or "", "something")
    return template.spliced(
        (*template.parts[: at - 1], before + word + after, *template.parts[at + 2 :])
    )


def _another(growth: Growth) -> Template:
    return growth.template(growth.rng.choice([tool for tool in growth.by_tool if tool]))


def _are_alike(one: Template, other: Template) -> bool:
    """Return whether both seeds have the same tools, catalogues and system text."""
    a, b = one.seed, other.seed
    return (a.tools, a.catalogs, a.messages[:-1]) == (b.tools, b.catalogs, b.messages[:-1])


def _pick(wordings: str, growth: Growth) -> str:
    return str(growth.rng.choice(read_yaml("wording")[wordings]))
