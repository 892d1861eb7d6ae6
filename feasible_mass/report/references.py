"""A reference as people write calls: `weather(city="Oslo")`."""

from typing import Any

from feasible_mass.core import strict_json
from feasible_mass.core.records import Example
from feasible_mass.data.readers.datasets import OMITTED


def reference_lines(example: Example) -> list[str]:
    if example.form:
        return [example.text]
    answers = example.answers or [
        {call.name: call.arguments} for call in example.calls + example.absent
    ]
    written = _any_of if example.answers else strict_json.dumps
    return [
        f"{name}({', '.join(f'{key}={written(value)}' for key, value in arguments.items())})"
        + ", which the catalogue lacks" * bool(example.absent)
        for answer in answers
        for name, arguments in answer.items()
    ]


def _any_of(listed: Any) -> str:
    """Return BFCL's alternatives, which nest inside objects."""
    values = listed if isinstance(listed, list) else [listed]
    given = [_one(value) for value in values if value != OMITTED]
    return " or ".join(given + ["left out"] * (len(given) < len(values)))


def _one(value: Any) -> str:
    if isinstance(value, dict):
        return (
            "{" + ", ".join(f"{strict_json.dumps(k)}: {_any_of(v)}" for k, v in value.items()) + "}"
        )
    return (
        f"[{', '.join(map(_one, value))}]" if isinstance(value, list) else strict_json.dumps(value)
    )
