"""Whether an output is valid, and whether it is correct."""

from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from feasible_mass.data.schemas import call_problem, items_of, properties_of
from feasible_mass.formats.syntax import Syntax, find_calls
from feasible_mass.records import Call, Example, Json, Judgement, Output, ToolChoice
from feasible_mass.scoring.bfcl_rules import matches_answer

CALL_IN_A_REPLY = "a call that is not in the form asked for"
_ABSENT = object()


def judge(example: Example, output: Output, syntax: Syntax, tool_choice: ToolChoice) -> Judgement:
    found = find_calls(output.output)
    tried = bool(found) or syntax.tries_to_call(output.output)
    lenient = is_correct(found, example) and (bool(found) or not tried)
    if output.finish_reason == "length":
        return Judgement(False, False, lenient, tried, "cut at the token limit")
    try:
        calls = syntax.parse(output.output)
    except ValueError as error:
        return Judgement(False, False, lenient, tried, f"does not parse: {error}")
    if found and not calls:
        return Judgement(False, False, lenient, tried, CALL_IN_A_REPLY)
    problem = call_problem(calls, example.schemas)
    if not calls and tool_choice == "required":
        problem = "a plain reply where a call is required"
    correct = is_correct(calls, example)
    return Judgement(problem is None, correct, correct or lenient, tried, problem)


def is_correct(calls: list[Call], example: Example) -> bool:
    """As multisets: some pairing of the calls with the reference's matches throughout."""
    schemas = example.schemas
    if len(calls) != len(example.answers or example.calls):
        return False
    if not calls:
        return True
    if example.answers:
        table = [[matches_answer(c, answer, schemas) for answer in example.answers] for c in calls]
    else:
        table = [[_same_call(c, reference, schemas) for reference in example.calls] for c in calls]
    matches = np.array(table)
    return bool(matches[linear_sum_assignment(matches, maximize=True)].all())


def _same_call(call: Call, reference: Call, schemas: dict[str, Json]) -> bool:
    schema = schemas.get(call.name, {})
    return call.name == reference.name and _equal(
        call.arguments, reference.arguments, schema, schema
    )


def _equal(a: Any, b: Any, schema: Any, root: Json) -> bool:
    """1 equals 1.0 but not true, and a key that is left out equals its default."""
    if isinstance(a, dict) and isinstance(b, dict):
        properties = properties_of(schema, root, a | b)
        for key in a | b:
            child = properties.get(key)
            default = child.get("default", _ABSENT) if isinstance(child, dict) else _ABSENT
            if not _equal(a.get(key, default), b.get(key, default), child, root):
                return False
        return True
    if isinstance(a, list) and isinstance(b, list):
        items = items_of(schema, root)
        return len(a) == len(b) and all(
            _equal(x, y, items, root) for x, y in zip(a, b, strict=True)
        )
    return isinstance(a, bool) == isinstance(b, bool) and a == b
