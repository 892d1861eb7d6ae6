"""Worked examples for few-shot prompting, as earlier turns of the conversation."""

import random
from collections.abc import Sequence
from dataclasses import replace

from feasible_mass import strict_json
from feasible_mass.data.messages import assistant_turn
from feasible_mass.data.survey import reference_problem, user_texts
from feasible_mass.errors import InputError
from feasible_mass.records import Example, Json
from feasible_mass.scoring.evaluation_set import EvaluationSet


def choose_shots(pool: Sequence[Example], data: EvaluationSet, count: int) -> list[Example]:
    """From the shorter half of those that suit the file. They are the same for all its examples."""
    asked = {text for example in data.eligible for text in user_texts(example)}
    forms = [example.form for example in data.examples]
    fitting = [
        each
        for each in pool
        if each.has_structured_reference
        and [m["role"] for m in each.messages if m["role"] != "system"] == ["user"]
        and each.form in forms
        and data.rules.allow(each)
        and asked.isdisjoint(user_texts(each))
        and not reference_problem(each)
    ]
    if len(fitting) < count:
        raise InputError(
            f"{data.source}: only {len(fitting)} examples can serve as its {count} shots. They "
            "need one user turn, a valid reference of the same kind, and a query that is not "
            "evaluated. Pass others as --shots_from, or lower --shots."
        )
    fitting.sort(key=lambda each: len(strict_json.dumps(_turns(each, {}))))
    return random.Random(0).sample(fitting[: max(count, len(fitting) // 2)], count)


def with_shots(example: Example, shots: list[Example]) -> Example:
    start = int(example.messages[0]["role"] == "system")
    turns = [turn for shot in shots for turn in _turns(shot, example.schemas)]
    return replace(example, messages=example.messages[:start] + turns + example.messages[start:])


def _turns(shot: Example, offered: dict[str, Json]) -> list[Json]:
    """A tool that only the shot has stands in the shot's own turn."""
    unknown = {call.name for call in shot.calls} - offered.keys()
    tools = [tool["function"] for tool in shot.tools if tool["function"]["name"] in unknown]
    lines = [f"For this request only, use the tool {strict_json.dumps(tool)}" for tool in tools]
    request = {"role": "user", "content": "\n".join([*lines, shot.messages[-1]["content"]])}
    return [request, assistant_turn(shot.calls, "" if shot.calls else shot.text)]
