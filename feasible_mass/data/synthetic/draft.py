"""`draft`: generates training examples from tools alone, with no model.

It draws valid arguments from each schema, and words a request from the tool's name or description.
Of ten examples, eight make one call, one makes two, and one makes none. They are stilted, so never
evaluate on them.
"""

import random
import re
from functools import partial
from typing import Any

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError, located, notice_once
from feasible_mass.core.records import Call, Example, Function, Tool
from feasible_mass.data.synthetic import PREFIX
from feasible_mass.data.synthetic.tool_specs import read_yaml
from feasible_mass.data.synthetic.values import ValuePools, Values, words_of
from feasible_mass.grammar.schema.simple import simplified
from feasible_mass.grammar.schema.validity import call_problem

_CALL_COUNTS = (1, 1, 1, 1, 2, 1, 1, 1, 1, 0)  # cycled through for each tool
_TRIES = 50
_CLAUSES = (
    "{name} {value}",
    "the {name} set to {value}",
    "{value} as the {name}",
    "{name}: {value}",
)
_QUESTION = re.compile(r"(who|why|which|where|when|what|how)\b(?!.*\b(I|my|on)\b)")
_CONTENT = re.compile(r"\b(?!wh|does|many)\w{4,}")
_LINKS = (" with ", ", using ", " for ")


def generate_examples(
    tools: list[Tool],
    per_tool: int,
    max_tools: int | None,
    seed: int,
    pools: ValuePools | None = None,
) -> list[Example]:
    """Return `per_tool` examples for each tool. Each offers up to `max_tools` tools, or all of them
    if that is None. `pools` holds the user's own values, by `tool.argument`.
    """
    rng, examples = random.Random(seed), []
    draw = partial(_example, tools=tools, max_tools=max_tools, pools=pools or {}, rng=rng)
    for tool in tools:
        name = tool["function"]["name"]
        with located(f"tool {name!r}"):
            made = [example for n in range(per_tool) if (example := draw(tool, n))]
        examples += made
        if len(made) < per_tool:
            notice_once(f"Tool {name!r} gets only {len(made)} examples: few calls fit its schema.")
    if not any(example.calls for example in examples):
        raise InputError("no valid call could be drawn. Simplify the schemas, or write examples.")
    rng.shuffle(examples)
    return examples


def _example(
    tool: Tool,
    number: int,
    *,
    tools: list[Tool],
    max_tools: int | None,
    pools: ValuePools,
    rng: random.Random,
) -> Example | None:
    phrasings, name = read_yaml("phrasings")["train"], tool["function"]["name"]
    others = [other for other in tools if other is not tool]
    offered = tools
    if max_tools:
        offered = [tool, *rng.sample(others, min(len(others), rng.randrange(max_tools)))]
    count = _CALL_COUNTS[number % len(_CALL_COUNTS)] if others or not max_tools else 1
    asked = [tool, rng.choice(offered)] if count == 2 else [tool]
    calls = [call for each in asked if (call := _call(each["function"], pools, rng))]
    if len(calls) < len(asked):
        return None
    calls = calls[:1] if calls[0] == calls[-1] else calls
    if max_tools:
        offered = offered if count else offered[1:] or [rng.choice(others)]
        rng.shuffle(offered)
    parts = [_request(each["function"], c, rng) for each, c in zip(asked, calls, strict=False)]
    request = rng.choice(phrasings["frames"]).format(rng.choice(phrasings["joins"]).join(parts))
    if not (count or max_tools):  # every tool is offered, so ask for something unrelated
        request = rng.choice(_general_questions(tools))
    return Example(
        id=f"draft-{name}-{number + 1}",
        messages=[{"role": "user", "content": request[0].upper() + request[1:]}],
        tools=offered,
        calls=calls if count else [],
        text="" if count else rng.choice(phrasings["refusals"]),
        source=f"{PREFIX}{name}",
        synthetic=True,
    )


def _general_questions(tools: list[Tool]) -> list[str]:
    """Return general-knowledge questions that share no word stem with any tool."""
    notice_once(
        "A tenth of the examples are general questions, with a refusal as their reference. If a "
        "tool of yours answers such questions, as a web search does, remove those."
    )
    stems = {word[:4] for word in words_of(strict_json.dumps(tools)).split()}
    questions = [each for each in read_yaml("assistant")["unserved"] if _QUESTION.match(each)]
    apart = [q for q in questions if stems.isdisjoint(w[:4] for w in _CONTENT.findall(q.lower()))]
    return apart or ["who are you"]


def _call(function: Function, pools: ValuePools, rng: random.Random) -> Call | None:
    """Draw a valid call. Retry if it breaks a rule that the simplified schema leaves out."""
    name, schema = function["name"], function["parameters"]
    if (simple := simplified(schema).schema) is None:
        return None
    for _ in range(_TRIES):
        try:
            call = Call(name, Values(simple, rng, pools).draw(simple, path=name))
        except RecursionError:
            return None
        if not call_problem([call], {name: schema}):
            return call
    return None


def _request(function: Function, call: Call, rng: random.Random) -> str:
    task = words_of(call.name)
    sentence = re.split(r"\.(?:\s|$)|\n", str(function.get("description", "")).strip())[0]
    if sentence and len(sentence) < 120 and rng.random() < 0.6:
        task = sentence[0].lower() + sentence[1:]
    return task + (rng.choice(_LINKS) + _stated(call.arguments, rng) if call.arguments else "")


def _stated(value: Any, rng: random.Random) -> str:
    """Return the value in words. Strings and numbers are verbatim, to teach copying."""
    if isinstance(value, dict) and value:
        clauses = [_clause(key, child, rng) for key, child in value.items()]
        return _listed(rng.sample(clauses, len(clauses)))
    if isinstance(value, list) and value:
        return _listed([_enclosed(item, rng) for item in value])
    if isinstance(value, bool):
        return rng.choice((("off", "on"), ("false", "true"), ("disabled", "enabled")))[value]
    if isinstance(value, str):
        return f'"{value}"' if rng.random() < 0.3 or value != value.strip() or not value else value
    return strict_json.dumps(value)


def _clause(key: str, value: Any, rng: random.Random) -> str:
    return rng.choice(_CLAUSES).format(name=words_of(key), value=_enclosed(value, rng))


def _enclosed(value: Any, rng: random.Random) -> str:
    """Put an object, or a list of several items, in brackets."""
    if (isinstance(value, dict) and value) or (isinstance(value, list) and len(value) > 1):
        return f"({_stated(value, rng)})"
    return _stated(value, rng)


def _listed(parts: list[str]) -> str:
    return f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else parts[0]
