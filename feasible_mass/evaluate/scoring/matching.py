"""Holds calls against an example's reference, and says in what way they differ."""

from collections.abc import Set
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
from scipy.optimize import linear_sum_assignment

from feasible_mass.core.records import Call, ErrorKind, Example, Json, MatchRules, Schema
from feasible_mass.evaluate.scoring.bfcl_rules import keys_unlike_answer
from feasible_mass.evaluate.scoring.match_rules import ArgumentPath
from feasible_mass.grammar.grounding.names import with_ids
from feasible_mass.grammar.schema.structure import items_of, properties_of, shapes_of

_ABSENT = object()
_MILDEST_FIRST: tuple[ErrorKind | None, ...] = (
    *(None, "wrong_argument", "extra_argument", "missing_argument", "wrong_tool"),
)


class Difference(NamedTuple):
    """How one call differs from the reference call that it is paired with."""

    kind: ErrorKind | None
    keys: Set[str] = frozenset()  # the arguments that are wrong, missing or extra
    extra: Set[str] = frozenset()


def mismatch(calls: list[Call], example: Example) -> ErrorKind | None:
    """Return the worst error in the best pairing with the reference's calls, or None."""
    if len(calls) != len(example.answers or example.calls):
        return "call_count"
    kinds = (difference.kind for difference in differences(calls, example).values())
    return max(kinds, key=_MILDEST_FIRST.index, default=None)


def differences(calls: list[Call], example: Example) -> dict[int, Difference]:
    """Return each call's difference in the best pairing, by its index. A call too many has none."""
    return {call: difference for call, _, difference in pairing(calls, example)}


def pairing(calls: list[Call], example: Example) -> list[tuple[int, int, Difference]]:
    """Return the best pairs, each as a call's index, a reference call's, and their difference."""
    if not (calls and (example.answers or example.calls)):
        return []
    calls = with_ids(calls, example)
    if example.answers:
        table = [[_against_answer(c, each, example) for each in example.answers] for c in calls]
    else:
        table = [[_against_call(c, each, example) for each in example.calls] for c in calls]
    ranks = np.array([[_MILDEST_FIRST.index(each.kind) for each in row] for row in table])
    keys = np.array([[len(each.keys) for each in row] for row in table])
    # The wrong keys only break ties.
    pairs = linear_sum_assignment((len(calls) + 1.0) ** ranks + keys / (keys.sum() + 1))
    return [(int(call), int(other), table[call][other]) for call, other in zip(*pairs, strict=True)]


def _against_answer(call: Call, answer: Json, example: Example) -> Difference:
    if call.name not in answer or (schema := example.schemas.get(call.name)) is None:
        return Difference("wrong_tool")
    place = ArgumentPath(example.match_rules, call.name)
    given, expected = place.normalised(call.arguments), place.normalised(answer[call.name])
    return _difference(keys_unlike_answer(given, expected, schema), given, expected)


def _against_call(call: Call, reference: Call, example: Example) -> Difference:
    if call.name != reference.name:
        return Difference("wrong_tool")
    schema, place = example.schemas.get(call.name, {}), ArgumentPath(example.match_rules, call.name)
    keys = _differing_keys(call.arguments, reference.arguments, schema, schema, place)
    return _difference(keys, call.arguments, reference.arguments)


def _difference(keys: set[str], given: Json, expected: Json) -> Difference:
    if not keys:
        return Difference(None)
    extra = keys - expected.keys()
    if keys - given.keys():
        return Difference("missing_argument", keys, extra & given.keys())
    return Difference("extra_argument" if extra else "wrong_argument", keys, extra)


def _differing_keys(a: Json, b: Json, schema: Any, root: Schema, place: ArgumentPath) -> set[str]:
    """Return the keys whose values differ. One that is left out equals its default."""
    properties, keys = properties_of(schema, root, a | b), set()
    for key in a | b:
        child = properties.get(key)
        default = next((s["default"] for s in shapes_of(child, root) if "default" in s), _ABSENT)
        if not _equal(a.get(key, default), b.get(key, default), child, root, place.under(key)):
            keys.add(key)
    return keys


def is_equal(a: Any, b: Any) -> bool:
    return _equal(a, b, {}, {}, ArgumentPath(MatchRules(), ""))


def _equal(a: Any, b: Any, schema: Any, root: Schema, place: ArgumentPath) -> bool:
    """Say whether two values are equal. 1 equals 1.0 but not true."""
    if isinstance(a, dict) and isinstance(b, dict):
        return not _differing_keys(a, b, schema, root, place)
    if isinstance(a, list) and isinstance(b, list):
        items = items_of(schema, root)
        return len(a) == len(b) and all(
            _equal(x, y, items, root, place) for x, y in zip(a, b, strict=True)
        )
    if isinstance(a, str) and isinstance(b, str):  # an accent may be a character of its own
        a, b = normalize("NFC", a), normalize("NFC", b)
    return isinstance(a, bool) == isinstance(b, bool) and place.normalised(a) == place.normalised(b)
