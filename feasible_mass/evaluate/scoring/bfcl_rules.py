"""When a call matches one of BFCL's answers. Follows the leaderboard's checker, quirks included."""

from typing import Any

from feasible_mass.core.records import Json, Schema
from feasible_mass.data.readers.datasets import OMITTED

_TYPES = {"integer": int, "number": float, "boolean": bool, "array": list, "object": dict}
_IGNORED_CHARACTERS = str.maketrans("'", '"', " ,./-_*^")


def keys_unlike_answer(arguments: Json, expected: Json, schema: Schema) -> set[str]:
    properties = schema.get("properties", {})
    missing = {*needed_keys(expected), *schema.get("required", [])} - arguments.keys()
    return missing | {
        key
        for key, value in arguments.items()
        if not (key in expected and key in properties)
        or not _matches(value, expected[key], properties[key])
    }


def needed_keys(expected: Json) -> set[str]:
    return {key for key, listed in expected.items() if OMITTED not in _as_list(listed)}


def _has_the_keys(given: Json, expected: Json) -> bool:
    return needed_keys(expected) <= given.keys() <= expected.keys()


def _matches(value: Any, alternatives: list[Any], schema: Any) -> bool:
    declared, answered = _declared_type(schema), _answered_type(alternatives)
    item_type = _declared_type(schema["items"]) if declared is list and "items" in schema else None
    if declared is float and type(value) is int and abs(value) < 1e308:
        value = float(value)
    if type(value) not in (declared, answered):
        return False
    if type(value) is list and item_type and not _items_fit(value, item_type, alternatives):
        return False
    if answered not in (None, declared):  # the answer names a variable: no allowances are made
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
    """Say whether the items' types fit. An int passes for a float only if it is optional."""
    return any(
        not isinstance(alternative, list)
        or all(type(item) in (item_type, _answered_type(alternative)) for item in items)
        for alternative in alternatives
    )


def _object_matches(value: Any, expected: Any) -> bool:
    return (
        isinstance(value, dict)
        and isinstance(expected, dict)
        and _has_the_keys(value, expected)
        and all(_folded(v) in map(_folded, _as_list(expected[key])) for key, v in value.items())
    )


def _declared_type(schema: Any) -> type:
    """Return the declared type. BFCL takes its `any`, a schema without a type, for a string."""
    return _TYPES.get(str(schema.get("type")), str) if isinstance(schema, dict) else str


def _answered_type(alternatives: list[Any]) -> type | None:
    return next((type(each) for each in alternatives if each != OMITTED), None)


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | str) else [value]


def _folded(value: Any) -> Any:
    return value.translate(_IGNORED_CHARACTERS).lower() if isinstance(value, str) else value
