"""The tools that an adapter has learned. Its prompt leaves them out, however a client spells
them."""

from collections.abc import Mapping
from dataclasses import replace
from importlib.resources import files
from typing import Any

from feasible_mass.core import strict_json
from feasible_mass.core.records import Call, Example, Message, Schema, Tool
from feasible_mass.grammar.schema.respelling import as_learned, canonical_arguments, fitted

MARK = "{#- The adapter has learned these tools, so only new or changed ones are listed. #}\n"

Learned = dict[str, list[Any]]  # by a tool's name, the spellings of its schema


def learned_schemas(tools: list[Tool], learned: Mapping[str, Schema]) -> dict[str, Schema]:
    """Return the offered tools that are learned, each with the schema that the model follows."""
    offered = (tool["function"] for tool in tools if tool["function"]["name"] in learned)
    pairs = ((f["name"], as_learned(f["parameters"], learned[f["name"]])) for f in offered)
    return {name: schema for name, schema in pairs if schema is not None}


def with_learned_schemas(example: Example, learned: Mapping[str, Schema]) -> Example:
    """Return the example with its tools, earlier calls and reference in the learned spelling."""
    if not (schemas := learned_schemas(example.tools, learned)):
        return example

    def tool(sent: Tool) -> Tool:
        if (name := sent["function"]["name"]) not in schemas:
            return sent
        return sent | {"function": sent["function"] | {"parameters": schemas[name]}}

    def call(sent: Call) -> Call:
        if not (schema := schemas.get(sent.name)):
            return sent
        return Call(sent.name, canonical_arguments(fitted(sent.arguments, schema), schema))

    def message(sent: Message) -> Message:
        calls: Any = [
            each | {"function": vars(call(Call(**each["function"])))}
            for each in sent.get("tool_calls", ())
        ]
        return sent | {"tool_calls": calls} if calls else sent

    return replace(
        example,
        tools=list(map(tool, example.tools)),
        messages=list(map(message, example.messages)),
        calls=list(map(call, example.calls)),
    )


def tool_filter(learned: Learned) -> str:
    """Return the Jinja that drops learned tools, for the runtimes that have only the template."""
    lines = (f"    {_literal(name)}: {_literal(own)}" for name, own in learned.items())
    unlearned = (files(__package__) / "unlearned_tools.jinja").read_text(encoding="utf-8")
    return MARK + "{%- set learned = {\n" + ",\n".join(lines) + "\n} %}\n" + unlearned


def _literal(value: Any) -> str:
    """Return a value as a Jinja literal, which is JSON except for `null`."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_literal(k)}: {_literal(v)}" for k, v in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(_literal, value)) + "]"
    if isinstance(value, float) and "e" in repr(value):  # llama.cpp reads no exponent
        return f'("{value!r}" | float)'
    return "none" if value is None else strict_json.dumps(value)
