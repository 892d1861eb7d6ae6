import gzip
import json
from dataclasses import replace

import pyarrow as pa
import pytest
from datasets import Dataset
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Call
from feasible_mass.data import json_records
from feasible_mass.data.chat import as_record
from feasible_mass.data.load import Loader, load_examples
from feasible_mass.data.tools import MAX_TOOLS, read_tools, read_tools_file
from feasible_mass.grammar.schema.simple import simplified
from feasible_mass.grammar.schema.validity import call_problem
from tests.builders import LIMA, OSLO, record, tool, write_lines
from tests.data import conversation as talk
from tests.data.conversation import EXAMPLES, FUNCTION, NAMED, SCHEMA, TOOLS, said


@pytest.fixture
def load(tmp_path):
    def load(*records, tools=None):
        return load_examples(str(write_lines(tmp_path / "log.jsonl", records)), tools)

    return load


def as_seen(examples):
    """As JSON, which tells 1 from 1.0, less the ids of calls, which no prompt shows."""
    records = json.loads(json.dumps(list(map(as_record, examples))))
    for message in (message for each in records for message in each["messages"]):
        message.pop("tool_call_id", None)
        for call in message.get("tool_calls", []):
            call.pop("id", None)
    return json.dumps(records, indent=1)


@pytest.mark.parametrize("name", talk.RECORDS)
def test_every_format_gives_the_same_examples_which_survive_being_prepared(load, name):
    examples = load(talk.RECORDS[name] | {"id": "a"})
    assert as_seen(examples) == as_seen(EXAMPLES)
    assert load(*map(as_record, examples)) == examples


def test_xlam_gives_the_same_example(load):
    flat = {"city": {"type": "str"}, "days": {"type": "int, optional"}}
    flat["type"] = {"type": "float, optional"}
    tools, answers = json.dumps([NAMED | {"parameters": flat}]), json.dumps(talk.CALLS)
    examples = load({"id": "a#1", "query": talk.ASKED, "tools": tools, "answers": answers})
    assert as_seen(examples) == as_seen([replace(EXAMPLES[0], messages=talk.OPENING[1:])])


@pytest.mark.parametrize(
    ("annotation", "valid", "invalid"),
    [
        ("List[int]", [1], ["a"]),
        ("List[Tuple[float, str]], optional", [[1.5, "a"]], [[1.5]]),
        ("Optional[Union[int, bool]]", None, "a"),
        ("Dict[str, int]", {"a": 1}, {"a": "b"}),
    ],
)
def test_xlams_types(load, annotation, valid, invalid):
    (example,) = load(
        {"query": "?", "tools": [NAMED | {"parameters": {"x": {"type": annotation}}}]}
    )
    problems = [
        call_problem([Call("sky.get", {"x": v})], example.schemas) for v in (valid, invalid)
    ]
    assert [problem is None for problem in problems] == [True, False]


def completion(message, finish_reason="stop"):
    return {"id": "chatcmpl-1", "choices": [{"message": message, "finish_reason": finish_reason}]}


@pytest.mark.parametrize("wrap", [lambda b: b, json.dumps, lambda b: {"status": 200, "body": b}])
def test_each_logged_exchange_is_one_example(load, wrap):
    first = {"messages": talk.OPENAI[:2], "tools": TOOLS}, completion(talk.OPENAI[2])
    second = talk.RECORDS["responses"] | {"input": talk.ITEMS[:-1]}, {"output": talk.ITEMS[-1:]}
    lines = [
        {"id": f"a#{number}", "request": wrap(request), "response": wrap(response)}
        for number, (request, response) in enumerate((first, second), 1)
    ]
    assert as_seen(load(*lines)) == as_seen(EXAMPLES)


