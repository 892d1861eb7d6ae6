"""Seal-Tools as examples, each given distractor tools from its own field."""

import random
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Call, Example, Json, Message
from feasible_mass.data.json_records import read_records
from feasible_mass.data.tools import read_tools

SPLITS = ("dev.jsonl", "test_in_domain.jsonl", "test_out_domain.jsonl")
DISTRACTOR_COUNTS = (0, 0, 1, 2)


def convert(folder: Path) -> Iterator[tuple[str, Example | InputError]]:
    """Yield each record's place, with its example or the reason why it has none."""
    tools = {tool["api_name"]: tool for _, tool in read_records(folder / "tool.jsonl")}
    fields = defaultdict(list)
    for name, tool in tools.items():
        fields[tool["field"]].append(name)
    for split in SPLITS:
        for source, record in read_records(folder / split):
            rng = random.Random(record["id"])
            names = list(dict.fromkeys(call["api"] for call in record["calling"]))
            others = [name for name in fields[tools[names[0]]["field"]] if name not in names]
            names += rng.sample(others, min(len(others), rng.choice(DISTRACTOR_COUNTS)))
            rng.shuffle(names)
            try:
                offered = read_tools([_function(tools[name]) for name in names])
                calls = [_call(c, tools[c["api"]], record["query"]) for c in record["calling"]]
            except InputError as reason:
                yield source, reason
            else:
                messages = [Message(role="user", content=record["query"])]
                yield source, Example(record["id"], messages, offered, calls, source=source)


def _function(tool: Json) -> Json:
    properties = {
        name: {"type": parameter["type"], "description": parameter["description"]}
        for name, parameter in tool["parameters"].items()
    }
    return {
        "name": tool["api_name"],
        "description": tool["api_description"],
        "parameters": {"type": "object", "properties": properties, "required": tool["required"]},
    }


def _call(call: Json, tool: Json, query: str) -> Call:
    arguments = {}
    for name, value in call["parameters"].items():
        if isinstance(value, str) and value.startswith("API_call_"):
            raise InputError("a call needs the result of another")
        arguments[name] = value = _typed(value, tool["parameters"].get(name, {}).get("type"))
        if isinstance(value, str) and value.casefold() not in query.casefold():
            raise InputError("a string is not in the query, and would teach the model to invent")
    return Call(call["api"], arguments)


def _typed(value: Any, declared: str | None) -> Any:
    """Return the value in its declared type. The set often quotes numbers: "63" for an int."""
    if isinstance(value, str) and declared in ("int", "float"):
        with suppress(ValueError):
            return strict_json.loads(value)
    return value
