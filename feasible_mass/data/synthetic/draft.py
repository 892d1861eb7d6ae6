"""`draft`: generates training examples from tools alone, with no model.

It draws valid arguments from each schema, and words a request from the tool's name or description.
Of ten examples, eight make one call, one makes two, and one makes none. No person wrote them, so
never evaluate on them.
"""

import random
import re
from functools import partial

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError, located, notice_once
from feasible_mass.core.records import Call, Example, Function, Tool
from feasible_mass.data.synthetic import PREFIX
from feasible_mass.data.synthetic.pools import words_of
from feasible_mass.data.synthetic.requests import is_an_order, request_for
from feasible_mass.data.synthetic.tool_specs import read_yaml
from feasible_mass.data.synthetic.values import ValuePools, Values
from feasible_mass.grammar.schema.simple import simplified
from feasible_mass.grammar.schema.validity import call_problem

_CALL_COUNTS = (1, 1, 1, 1, 2, 1, 1, 1, 1, 0)  # cycled through for each tool
_TRIES = 50
_QUESTION = re.compile(r"(who|why|which|where|when|what|how)\b(?!.*\b(I|my|on)\b)")
_CONTENT = re.compile(r"\b(?!wh|does|many)\w{4,}")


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
    calls = [call for each in asked if (call := drawn_call(each["function"], pools, rng))]
    if len(calls) < len(asked):
        return None
    calls = calls[:1] if calls[0] == calls[-1] else calls
    if max_tools:
        offered = offered if count else offered[1:] or [rng.choice(others)]
        rng.shuffle(offered)
    parts = [request_for(each["function"], c, rng) for each, c in zip(asked, calls, strict=False)]
    request = rng.choice(phrasings["joins"]).join(parts)
    if is_an_order(request):
        request = rng.choice(phrasings["frames"]).format(request)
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


def drawn_call(function: Function, pools: ValuePools, rng: random.Random) -> Call | None:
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
