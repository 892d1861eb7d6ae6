from datetime import date
from enum import Enum
from typing import Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field

from feasible_mass.data.load import load_examples
from tests.builders import LIMA, OSLO, WEATHER, record, tool, write_lines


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


REAL = {"city": {"Tromsø", "St. John's, NL"}, "days": {7, 14}}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("v.json", '{"weather.city": ["Tromsø", "St. John\'s, NL"], "days": [7, 14, "soon"]}'),
        ("v.csv", 'city,days\nTromsø,7\n"St. John\'s, NL",14\n,soon\n'),
        ("v.csv", 'Our values\n\ncity,days\nTromsø,7.0\n"St. John\'s, NL",1.4E+01\n,soon\n'),
        (
            "v.csv",
            "\ufeffCITY; Days;Remarks\r\nTromsø; 7;ok\r\n;\r\nSt. John's, NL;14\r\n;soon\r\n",
        ),
    ],
)
def test_the_users_values_are_drawn_and_unfit_ones_named(tmp_path, run, name, text):
    (tmp_path / name).write_bytes(text.encode())
    flags = ["--tools", write_lines(tmp_path / "tools.json", [WEATHER]), "--out", tmp_path / "out"]
    assert "'soon'" in run("draft", *flags, "--values", tmp_path / name, "--per_tool", 40).err
    calls = [c.arguments for e in load_examples(str(tmp_path / "out")) for c in e.calls]
    assert {key: {each[key] for each in calls if key in each} for key in REAL} == REAL
    assert all(type(each.get("days", 1)) is int for each in calls)


def test_values_come_from_a_log_and_every_draft_can_offer_all_tools(tmp_path, run, refused):
    flags = ["--tools", write_lines(tmp_path / "tools.json", TOOLS), "--out", tmp_path / "out"]
    typo = write_lines(tmp_path / "v.json", [{"citty": ["Oslo"]}])
    assert "Did you mean `city`" in refused("draft", *flags, "--values", typo)
    log = write_lines(tmp_path / "log.jsonl", [record("a", OSLO), record("b", LIMA)])
    run("draft", *flags, "--values_from", log, "--max_tools", "all")
    examples = load_examples(str(tmp_path / "out"))
    cities = {c.arguments["city"] for e in examples for c in e.calls if c.name == "weather"}
    assert cities == {"Oslo", "Lima"} and {len(each.tools) for each in examples} == {3}
    assert sum(not each.calls for each in examples) == 6


def test_a_refusal_is_never_drafted_for_what_a_tool_is_named_after(tmp_path, run):
    names = ("capital_of", "planetFacts", "closeBlinds", "population", "who_invented")
    tools = write_lines(tmp_path / "tools.json", [tool(name, {}) for name in names])
    run("draft", "--tools", tools, "--out", tmp_path / "o", "--max_tools", "all", "--per_tool", 400)
    refused = {e.messages[0]["content"] for e in load_examples(str(tmp_path / "o")) if not e.calls}
    stems = ("capital", "planet", "blinds", "population", "invent")
    assert len(refused) > 10 and not any(stem in each for stem in stems for each in refused)
