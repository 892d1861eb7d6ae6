"""Tables of requests, the exports of tracing tools, and rows that mark their split."""

import csv
import json

import pytest
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, message_to_dict

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Call
from feasible_mass.data.load import Loader
from tests.builders import LIMA, OSLO, WEATHER, read_lines, record, write_lines

ASKED = "What is the weather?"
ONLY_ASKED = [{"role": "user", "content": ASKED}]
RESPONSE = {"choices": [{"message": {"role": "assistant", "content": "No."}}]}
AS_TEXT = json.dumps(vars(LIMA))


@pytest.fixture
def read(tmp_path):
    def read(rows, suffix="jsonl", **options):
        path = tmp_path / f"rows.{suffix}"
        if suffix == "csv":
            with path.open("w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows([rows[0], *(each.values() for each in rows)])
        else:
            write_lines(path, rows)
        loader = Loader(str(write_lines(tmp_path / "tools.json", [WEATHER])), **options)
        return list(loader.examples(str(path))), [each.reason for each in loader.findings]

    return read


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
@pytest.mark.parametrize(
    ("row", "calls"),
    [
        ({"question": ASKED, "answer": AS_TEXT.replace("arguments", "parameters")}, [LIMA]),
        ({"input": ASKED, "output": AS_TEXT}, [LIMA]),
        ({"query": ASKED, "Expected Output": f"[{AS_TEXT}, {AS_TEXT}]"}, [LIMA, LIMA]),
        ({"Request": ASKED, "Tool": "weather", "Arguments (JSON)": '{"city": "Oslo"}'}, [OSLO]),
        ({"question": ASKED, "function": "weather", "args": "{'city': 'Oslo'}"}, [OSLO]),
        ({"utterance": ASKED, "tools": "weather", "params": "{“city”: “Oslo”}"}, [OSLO]),
        ({"text": ASKED, "toolName": "weather", "args": ""}, [Call("weather", {})]),
        ({"prompt": ASKED, "tool": "weather", "city": "Lima", "days": "3"}, [LIMA]),
        (
            {"prompt": ASKED, "tool": "weather; weather", "args": '[{"city": "Oslo"}, {}]'},
            [OSLO, Call("weather", {})],
        ),
        ({"prompt": ASKED, "tool": "none", "args": "", "reply": "No."}, []),
        ({"question": ASKED, "answer": "No."}, []),
        ({"input": ASKED, "expected_output": '{"role": "assistant", "content": "No."}'}, []),
        ({"instruction": ASKED, "input": "", "output": AS_TEXT.replace("name", "tool")}, [LIMA]),
    ],
)
def test_a_request_beside_its_answer_needs_no_flag(read, row, calls, suffix):
    (found,), remarks = read([row], suffix)
    assert (found.turns, found.calls) == ([("user", ASKED, [])], calls)
    assert all("is the argument of that name" in each for each in remarks)
    assert (found.has_reference, found.text) == (True, "" if calls else "No.")


def test_an_empty_tool_cell_is_no_label_and_a_bad_cell_is_named(read):
    cells = [("", ""), ("weather", "city=Oslo"), ("None", "")]
    found, remarks = read([{"request": ASKED, "tool": t, "args": a} for t, a in cells], "csv")
    assert [(e.has_reference, e.text) for e in found] == [(False, ""), (True, "I cannot do that.")]
    assert "`arguments` is not JSON" in remarks[0]


@pytest.mark.parametrize(
    ("key", "cell", "value"),
    [
        ("days", "1,200", 1200),
        ("days", "1.200", 1200),
        ("margin", "1,5", 1.5),
        ("hourly", "TRUE", True),
    ],
)
def test_an_arguments_own_column_is_typed_by_its_schema(read, key, cell, value):
    (found,), _ = read([{"request": ASKED, "tool": "weather", key: cell}], "csv")
    assert found.calls == [Call("weather", {key: value})]
    with pytest.raises(InputError, match="1,200 under `margin` is ambiguous"):
        read([{"request": ASKED, "tool": "weather", "margin": "1,200"}], "csv")


def test_columns_name_any_key_and_a_misspelled_one_is_refused(read):
    nested = {
        "in": {"turns": record("a")["messages"][:1]},
        "out": json.dumps({"made": [vars(OSLO)]}),
    }
    (found,), _ = read([nested], columns={"messages": "in.turns", "calls": "out.made.0"})
    assert (found.turns, found.calls) == ([("user", ASKED, [])], [OSLO])

    row = {
        "text": "unrelated",
        "Die Frage": ASKED,
        "Aktion": "weather",
        "Werte": '{"city": "Oslo"}',
    }
    columns = {"prompt": "Die Frage", "calls": "aktion", "arguments": "Werte"}
    (found,), _ = read([row], "csv", columns=columns)
    assert (found.turns, found.calls) == ([("user", ASKED, [])], [OSLO])
    with pytest.raises(InputError, match="no row has the key `Akton`"):
        read([row], "csv", columns={"prompt": "Die Frage", "calls": "Akton"})


@pytest.mark.parametrize(
    "row",
    [
        {"messages": ONLY_ASKED, "response": RESPONSE, "tool_name": "other"},
        {
            "request": {"messages": ONLY_ASKED},
            "response": RESPONSE,
            "user": "ann",
            "target": "prod",
        },
        {"prompt": ASKED, "response": "No.", "assistant": "bot"},
        {"question": ASKED, "tools": ["weather"], "answer": "No."},
        {"input": ASKED, "output": AS_TEXT, "expected_output": "No."},
    ],
)
def test_a_side_key_is_not_taken_for_the_answer(read, row):
    (found,), _ = read([row])
    assert (found.turns, found.calls, found.text) == ([("user", ASKED, [])], [], "No.")


def otel(role, **part):
    return {"role": role, "parts": [part]}


INPUT = [
    otel("user", type="text", content=ASKED),
    otel("assistant", type="tool_call", id="1", **vars(OSLO)),
    otel("tool", type="tool_call_response", id="1", response="Rain"),
]
OUTPUT = [otel("assistant", type="text", content="Wet.") | {"finish_reason": "stop"}]
ATTRIBUTES = {
    "gen_ai.input.messages": json.dumps(INPUT),
    "gen_ai.output.messages": json.dumps(OUTPUT),
}
LEAVES = {
    "prompt.0.role": "user",
    "prompt.0.content": ASKED,
    "prompt.1.role": "assistant",
    "prompt.1.tool_calls.0.name": "weather",
    "prompt.1.tool_calls.0.arguments": '{"city": "Oslo"}',
    "prompt.2.role": "tool",
    "prompt.2.content": "Rain",
    "completion.0.content": "Wet.",
}
TALK = [
    HumanMessage(ASKED),
    AIMessage("", tool_calls=[{"name": "weather", "args": OSLO.arguments, "id": "1"}]),
    ToolMessage("Rain", tool_call_id="1"),
]


def otlp(*spans):
    def listed(attributes):
        return [{"key": key, "value": {"stringValue": text}} for key, text in attributes.items()]

    spans = [{"spanId": "1", "attributes": listed(each)} for each in spans]
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


def langsmith(written, last=AIMessage("Wet."), **more):  # noqa: B008
    outputs = {"generations": [[{"text": "", "message": written(last)}]]}
    inputs = {"messages": [list(map(written, TALK))]}
    return {"run_type": "llm", "inputs": inputs, "outputs": outputs} | more


def openinference(name):
    side, number, rest = name.split(".", 2)
    rest = rest.replace("tool_calls.0.", "tool_calls.0.tool_call.function.")
    return f"llm.{'input' if side == 'prompt' else 'output'}_messages.{number}.message.{rest}"


@pytest.mark.parametrize(
    "row",
    [
        {"input": INPUT, "output": OUTPUT},
        {"span_id": "1", "attributes": ATTRIBUTES},
        {f"attributes.{key}": value for key, value in ATTRIBUTES.items()},
        otlp(
            {"http.method": "GET"},
            ATTRIBUTES,
            ATTRIBUTES | {"gen_ai.operation.name": "invoke_agent"},
        ),
        {"attributes": {f"gen_ai.{key}": value for key, value in LEAVES.items()}},
        {"attributes": {openinference(key): value for key, value in LEAVES.items()}},
        langsmith(dumpd),
        langsmith(message_to_dict),
        {
            "inputs": {"input": list(map(dumpd, TALK))},
            "outputs": {"output": dumpd(AIMessage("Wet."))},
        },
    ],
)
def test_a_trace_gives_one_example_for_each_call_to_the_model(read, row):
    (found,), _ = read([row])
    assert found.turns == [
        ("user", ASKED, []),
        ("assistant", "", [vars(OSLO)]),
        ("tool", "Rain", []),
    ]
    assert (found.text, found.calls) == ("Wet.", [])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"attributes": ATTRIBUTES, "status": {"status_code": "ERROR"}}, "failed"),
        ({"input": INPUT, "output": [OUTPUT[0] | {"finish_reason": "length"}]}, "token limit"),
        (langsmith(dumpd, error="RateLimitError"), "failed"),
        ({"type": "TOOL", "input": "Rome", "output": "Rain"}, "TOOL"),
        (langsmith(dumpd, run_type="chain"), "'chain'"),
        (
            langsmith(dumpd, AIMessage("We", response_metadata={"finish_reason": "length"})),
            "not to train",
        ),
    ],
)
def test_a_failed_or_cut_call_is_no_reference(read, row, cause):
    with pytest.raises(InputError, match=cause):
        read([row])


