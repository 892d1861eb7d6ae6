"""Small examples and files for the tests."""

import json
from argparse import ArgumentParser

from feasible_mass.core.records import Call, Example
from feasible_mass.data.messages import assistant_turn


def tool(name, properties, required=(), **more):
    schema = {"type": "object", "properties": properties, "required": list(required), **more}
    return {"type": "function", "function": {"name": name, "parameters": schema}}


WEATHER = tool(
    "weather",
    {
        "city": {"type": "string"},
        "days": {"type": "integer", "default": 1},
        "unit": {"enum": ["°C", "°F"]},
        "margin": {"type": "number"},
        "hourly": {"type": "boolean"},
    },
    ["city"],
)
# The tools stand in the prompt, and a step has four examples.
SYNTHETIC = ("--config", "configs/synthetic.yaml")
ANSWER_SCHEMA = {
    "type": "object",
    "properties": {"why": {"type": "string"}, "answer": {"type": "integer"}},
    "required": ["why", "answer"],
}
OSLO = Call("weather", {"city": "Oslo"})
LIMA = Call("weather", {"city": "Lima", "days": 3})


def example(*calls, tools=(WEATHER,), text="", **more):
    messages = [{"role": "user", "content": "What is the weather?"}]
    return Example("x", messages, list(tools), list(calls), text, **more)


def record(record_id, *calls, text=""):
    messages = [*example().messages, assistant_turn(list(calls), text)]
    return {"id": record_id, "messages": messages, "tools": [WEATHER]}


def write_lines(path, records):
    path.write_text("".join(json.dumps(each) + "\n" for each in records))
    return path


def read_lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line]


def recipe_of(file, *flags):
    """Return the recipe that `train --config FILE FLAGS` would follow."""
    from feasible_mass.cli import flags as shared
    from feasible_mass.core.config_file import read_config
    from feasible_mass.training.recipe import Recipe

    shared.add_config(parser := ArgumentParser(allow_abbrev=False))
    parsed, others = parser.parse_known_args(["--config", str(file), *flags])
    shared.keep_other_keys(parsed, others)
    return Recipe.of(read_config(parsed.config, shared.given_keys(parsed)))