def test_rows_that_give_no_example_are_skipped_with_their_line_and_reason(tmp_path):
    request = {"messages": talk.OPENING, "tools": TOOLS}
    garbled = said("assistant", None, function_call={"name": "sky.get", "arguments": '{"city'})
    rows = {
        "failed": {"request": request, "response": {"error": {"message": "overloaded"}}},
        "token limit": {"request": request, "response": completion(talk.CALLED, "length")},
        "(502)": {"request": request, "status": 502, "response": "Bad Gateway"},
        "stream": {"request": request, "response": 'data: {"choices": []}'},
        "empty": {"request": request, "response": completion(said("assistant", None))},
        "holds no JSON": {"messages": [*talk.OPENING, said("assistant", "<tool_call><f>")]},
        "behind `conversation`": {"input": "And Lima?", "conversation": "c", "tools": TOOLS},
        "not JSON": {"messages": [*talk.OPENING, garbled], "tools": TOOLS},
        "more than text": {"messages": [said("user", [{"type": "image_url"}])], "tools": TOOLS},
        "weight: 0": {"messages": [*talk.OPENING, talk.CALLED | {"weight": 0}], "tools": TOOLS},
    }
    path, loader = write_lines(tmp_path / "log.jsonl", [record("a"), *rows.values()]), Loader()
    assert [example.id for example in loader.examples(str(path))] == ["a"]
    for line, (reason, finding) in enumerate(zip(rows, loader.skipped, strict=True), 2):
        assert finding.source == f"{path}:{line}" and reason in finding.reason


@pytest.mark.parametrize(
    "written",
    [
        TOOLS,
        {"functions": [FUNCTION]},
        [NAMED | {"input_schema": SCHEMA}],
        {
            "jsonrpc": "2.0",
            "id": 1,
            "result": {"tools": [NAMED | {"inputSchema": SCHEMA, "title": ""}]},
        },
    ],
)
def test_tools_apart_serve_the_rows_that_offer_none(load, tmp_path, written):
    (tmp_path / "tools.json").write_text(json.dumps(written, indent=2))
    rows = {"id": "a", "messages": talk.MESSAGES}, {"prompt": "Oslo?"}, record("own", OSLO)
    *examples, prompt, own = load(*rows, tools=str(tmp_path / "tools.json"))
    assert as_seen(examples) == as_seen(EXAMPLES)
    assert (prompt.has_reference, prompt.tools, list(own.schemas)) == (False, TOOLS, ["weather"])
    assert load(as_record(prompt)) == [prompt]


def test_arrows_fillers_are_removed_and_a_null_that_is_meant_stays(load, tmp_path):
    other = tool("other", {"at": {"properties": {"x": {"type": "integer"}, "y": {"const": 1}}}})
    nullable = tool("note", {"text": {"type": "null"}})
    rows = [record("a", OSLO), record("b", LIMA)]
    for name, values in (("c", {"at": {"x": 1}}), ("d", {"at": {"y": 1}})):
        rows.append(record(name, Call("other", values)) | {"tools": [other]})
    rows.append(record("e", Call("note", {"text": None})) | {"tools": [nullable]})
    table = pa.Table.from_pylist(rows)
    parquet.write_table(table, tmp_path / "log.parquet")
    Dataset(table).save_to_disk(tmp_path / "saved")
    assert load(*table.to_pylist()) == load(*rows)
    for name in ("log.parquet", "saved"):
        assert load_examples(str(tmp_path / name)) == load(*rows)


def test_parquet_is_padded_even_where_no_message_shows_it(tmp_path):
    uses = [
        [said("user", [{"type": "text", "text": "?"}]), said("assistant", [u])] for u in talk.USES
    ]
    rows = [{"messages": messages, "tools": json.dumps(TOOLS)} for messages in uses]
    parquet.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    assert [e.calls[0].arguments for e in load_examples(str(tmp_path / "a.parquet"))] == talk.VALUES


def test_hermes_keeps_the_users_own_words_and_leaves_mere_mentions_alone(load):
    listed = json.dumps(FUNCTION | {"description": "{a} {b}"})
    system = f"You are a function calling AI model. Use French.\n<tools>{listed}</tools>\nNo °F"
    called = said("assistant", f"<tool_call>{json.dumps(talk.CALLS)}</tool_call>")
    mention = "Write <tool_call>{name}</tool_call>."
    tagged = {"messages": [said("system", system), talk.OPENING[1], called]}
    first, second = load(tagged, record("b", text=mention))
    assert first.messages[0]["content"] == "Use French.\n\nNo °F" and len(first.calls) == 2
    assert first.tools[0]["function"]["description"] == "{a} {b}" and second.text == mention


def test_other_columns_change_nothing_and_equal_file_names_give_other_ids(tmp_path):
    row = {"prompt": talk.OPENING, "completion": [talk.CALLED], "tools": TOOLS}
    paths = [tmp_path / "log.jsonl", tmp_path / "log.json"]
    write_lines(paths[0], [row | {"params": {"temperature": 0}}])
    write_lines(paths[1], [row | {"input": "raw"}])
    assert [e.calls for e in Loader().examples(*map(str, paths))] == [EXAMPLES[0].calls] * 2