def marked(mark):
    splits = ["train"] * 20 + ["eval", "validation"]
    rows = [record(f"{split}{n}", OSLO) | mark(split) for n, split in enumerate(splits)]
    for number, row in enumerate(rows):
        row["messages"][0]["content"] += f" {number}"
    return rows


@pytest.mark.parametrize(
    "mark",
    [
        lambda split: {"metadata": split},
        lambda split: {"metadata": json.dumps({"split": f"{split}-1"})},
        lambda split: {"Split": split.upper()},
        lambda split: {"metadata": {"dataset_split": ["base", split]}},
        lambda split: {f"is_{split}": True} if split != "train" else {},
    ],
)
def test_each_command_reads_its_own_split_of_marked_rows(tmp_path, mark):
    name = str(write_lines(tmp_path / "all.jsonl", marked(mark)))

    def ids(split, suffix=""):
        return [each.id for each in Loader(split=split).examples(name + suffix)]

    in_a_folder = Loader(split="train").examples(f"{tmp_path}:train")
    assert [each.id for each in in_a_folder] == ids("train") == [f"train{n}" for n in range(20)]
    assert (ids("test"), ids("dev"), ids("train", ":eval")) == (
        ["eval20"],
        ["validation21"],
        ["eval20"],
    )


def test_prepare_keeps_marked_rows_apart_and_draws_what_no_row_marks(tmp_path, run, refused):
    data = write_lines(tmp_path / "all.jsonl", marked(lambda split: {"metadata": split})[:21])
    train, dev, test = (tmp_path / f"{name}.jsonl" for name in ("train", "dev", "test"))
    assert "1 examples are marked as test" in run("prepare", data, "--out", train).err
    assert len(read_lines(train)) == 20
    run("prepare", data, "--out", train, "--dev_out", dev, "--test_out", test, "--overwrite")
    sides = [{row["id"] for row in read_lines(each)} for each in (train, dev, test)]
    assert list(map(len, sides)) == [18, 2, 1] and len(set().union(*sides)) == 21
    assert sides[2] == {"eval20"}
    assert "no train examples" in refused("check", "--dataset_name", test)
