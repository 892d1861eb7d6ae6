"""Worked examples for few-shot prompting, as earlier turns of the conversation."""

import random
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Example, Message
from feasible_mass.data.checks import reference_problem, user_texts
from feasible_mass.data.evaluation_set import EvaluationSet
from feasible_mass.data.messages import assistant_turn
from feasible_mass.grammar.grounding.names import with_names


def choose_shots(pool: Sequence[Example], data: EvaluationSet, count: int) -> list[Example]:
    """Return shots of each tool in turn, and of plain replies where those are allowed. They are
    drawn at random: shots that are chosen for their many arguments teach a model to invent some."""
    offered = {name for example in data.eligible for name in example.schemas}
    fitting = _fitting([each for each in pool if each.has_reference], data, count)
    if len(alike := [each for each in fitting if each.form == data.examples[0].form]) >= count:
        fitting = alike
    own = [each for each in fitting if {call.name for call in each.calls} <= offered]
    if len(own) >= count and any(each.calls for each in own):
        fitting = own
    elif offered and all(example.schemas.keys() == offered for example in data.eligible):
        raise InputError(
            f"{data.source}: too few of the examples for shots, such as {fitting[0].source}, use "
            "its tools. Pass your training data as --shots_from."
        )
    by_tool: dict[str, list[Example]] = {}
    for example in random.Random(0).sample(fitting, len(fitting)):
        by_tool.setdefault(example.calls[0].name if example.calls else "", []).append(example)
    rounds = zip_longest(*by_tool.values())
    return [shot for each in rounds for shot in each if shot][:count]


def _fitting(pool: Sequence[Example], data: EvaluationSet, count: int) -> list[Example]:
    evaluated = {text for example in data.eligible for text in user_texts(example)}
    fitting = [
        each
        for each in pool
        if [m["role"] for m in each.messages if m["role"] != "system"] == ["user"]
        and bool(each.form) == bool(data.examples[0].form)
        and data.rules.allow(each)
        and evaluated.isdisjoint(user_texts(each))
        and not reference_problem(each)
    ]
    if len(fitting) < count:
        raise InputError(
            f"{data.source}: only {len(fitting)} examples can serve as its {count} shots. They "
            "need one user turn, a valid reference of the same kind, and a query that is not "
            "evaluated. Pass others as --shots_from, or lower --shots."
        )
    return fitting


def with_shots(example: Example, shots: list[Example]) -> Example:
    start = int(example.messages[0]["role"] == "system")
    turns = [turn for shot in shots for turn in _turns(shot, example)]
    return replace(example, messages=example.messages[:start] + turns + example.messages[start:])


def _turns(shot: Example, example: Example) -> list[Message]:
    """Return the shot's two turns. Its own tool and system message go into the first."""
    called = {call.name for call in shot.calls}
    tools = [t["function"] for t in shot.tools if t not in example.tools]
    lines = [
        f"For this request only, use the tool {strict_json.dumps(tool)}"
        for tool in tools
        if tool["name"] in called
    ]
    *system, last = shot.messages
    lines += [message["content"] for message in system if message not in example.messages]
    request = Message(role="user", content="\n".join([*lines, last["content"]]))
    return [request, assistant_turn(with_names(shot.calls, shot), "" if shot.calls else shot.text)]
