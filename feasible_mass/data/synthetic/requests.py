"""Words a request for a call from its tool's definition alone.

The description gives the order, as in "check the balance of a bank account", and each argument's
name and kind give its clause: "in Oslo", "for 5 minutes", "from savings".
"""

import random
import re
from typing import Any

from feasible_mass.core import strict_json
from feasible_mass.core.records import Call, Function
from feasible_mass.data.synthetic.pools import hinted, words_of
from feasible_mass.data.synthetic.tool_specs import read_yaml

_ABOUT_THE_TOOL = re.compile(
    r"^(?:(?:use|call)(?: this(?: \w+)?)? (?:to|when|if)"
    r"|(?:this|a) (?:tool|function)(?: to| that)?)?"
    r"\s*(?:(?:the )?user (?:wants|asks|needs|would like) to )?",
    re.IGNORECASE,
)
_LOOKUPS = ("get", "fetch", "retrieve", "return")
_NAMED = ("with the {name} {value}", "with {value} as the {name}", "with {name} {value}")
_LONGEST_ORDER = 12  # words


def request_for(function: Function, call: Call, rng: random.Random) -> str:
    """Return a request in lower case, with no courtesy. Strings and numbers are verbatim."""
    order, keys = _order(function, rng), list(call.arguments)
    if order.endswith("?"):
        order, ending = order[:-1], "?"
    else:
        ending = ""
    clauses = []
    for key in rng.sample(keys, len(keys)):
        value, name = call.arguments[key], re.escape(words_of(key).removesuffix(" name"))
        slot = re.search(rf"\b(?:an?|the) (?:given |specific |specified )?{name}\b(?! of)", order)
        choice = re.search(
            rf"\b({re.escape(str(value))} or \w+|\w+ or {re.escape(str(value))})\b", order
        )
        if choice and isinstance(value, str):  # "turn a light on or off"
            order = order[: choice.start()] + value + order[choice.end() :]
        elif slot and isinstance(value, str) and hinted([words_of(key)], "strings") and value:
            order = order[: slot.start()] + _stated(value, rng) + order[slot.end() :]
        else:
            clauses.append(clause_for(key, value, rng).replace("{}", _enclosed(value, rng)))
    said = order
    for clause in clauses:
        is_second = clause.startswith("with ") and " with " in said
        said += f" and {clause.removeprefix('with ')}" if is_second else f" {clause}"
    return said + ending


def is_an_order(request: str) -> bool:
    return request.partition(" ")[0].lower() in read_yaml("wording")["verbs"].split()


def clause_for(key: str, value: Any, rng: random.Random) -> str:
    """Return the words that bring in an argument, with `{}` for its value."""
    words, name = read_yaml("wording"), words_of(key)
    first, *_, last = name.split() * 2
    if isinstance(value, bool):
        return f"{'with' if value else 'without'} {re.sub('^(is|has|include|with|use) ', '', name)}"
    if not isinstance(value, dict | list) and rng.random() < 0.85:
        if isinstance(value, str) and value in ("on", "off", "up", "down"):
            return "{}"
        if lead := first if first in ("from", "to") else words["named_leads"].get(first):
            return f"{lead} {{}}"
        if not isinstance(value, str) and last in words["units"].split():
            return f"{'to' if last in ('degrees', 'percent') else 'for'} {{}} {last}"
        if isinstance(value, str) and (lead := words["leads"].get(hinted([name], "strings"))):
            return f"{lead} {{}}"
        if last in ("type", "kind") and first != last:
            return f"for the {{}} {first}"
    return rng.choice(_NAMED).format(name=name.replace("{", "").replace("}", ""), value="{}")


def _order(function: Function, rng: random.Random) -> str:
    words, name = read_yaml("wording"), words_of(function["name"])
    for names, requests in words["moves"].items():
        is_a_move = {*names.split()} & {*name.split()} and (
            "human" in names or not is_an_order(name)
        )
        if is_a_move and not function["parameters"].get("required"):
            return str(rng.choice(requests))
    sentence = re.split(r"[.;(](?:\s|$)|\n| \(", str(function.get("description", "")).strip())[0]
    verb, _, rest = _ABOUT_THE_TOOL.sub("", sentence).partition(" ")
    stems = (verb.lower(), verb.lower()[:-1], verb.lower()[:-2])
    rest = re.sub(r"\bthe user\b", "me", re.sub(r"\b(the|a) user's( own)?", "my", rest))
    described = [f"{stem} {rest}".strip() for stem in stems if is_an_order(stem)][:1]
    described = [each for each in described if len(each.split()) <= _LONGEST_ORDER]
    order = described[0] if described and rng.random() < 0.6 else _from_the_name(name, rng)
    verb, _, rest = order.partition(" ")
    if verb in _LOOKUPS and rest and rng.random() < 0.7:
        return str(rng.choice(words["lookups"]).format(rest))
    return order


def _from_the_name(name: str, rng: random.Random) -> str:
    """`set_timer` and `timer_set` give "set a timer", and `weather` gives "get the weather"."""
    words = name.split()
    verb = next(filter(is_an_order, words), None)
    if not (things := [each for each in words if each != verb]):
        return name
    if things[0] in ("to", "on", "off", "up", "down", "for", "in", "by"):
        return " ".join([verb or "", *things]).strip()
    is_new = verb in ("create", "add", "send", "book", "set", "make", "schedule", "start", "play")
    article = "an" if things[0][0] in "aeio" else "a"
    articles = (article, "the") if is_new and not things[-1].endswith("s") else ("the", "my")
    return f"{verb or 'get'} {rng.choice(articles)} {' '.join(things)}"


def _stated(value: Any, rng: random.Random) -> str:
    if isinstance(value, dict) and value:
        clauses = [f"{words_of(key)} {_enclosed(child, rng)}" for key, child in value.items()]
        return _listed(rng.sample(clauses, len(clauses)))
    if isinstance(value, list) and value:
        return _listed([_enclosed(item, rng) for item in value])
    if isinstance(value, bool):
        return rng.choice((("off", "on"), ("false", "true"), ("disabled", "enabled")))[value]
    if isinstance(value, str):
        needs_quotes = value != value.strip() or not value
        return f'"{value}"' if needs_quotes or (" " in value and rng.random() < 0.2) else value
    return strict_json.dumps(value)


def _enclosed(value: Any, rng: random.Random) -> str:
    """Put an object in brackets."""
    return f"({_stated(value, rng)})" if isinstance(value, dict) and value else _stated(value, rng)


def _listed(parts: list[str]) -> str:
    return f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else parts[0]
