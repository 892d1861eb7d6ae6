from datetime import date
from enum import Enum
from typing import Literal

import jsonschema
from pydantic import BaseModel, Field

from feasible_mass.data.load import load_examples
from tests.builders import WEATHER, tool, write_lines


class Priority(Enum):
    LOW = "low"
    HIGH = "high"


class Task(BaseModel):
    title: str = Field(max_length=12)
    code: str = Field(pattern=r"^[A-Z]{2}-\d{3}$")
    priority: Priority = Priority.LOW
    due: date | None = None
    share: float = Field(gt=0, lt=0.01)
    size: tuple[int, int]
    labels: set[Literal["a", "b"]] = set()
    hours: dict[str, int] = {}
    subtasks: list["Task"] = []


TOOLS = [WEATHER, {"name": "addTask", "inputSchema": Task.model_json_schema()}, tool("ping", {})]


def leaves(value):
    if isinstance(value, dict | list):
        children = value.values() if isinstance(value, dict) else value
        return [leaf for child in children for leaf in leaves(child)]
    return [] if isinstance(value, bool) or value is None else [value]


def test_drafts_are_seeded_marked_valid_and_state_their_values(tmp_path, run):
    tools = write_lines(tmp_path / "tools.json", TOOLS)
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        run("draft", "--tools", tools, "--out", tmp_path / name, "--seed", seed)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert (tmp_path / "a").read_bytes() != (tmp_path / "c").read_bytes()
    examples = load_examples(str(tmp_path / "a"))
    assert len(examples) == 60 and all(example.synthetic for example in examples)
    assert {len(example.calls) for example in examples} == {0, 1, 2}
    for example in examples:
        for call in example.calls:
            jsonschema.validate(call.arguments, example.schemas[call.name])
            assert all(str(v) in example.messages[0]["content"] for v in leaves(call.arguments))


def test_tools_that_no_call_fits_are_refused(tmp_path, refused):
    tools = write_lines(tmp_path / "tools.json", [tool("t", {"x": {"enum": []}}, ["x"])])
    assert "no valid call" in refused("draft", "--tools", tools, "--out", tmp_path / "out")