def test_arrows_json_type_keeps_its_values(tmp_path):
    messages = pa.array(map(json.dumps, talk.MESSAGES), pa.json_())
    columns = {"id": ["a"], "messages": pa.ListArray.from_arrays([0, len(messages)], messages)}
    parquet.write_table(pa.table(columns | {"tools": [json.dumps(TOOLS)]}), tmp_path / "a.parquet")
    assert as_seen(load_examples(str(tmp_path / "a.parquet"))) == as_seen(EXAMPLES)


def test_a_folder_is_read_whole_but_its_splits_are_never_pooled(tmp_path):
    write_lines(tmp_path / "train-1.jsonl", [record("a")])
    (tmp_path / "train-2.jsonl.gz").write_bytes(gzip.compress(json.dumps(record("b")).encode()))
    assert [example.id for example in load_examples(str(tmp_path))] == ["a", "b"]
    write_lines(tmp_path / "test.json", [record("c")])
    assert [example.id for example in Loader(split="train").examples(str(tmp_path))] == ["a", "b"]
    assert [example.id for example in load_examples(f"{tmp_path}:test")] == ["c"]
    with pytest.raises(InputError, match="has the splits train, test"):
        load_examples(str(tmp_path))


def test_the_real_glaive_file_loads_whole(public_data):
    path, loader = public_data / "glaive" / "glaive_toolcall_en_demo.json", Loader()
    turns = [turn["from"] for row in json.loads(path.read_bytes()) for turn in row["conversations"]]
    examples = list(loader.examples(str(path)))
    assert len(examples) == turns.count("gpt") + turns.count("function_call") and not loader.skipped
    assert sum(bool(example.calls) for example in examples) == turns.count("function_call")


@given(st.integers(1, 40), st.sampled_from([None, 1]), st.booleans())
def test_where_a_chunk_ends_changes_nothing(tmp_path_factory, chunk, indent, as_array):
    rows = [{"a": [1.5e-7, True, None, "é😀\\\n"], "n": -number} for number in range(4)]
    text = "\n".join(json.dumps(row, indent=indent) for row in rows)
    path = tmp_path_factory.mktemp("chunks") / "a.json"
    path.write_text(json.dumps(rows, indent=indent) if as_array else text)
    whole = list(json_records.read_records(path))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_records, "_CHUNK", chunk)
        assert list(json_records.read_records(path)) == whole
    assert [row for _, row in whole] == rows


def test_rows_with_the_same_tools_share_them_and_hide_no_fault(load):
    tools = [tool(f"t{number}", {}) for number in range(30)]
    rows = [record(str(n), text="No.") | {"tools": tools[: 30 - n // 4]} for n in range(8)]
    read = load(*rows)
    assert list(map(as_record, read)) == rows and read[2].tools is read[3].tools
    with pytest.raises(InputError, match=r"log.jsonl:4: .*NaN"):
        load(*rows[:3], rows[3] | {"n": float("nan")})


def test_a_tool_list_that_is_edited_in_place_is_read_anew():
    tools = [tool("t", {"n": {"type": "integer"}})]
    schema, call = tools[0]["function"]["parameters"], [Call("t", {"n": "one"})]
    before = read_tools(tools), simplified(schema).schema, call_problem(call, {"t": schema})
    schema["properties"]["n"]["type"] = "string"
    after = read_tools(tools), simplified(schema).schema, call_problem(call, {"t": schema})
    assert all(
        "integer" in str(old) and "integer" not in str(new)
        for old, new in zip(before, after, strict=True)
    )


def test_a_limit_stops_the_command_and_is_never_a_skipped_row(load, tmp_path, monkeypatch):
    many = [tool(f"t{number}", {}) for number in range(MAX_TOOLS + 1)]
    with pytest.raises(InputError, match=f"log.jsonl:2: .*limit of {MAX_TOOLS}"):
        load(record("a"), record("b") | {"tools": many})
    with pytest.raises(InputError, match=f"limit of {MAX_TOOLS}"):
        read_tools_file(str(write_lines(tmp_path / "tools.json", many)))
    monkeypatch.setattr(json_records, "MAX_RECORD", 2**21)
    with pytest.raises(InputError, match=r"log.jsonl:2: .*limit of 2 MiB"):
        load(record("a"), record("b", text="x" * 2**23))
