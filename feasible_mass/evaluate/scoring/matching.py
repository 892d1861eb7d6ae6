"""Compares calls with an example's reference, and says how they differ.

Calls match as a multiset. Key order is free and list order counts, `1` equals `1.0` but not `true`
or `"1"`, strings are compared in Unicode's NFC, and an omitted argument equals its default.
Strings with the format of a date or a time are compared as values.

An example with BFCL's `answers` follows the leaderboard's checker instead, quirks included. The one
difference here is that parallel calls are paired optimally, where BFCL pairs them greedily.
"""

from collections.abc import Set
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
from scipy.optimize import linear_sum_assignment

from feasible_mass.core.records import (
    AnswerForm,
    Call,
    ErrorKind,
    Example,
    Json,
    MatchRules,
    Schema,
)
from feasible_mass.data.readers.datasets import OMITTED
from feasible_mass.grammar.grounding.arguments import Place
from feasible_mass.grammar.grounding.names import with_ids
from feasible_mass.grammar.schema.dates import value_of
from feasible_mass.grammar.schema.structure import items_of, properties_of, shapes_of

_ABSENT = object()
_MILDEST_FIRST = (None, "wrong_argument", "extra_argument", "missing_argument", "wrong_tool")
_BFCL_TYPES = {"integer": int, "number": float, "boolean": bool, "array": list, "object": dict}
_BFCL_IGNORES = str.maketrans("'", '"', " ,./-_*^")


class Difference(NamedTuple):
    """How one call differs from the reference call that it is paired with."""

    kind: ErrorKind | None
    keys: Set[str] = frozenset()  # the arguments that are wrong, missing or extra
    extra: Set[str] = frozenset()


@dataclass(frozen=True)
class _Path:
    """The position of a value in a call. A list's items share the list's position."""

    rules: MatchRules
    tool: str
    keys: tuple[str, ...] = ()
    has_defaults: bool = True  # whether an omitted key equals its default

    def under(self, key: str) -> "_Path":
        return replace(self, keys=(*self.keys, key))

    def normalised(self, value: Any) -> Any:
        """Apply the match rules: all free text becomes equal, and caseless strings lose case."""
        if not any(self.rules):
            return value
        if isinstance(value, dict):
            return {key: self.under(key).normalised(child) for key, child in value.items()}
        if isinstance(value, list):
            return [self.normalised(item) for item in value]
        if not isinstance(value, str):
            return value
        place = Place(self.tool, self.keys)
        if value.strip() and place.is_within(self.rules.free_text):
            return "any text"
        return value.casefold() if place.is_within(self.rules.caseless) else value


def is_correct(calls: list[Call], example: Example) -> bool:
    return mismatch(calls, example) is None


def is_equal(a: Any, b: Any) -> bool:
    """Compare two JSON values with no schema and no match rules."""
    return _equal(a, b, {}, {}, _Path(MatchRules(), ""))


def is_same_answer(a: Any, b: Any, form: AnswerForm) -> bool:
    """Compare two values of the form's `answer_field`. Only its formats count, not its defaults."""
    schema = root = form.json_schema or {}
    for key in form.answer_field.split(".") if form.answer_field else ():
        schema = properties_of(schema, root, {}).get(key) or items_of(schema, root)
    return _equal(a, b, schema, root, _Path(MatchRules(), "", has_defaults=False))


def mismatch(calls: list[Call], example: Example) -> ErrorKind | None:
    """Return the worst error in the best pairing with the reference's calls, or None."""
    if len(calls) != len(example.answers or example.calls):
        return "call_count"
    kinds = (difference.kind for _, _, difference in pairing(calls, example))
    return max(kinds, key=_MILDEST_FIRST.index, default=None)


def pairing(calls: list[Call], example: Example) -> list[tuple[int, int, Difference]]:
    """Pair the calls with the reference's so that the worst error is as mild as possible.

    Each pair is (index of the call, index of the reference call, their difference).
    """
    if not (calls and (example.answers or example.calls)):
        return []
    calls = with_ids(calls, example)
    if example.answers:
        table = [[_against_answer(c, each, example) for each in example.answers] for c in calls]
    else:
        table = [[_against_call(c, each, example) for each in example.calls] for c in calls]
    ranks = np.array([[_MILDEST_FIRST.index(each.kind) for each in row] for row in table])
    keys = np.array([[len(each.keys) for each in row] for row in table])
    # The number of wrong keys only breaks ties.
    pairs = linear_sum_assignment((len(calls) + 1.0) ** ranks + keys / (keys.sum() + 1))
    return [(int(call), int(other), table[call][other]) for call, other in zip(*pairs, strict=True)]


