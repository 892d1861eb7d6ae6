"""Holds calls against an example's reference, and says in what way they differ."""

from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from feasible_mass.records import Call, ErrorKind, Example, Json
from feasible_mass.schemas.structure import items_of, properties_of, shapes_of
from feasible_mass.scoring.bfcl_rules import matches_answer, needed_keys
from feasible_mass.scoring.marks import Place

_ABSENT = object()
_MILDEST_FIRST: tuple[ErrorKind | None, ...] = (
    *(None, "wrong_argument", "extra_argument", "missing_argument", "wrong_tool"),
)


def mismatch(calls: list[Call], example: Example) -> ErrorKind | None:
    """None if some pairing of the calls with the reference's matches throughout. Otherwise the
    worst fault of the best pairing."""
    if len(calls) != len(example.answers or example.calls):
        return "call_count"
    if not calls:
        return None
    if example.answers:
        kinds = [[_against_answer(c, each, example) for each in example.answers] for c in calls]
    else:
        kinds = [[_against_call(c, each, example) for each in example.calls] for c in calls]
    ranks = np.array([list(map(_MILDEST_FIRST.index, row)) for row in kinds])
    return _MILDEST_FIRST[ranks[linear_sum_assignment((len(calls) + 1.0) ** ranks)].max()]


def _against_answer(call: Call, answer: Json, example: Example) -> ErrorKind | None:
    if call.name not in answer or (schema := example.schemas.get(call.name)) is None:
        return "wrong_tool"
    place = Place(example.marks, call.name)
    given, expected = place.folded(call.arguments), place.folded(answer[call.name])
    if matches_answer(Call(call.name, given), {call.name: expected}, example.schemas):
        return None
    if {*needed_keys(expected), *schema.get("required", [])} - given.keys():
        return "missing_argument"
    return "extra_argument" if given.keys() - expected.keys() else "wrong_argument"


def _against_call(call: Call, reference: Call, example: Example) -> ErrorKind | None:
    if call.name != reference.name:
        return "wrong_tool"
    schema, place = example.schemas.get(call.name, {}), Place(example.marks, call.name)
    if not (keys := _differing_keys(call.arguments, reference.arguments, schema, schema, place)):
        return None
    if keys - call.arguments.keys():
        return "missing_argument"
    return "extra_argument" if keys - reference.arguments.keys() else "wrong_argument"


def _differing_keys(a: Json, b: Json, schema: Any, root: Json, place: Place) -> set[str]:
    """A key that is left out equals its default."""
    properties, keys = properties_of(schema, root, a | b), set()
    for key in a | b:
        child = properties.get(key)
        default = next((s["default"] for s in shapes_of(child, root) if "default" in s), _ABSENT)
        if not _equal(a.get(key, default), b.get(key, default), child, root, place.under(key)):
            keys.add(key)
    return keys


def _equal(a: Any, b: Any, schema: Any, root: Json, place: Place) -> bool:
    """1 equals 1.0 but not true."""
    if isinstance(a, dict) and isinstance(b, dict):
        return not _differing_keys(a, b, schema, root, place)
    if isinstance(a, list) and isinstance(b, list):
        items = items_of(schema, root)
        return len(a) == len(b) and all(
            _equal(x, y, items, root, place) for x, y in zip(a, b, strict=True)
        )
    return isinstance(a, bool) == isinstance(b, bool) and place.folded(a) == place.folded(b)
