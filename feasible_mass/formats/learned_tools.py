"""The part of a chat template that leaves out the tools that an adapter has learned."""

from importlib.resources import files
from typing import Any

from feasible_mass.core import strict_json

MARK = "{#- The adapter has learned these tools, so only new or changed ones are listed. #}\n"
_NO_ARGUMENTS = {"type": "object", "properties": {}}

Learned = dict[str, list[Any]]  # by a tool's name, the spellings of its schema


def tool_filter(learned: Learned) -> str:
    """Return the Jinja that drops learned tools. The order of a schema's keys does not count."""
    spellings = {name: own + [{}] * (_NO_ARGUMENTS in own) for name, own in learned.items()}
    lines = (f"    {_literal(name)}: {_literal(own)}" for name, own in spellings.items())
    unlearned = (files(__package__) / "unlearned_tools.jinja").read_text(encoding="utf-8")
    return MARK + "{%- set learned = {\n" + ",\n".join(lines) + "\n} %}\n" + unlearned


def _literal(value: Any) -> str:
    """Return a value as Jinja, which reads JSON but for `null`. Any string stays one string."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_literal(k)}: {_literal(v)}" for k, v in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(_literal, value)) + "]"
    if isinstance(value, float) and "e" in repr(value):  # llama.cpp reads no exponent
        return f'("{value!r}" | float)'
    return "none" if value is None else strict_json.dumps(value)
