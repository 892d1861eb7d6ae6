import json

import pytest

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Call
from feasible_mass.data.chat import as_record
from feasible_mass.data.load import load_examples
from tests.builders import LIMA, OSLO, WEATHER, record, tool, write_lines

RECORDS = [record("a", Call("weather", {"city": "Zürich\u2028"})), record("b", OSLO, LIMA)]
LINES = [json.dumps(each, ensure_ascii=False) for each in RECORDS]
USER = {"role": "user", "content": "What is the weather?"}


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "data.jsonl"
        if isinstance(content, list):
            write_lines(path, content)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_examples(str(path))

    return load


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(LINES),
        "\ufeff" + "\r\n".join(LINES) + "\r\n",
        "\n\n" + " \n\n".join(LINES) + "\n \n",
        "".join(f"\ufeff{line}\n" for line in LINES),
        "\n".join(LINES).encode("utf-16"),
        json.dumps(RECORDS, indent=2),
        "\n".join(json.dumps(each, indent=2) for each in RECORDS),
    ],
    ids=["plain", "bom-crlf", "blank-lines", "joined", "utf-16", "array", "indented"],
)
def test_ordinary_ways_to_save_a_file_read_the_same(load, content):
    assert [as_record(example) for example in load(content)] == RECORDS


def test_openai_records_read_as_trl_records_with_their_values_unchanged(load):
    arguments = {"city": "2024-01-31", "days": 1, "margin": 1e-12}
    text = json.dumps(arguments)
    parts = {"role": "user", "content": [{"type": "text", "text": USER["content"]}]}
    turns = [
        {"tool_calls": [{"id": "1", "function": {"name": "weather", "arguments": text}}]},
        {"tool_calls": [{"function": {"name": "weather", "arguments": json.dumps(text)}}]},
        {"content": None, "function_call": {"name": "weather", "arguments": text}},
    ]
    offers = [
        {"tools": [WEATHER]},
        {"tools": json.dumps([WEATHER])},
        {"functions": [WEATHER["function"]]},
    ]
    for turn, offer in zip(turns, offers, strict=True):
        (example,) = load([{"id": "a", "messages": [parts, {"role": "assistant"} | turn]} | offer])
        assert json.dumps(as_record(example)) == json.dumps(record("a", Call("weather", arguments)))


def test_each_assistant_turn_is_an_example_and_survives_being_prepared(load):
    talk = record("a", OSLO)
    talk["messages"] += [
        {"role": "tool", "content": {"sky": "grey"}},
        {"role": "assistant", "content": "Grey."},
    ]
    first, second = load([talk])
    assert (first.id, first.calls, len(first.messages)) == ("a#1", [OSLO], 1)
    assert (second.id, second.calls, second.text) == ("a#2", [], "Grey.")
    assert second.messages[-1]["content"] == '{"sky": "grey"}'
    assert load([as_record(first), as_record(second)]) == [first, second]


def test_trls_other_shapes(load):
    whole = record("a", OSLO)
    split = {"id": "a", "prompt": [USER], "completion": whole["messages"][1:], "tools": [WEATHER]}
    padded = json.loads(json.dumps(whole))
    properties = padded["tools"][0]["function"]["parameters"]["properties"]
    properties["other"] = properties["city"]["enum"] = padded["messages"][0]["tool_calls"] = None
    assert load([split]) == load([padded]) == load([whole])


def test_plain_chat_needs_no_tools(load):
    (example,) = load([{"messages": [USER, {"role": "assistant", "content": "Fine."}]}])
    assert (example.id, example.tools, example.text) == ("data-1", [], "Fine.")


def test_bfcl_is_read_with_its_answers(tmp_path):
    properties = {"type": {"type": "float"}, "at": {"type": "dict"}, "x": {"type": "any"}}
    function = {"name": "a.b", "parameters": {"type": "dict", "properties": properties}}
    path = write_lines(
        tmp_path / "q.json", [{"id": "s_0", "question": [[USER]], "function": [function]}]
    )
    with pytest.raises(InputError, match="possible_answer"):
        load_examples(str(path))
    answers = [{"a.b": {"type": [1.5, 2], "at": [{"k": ["v", "w"]}], "x": ["", 3]}}]
    (tmp_path / "possible_answer").mkdir()
    write_lines(tmp_path / "possible_answer" / "q.json", [{"id": "s_0", "ground_truth": answers}])
    (example,) = load_examples(str(path))
    assert example.calls == [Call("a.b", {"type": 1.5, "at": {"k": "v"}})]
    assert example.answers == answers
    standard = {"type": {"type": "number"}, "at": {"type": "object"}, "x": {}}
    assert example.schemas == {"a.b": {"type": "object", "properties": standard}}


def test_a_bad_bfcl_row_stops_the_command_though_others_are_sound(load):
    row = {"question": [[USER]], "function": [WEATHER["function"]]}
    (sound,) = load([row | {"id": "irrelevance_0"}])
    assert sound.has_reference and not sound.calls
    with pytest.raises(InputError, match=r"data.jsonl:2: 'simple_0' has no answer"):
        load([row | {"id": "irrelevance_0"}, row | {"id": "simple_0"}])


def offering(properties):
    return [record("a", OSLO) | {"tools": [tool("weather", properties)]}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no records"),
        (LINES[0] + "\n\n" + LINES[1][:50], r"data.jsonl:3: .*not valid JSON"),
        (b"\x89PNG\r\n\x1a\n\xff", "not UTF-8"),
        ('{"a": NaN}', "NaN is not a number"),
        ('{"a": 1, "a": 2}', "'a' is given twice"),
        ('{"a": ' * 100_000, "limit of 64"),
        ([record("a", text="\ud83d")], "half of a character"),
        ([{"text": "hi"}], r"data.jsonl:1: .*\(text\) is of no known shape"),
        ([record("a", OSLO), record("a", LIMA)], r"data.jsonl:2: .*also used at .*data.jsonl:1"),
        ([{"messages": [USER]}], "no assistant turn and offers no tools"),
        ([{"messages": [{"role": "bot"}], "tools": [WEATHER]}], "message 1: the role is 'bot'"),
        ([record("a", OSLO) | {"tools": []}], "no tools are offered"),
        (offering({"city": {"type": "text"}}), r"tool 'weather': .*\$.properties.city.type"),
        (offering({"city": {"$ref": "other.json"}}), "other.json' is not in the schema"),
        (offering({"city": {"$ref": "#/properties/city"}}), "leads only to itself"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_bad_input_is_named(load, content, message):
    with pytest.raises(InputError, match=message):
        load(content)