def _against_call(call: Call, reference: Call, example: Example) -> Difference:
    if call.name != reference.name:
        return Difference("wrong_tool")
    schema, path = example.schemas.get(call.name, {}), _Path(example.match_rules, call.name)
    keys = _differing_keys(call.arguments, reference.arguments, schema, schema, path)
    return _difference(keys, call.arguments, reference.arguments)


def _difference(keys: set[str], given: Json, expected: Json) -> Difference:
    if not keys:
        return Difference(None)
    extra = keys - expected.keys()
    if keys - given.keys():
        return Difference("missing_argument", keys, extra & given.keys())
    return Difference("extra_argument" if extra else "wrong_argument", keys, extra)


def _differing_keys(a: Json, b: Json, schema: Any, root: Schema, path: _Path) -> set[str]:
    properties, keys = properties_of(schema, root, a | b), set()
    for key in a | b:
        child = properties.get(key)
        shapes = shapes_of(child, root) if path.has_defaults else []
        default = next((s["default"] for s in shapes if "default" in s), _ABSENT)
        if not _equal(a.get(key, default), b.get(key, default), child, root, path.under(key)):
            keys.add(key)
    return keys


def _equal(a: Any, b: Any, schema: Any, root: Schema, path: _Path) -> bool:
    if isinstance(a, dict) and isinstance(b, dict):
        return not _differing_keys(a, b, schema, root, path)
    if isinstance(a, list) and isinstance(b, list):
        items = items_of(schema, root)
        return len(a) == len(b) and all(
            _equal(x, y, items, root, path) for x, y in zip(a, b, strict=True)
        )
    if isinstance(a, str) and isinstance(b, str):
        a, b = normalize("NFC", a), normalize("NFC", b)
        for name in (each.get("format") for each in shapes_of(schema, root) if a != b):
            if (value := value_of(a, name)) is not None and value == value_of(b, name):
                return True
    return isinstance(a, bool) == isinstance(b, bool) and path.normalised(a) == path.normalised(b)


def _against_answer(call: Call, answer: Json, example: Example) -> Difference:
    """Compare a call with a BFCL answer, which lists the allowed values of each argument."""
    if call.name not in answer or (schema := example.schemas.get(call.name)) is None:
        return Difference("wrong_tool")
    path, properties = _Path(example.match_rules, call.name), schema.get("properties", {})
    given, expected = path.normalised(call.arguments), path.normalised(answer[call.name])
    missing = {*needed_keys(expected), *schema.get("required", [])} - given.keys()
    wrong = {
        key
        for key, value in given.items()
        if not (key in expected and key in properties)
        or not _is_listed(value, expected[key], properties[key])
    }
    return _difference(missing | wrong, given, expected)


def needed_keys(expected: Json) -> set[str]:
    """Return the arguments of a BFCL answer that may not be left out."""
    return {key for key, listed in expected.items() if OMITTED not in _as_list(listed)}


def _is_listed(value: Any, alternatives: list[Any], schema: Any) -> bool:
    declared, answered = _declared_type(schema), _answered_type(alternatives)
    item_type = _declared_type(schema["items"]) if declared is list and "items" in schema else None
    if declared is float and type(value) is int and abs(value) < 1e308:
        value = float(value)
    if type(value) not in (declared, answered):
        return False
    if type(value) is list and item_type and not _items_fit(value, item_type, alternatives):
        return False
    if answered not in (None, declared):  # BFCL takes this for a variable's name: match exactly
        return value in alternatives
    if declared is dict:
        return any(_object_matches(value, alternative) for alternative in alternatives)
    if declared is list:
        same = _object_matches if item_type is dict else lambda a, b: _folded(a) == _folded(b)
        return any(
            len(value) == len(items) and all(map(same, value, items))
            for items in map(_as_list, alternatives)
        )
    return _folded(value) in map(_folded, alternatives)


def _items_fit(items: list[Any], item_type: type, alternatives: list[Any]) -> bool:
    """Check the items' types. An int passes for a float only in an optional argument's list."""
    return any(
        not isinstance(alternative, list)
        or all(type(item) in (item_type, _answered_type(alternative)) for item in items)
        for alternative in alternatives
    )


def _object_matches(value: Any, expected: Any) -> bool:
    return (
        isinstance(value, dict)
        and isinstance(expected, dict)
        and needed_keys(expected) <= value.keys() <= expected.keys()
        and all(_folded(v) in map(_folded, _as_list(expected[key])) for key, v in value.items())
    )


def _declared_type(schema: Any) -> type:
    """Return the schema's Python type. BFCL treats a schema without one as a string."""
    return _BFCL_TYPES.get(str(schema.get("type")), str) if isinstance(schema, dict) else str


def _answered_type(alternatives: list[Any]) -> type | None:
    return next((type(each) for each in alternatives if each != OMITTED), None)


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | str) else [value]


def _folded(value: Any) -> Any:
    return value.translate(_BFCL_IGNORES).lower() if isinstance(value, str) else value
