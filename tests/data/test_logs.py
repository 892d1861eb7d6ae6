"""Logs as APIs, proxies and spreadsheets write them. Nothing in a row is passed over silently."""

import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from feasible_mass.core.records import Call
from feasible_mass.data.load import Loader, load_examples
from feasible_mass.data.responses import unwrap_response
from tests.builders import LIMA, OSLO, WEATHER, read_lines, record, tool, write_lines
from tests.data.conversation import RECORDS, said

ASKED, CALLED = record("", OSLO)["messages"]
OTHER = tool("clock", {})
REQUEST = {"messages": [ASKED], "tools": [WEATHER, OTHER]}


def completion(message=CALLED, finish_reason="stop"):
    return {"choices": [{"message": message, "finish_reason": finish_reason}]}


@pytest.fixture
def prepare(tmp_path, run):
    """Gives the examples of some rows, which follow a sound one, and the findings by kind."""

    def prepare(*rows, flags=()):
        sound = record("sound", LIMA)
        path = write_lines(tmp_path / "log.jsonl", [sound, *rows])
        said = run("prepare", path, "--out", tmp_path / "out.jsonl", "--overwrite", *flags).err
        listed, found = tmp_path / "out.findings.jsonl", {}
        for each in read_lines(listed) if listed.exists() else []:
            line = f"{each['source'].rpartition(':')[2]}: {each['reason']}"
            found.setdefault(each["kind"], []).append(line)
            assert each["reason"][:40] in said
        return load_examples(str(tmp_path / "out.jsonl"))[1:], found

    return prepare


def with_turn(turn, **more):
    return REQUEST | {"messages": [ASKED, turn]} | more


def paths_of(value, path=()):
    """Yield the path of each object in a row's structure, but not inside the user's own values."""
    own = ("arguments", "args", "input", "parameters", "input_schema", "response", "output")
    if isinstance(value, dict):
        yield path
    elif not isinstance(value, list):
        return
    inner = value.items() if isinstance(value, dict) else enumerate(value)
    for key, each in inner:
        if key not in (*own, "cache_control", "googleSearch") or not path:
            yield from paths_of(each, (*path, key))


@pytest.mark.parametrize("name", RECORDS)
def test_an_unknown_key_anywhere_in_a_row_is_reported_or_shown(name, tmp_path):
    for path in paths_of(RECORDS[name]):
        row = holder = json.loads(json.dumps(RECORDS[name]))
        for step in path:
            holder = holder[step]
        if (
            holder.get("thought")
            or holder.get("type") in ("reasoning", "web_search")
            or "googleSearch" in holder
        ):
            continue  # it is reported whole
        holder["zebra"] = "striped"
        loader = Loader()
        examples = list(loader.examples(str(write_lines(tmp_path / "a.jsonl", [row]))))
        assert "zebra" in str([loader.findings, examples]), path


def test_what_is_not_read_has_a_count_and_a_first_line(prepare):
    rows = [record(name, OSLO, text=name) | {"rating": 5, "model": "m"} for name in "abc"]
    rows[2]["messages"].append(said("user", "Thanks."))
    assert prepare(*rows)[1]["not_read"] == [
        "2: the key `rating` of a row, in 3 rows from here on",
        "4: a user's message that follows the last reference, in 1 row",
    ]


@pytest.mark.parametrize(
    "mark",
    [
        *({key: False} for key in ("train", "train_on_turn", "loss", "training")),
        *({"weight": 0.0}, {"masked": True}, {"stop_reason": "max_tokens"}),
    ],
)
def test_a_turn_that_is_switched_off_is_history_only(prepare, mark):
    wrong = record("", LIMA)["messages"][1] | mark
    (example,), _ = prepare(REQUEST | {"messages": [ASKED, wrong, said("tool", "No."), CALLED]})
    assert example.calls == [OSLO] and len(example.messages) == 3


@pytest.mark.parametrize(
    ("row", "kind", "reason"),
    [
        (with_turn(said("assistant", "")), "empty_reference", "no text"),
        (
            with_turn(said("assistant", None, actions=[1])),
            "skipped",
            "empty except for the unknown key `actions`",
        ),
        (
            with_turn(said("assistant", "", tool_calls=[{"name": "clock", "kw": {"a": 1}}])),
            "skipped",
            "`kw`",
        ),
        (with_turn(said("assistant", [{"type": "audio"}])), "skipped", "'audio'"),
        *(
            (with_turn(said("assistant", text)), "reply_like_a_call", "")
            for text in (
                'Sure.\n```json\n{"name": "weather", "arguments": {}}\n```',
                '[weather(city="Oslo")]',
                "<function=weather>{}</function>",
                "Thought: Look.\nAction: weather\nAction Input: {}",
            )
        ),
        (REQUEST | {"messages": [ASKED, said("tool", "1"), CALLED]}, "stray_result", "message 2"),
        (
            REQUEST | {"messages": [said("user", json.dumps([ASKED])), CALLED]},
            "packed_conversation",
            "",
        ),
        (
            with_turn(CALLED, tools=[{"name": "weather", "paramters": {"a": 1}}]),
            "misspelled",
            "`parameters`",
        ),
        (REQUEST | {"tool_choice": "none", "response": "No."}, "skipped", "`tool_choice` is none"),
        (
            REQUEST | {"response_format": {"type": "json_object"}, "response": "{}"},
            "skipped",
            "shaped",
        ),
        ({"prompt": [ASKED], "completion": "No.", "label": False}, "skipped", "`label`"),
        *(
            ({"request": REQUEST, "response": response}, "skipped", reason)
            for response, reason in (
                (said("assistant", "I", stop_reason="refusal"), "a refusal"),
                (said("assistant", "I", stop_reason="pause_turn"), "paused"),
                (said("assistant", "I", stop_reason="model_context_window_exceeded"), "context"),
                ({"message": said("assistant", "I"), "done_reason": "length"}, "token limit"),
                (completion(said("assistant", None, refusal="No.")), "a refusal"),
                (
                    {"output": [said("assistant", [{"type": "refusal", "refusal": "No."}])]},
                    "a refusal",
                ),
                ({"candidates": [{"finishReason": "SAFETY"}]}, "content filter"),
                ([{"choices": [{"delta": {"content": "I"}}]}], "stream that ends"),
            )
        ),
    ],
)
def test_a_row_that_would_mislead_is_a_finding(prepare, row, kind, reason):
    (finding,) = prepare(row)[1][kind]
    assert finding.startswith("2: ") and reason in finding


def test_an_opening_assistant_turn_is_history_and_its_rows_are_counted(prepare):
    greeting = said("assistant", "Hello.")
    rows = [REQUEST | {"messages": [greeting, said("user", city), CALLED]} for city in "ab"]
    examples, found = prepare(*rows)
    assert [(e.messages[0], e.calls) for e in examples] == [(greeting, [OSLO])] * 2
    assert found == {
        "changed": [
            "2: an opening assistant turn has no prompt, so it is only history, "
            "in 2 rows from here on"
        ]
    }


def test_an_ordinary_reply_and_harmless_keys_give_no_finding(prepare):
    reply = said("assistant", 'The weather (in "Oslo") is fine: {"name": "Oslo"}')
    assert prepare(with_turn(reply, temperature=0, model="m", tool_choice="auto"))[1] == {}


@pytest.mark.parametrize(
    "row",
    [
        REQUEST | {"chosen": CALLED, "rejected": said("assistant", "No.")},
        {"prompt": [ASKED], "chosen": [ASKED, CALLED], "tools": [WEATHER]},
        {"input": REQUEST, "preferred_output": [CALLED]},
        {"input": json.dumps(REQUEST), "output": json.dumps(CALLED)},
        {"input": json.dumps([ASKED]), "output": json.dumps(CALLED), "tools": [WEATHER]},
        REQUEST | {"message": CALLED, "done": True, "done_reason": "stop"},
        {
            "request": {
                "contents": ASKED["content"],
                "config": {"tools": [{"function_declarations": [WEATHER["function"]]}]},
            },
            "response": {
                "candidates": [
                    {
                        "finish_reason": "STOP",
                        "content": {
                            "parts": [
                                {"function_call": {"name": "weather", "args": OSLO.arguments}}
                            ]
                        },
                    }
                ]
            },
        },
    ],
    ids=["dpo", "dpo whole", "openai dpo", "langfuse", "langfuse list", "ollama", "gemini sdk"],
)
def test_more_shapes_of_one_exchange(prepare, row):
    (example,), _ = prepare(row)
    assert (example.messages, example.calls, example.tools[0]) == ([ASKED], [OSLO], WEATHER)


@given(st.integers(1, 9), st.sampled_from(["list", "events", "lines"]))
def test_a_stream_gives_its_message_however_it_is_cut(size, form):
    def cut(text):
        return [text[at : at + size] for at in range(0, len(text), size)]

    texts = [json.dumps(call.arguments) for call in (OSLO, LIMA)]
    deltas = [{"role": "assistant", "content": each} for each in cut("One é moment.")]
    deltas += [
        {"tool_calls": [{"index": n, "id": f"c{n}", "function": {"name": "weather"}}]}
        for n in (0, 1)
    ]
    pieces = sorted((at, n, piece) for n in (0, 1) for at, piece in enumerate(cut(texts[n])))
    deltas += [{"tool_calls": [{"index": n, "function": {"arguments": p}}]} for _, n, p in pieces]
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    chunks += [
        {"choices": [{"delta": {}, "finish_reason": "tool_calls"}]},
        {"choices": [], "usage": {}},
    ]
    lines = [f"data: {json.dumps(chunk)}" for chunk in chunks] + ["data: [DONE]"]
    (message,), ending = unwrap_response(
        {"list": chunks, "lines": lines, "events": "\r\n\r\n".join(lines)}[form]
    )
    assert (message["content"], ending) == ("One é moment.", None)
    assert [call["function"] for call in message["tool_calls"]] == [
        {"name": "weather", "arguments": t} for t in texts
    ]


@pytest.mark.parametrize("names", [["in", "out"], ["out", "in"], [""]])
def test_a_batchs_files_are_read_as_a_pair(tmp_path, run, refused, names):
    (folder := tmp_path / "batch").mkdir()
    write_lines(
        folder / "in.jsonl", [{"custom_id": i, "method": "POST", "body": REQUEST} for i in "abc"]
    )
    answers = [("c", 500, {}), ("a", 200, completion()), ("z", 200, completion())]
    lines = [
        {"id": "x", "custom_id": i, "response": {"status_code": s, "body": b}, "error": None}
        for i, s, b in answers
    ]
    write_lines(folder / "out.jsonl", lines)
    paths = [folder / f"{name}.jsonl" if name else folder for name in names]
    told = run("prepare", *paths, "--out", tmp_path / "o.jsonl").err
    examples = load_examples(str(tmp_path / "o.jsonl"))
    assert [(e.id, e.calls, e.has_reference) for e in examples] == [
        ("a", [OSLO], True),
        ("b", [], False),
    ]
    assert "in.jsonl:3: the request failed" in told and "out.jsonl:3: no request" in told
    given = write_lines(tmp_path / "p.jsonl", [{"id": "a", "calls": [vars(OSLO)]}])
    run("score", "--data", *paths, "--predictions", given, "--out", tmp_path / "run")
    assert [s["correct"] for s in read_lines(tmp_path / "run" / "samples.jsonl")] == [True, None]
    assert "input file" in refused("prepare", folder / "out.jsonl", "--out", tmp_path / "x.jsonl")


@pytest.mark.parametrize(
    "choice",
    [
        {"tool_choice": {"type": "function", "function": {"name": "weather"}}},
        {"tool_choice": {"type": "tool", "name": "weather"}},
        {"function_call": {"name": "weather"}},
    ],
)
def test_a_forced_tool_is_the_only_one_offered(prepare, tmp_path, choice):
    flags = ["--tools", write_lines(tmp_path / "t.json", REQUEST["tools"]), "--replace_tools"]
    (example,), found = prepare(
        {"request": REQUEST | choice, "response": completion()}, flags=flags
    )
    assert example.tools == [WEATHER] and "tool_choice" in found["changed"][0]


def test_a_response_format_becomes_the_answers_form(prepare):
    schema = {"type": "object", "properties": {"sky": {"type": "string"}}}
    asked = {
        "messages": [ASKED],
        "response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}},
    }
    (example,), _ = prepare(
        {"request": asked, "response": completion(said("assistant", '{"sky": "grey"}'))}
    )
    assert (example.form.json_schema, example.text) == (schema, '{"sky": "grey"}')


def test_an_error_result_says_so_and_system_messages_are_joined(prepare):
    failed = said("user", [{"type": "tool_result", "content": "No such city.", "is_error": True}])
    messages = [said("developer", "Two."), ASKED, CALLED, failed, said("assistant", "Sorry.")]
    (_, example), _ = prepare(REQUEST | {"system": "One.", "messages": messages})
    assert example.messages[0] == said("system", "One.\n\nTwo.")
    assert example.messages[-1] == said("tool", "Error: No such city.")


def test_namespaces_keep_tools_of_one_name_apart(prepare):
    spaces = [
        {"type": "namespace", "name": n, "tools": [WEATHER["function"]]} for n in ("sea", "sky__")
    ]
    call = {
        "type": "function_call",
        "namespace": "sea",
        "name": "weather",
        "arguments": OSLO.arguments,
    }
    (example,), found = prepare({"input": [ASKED], "tools": spaces, "output": [call]})
    assert list(example.schemas) == ["sea.weather", "sky__weather"] and not found
    assert example.calls == [Call("sea.weather", OSLO.arguments)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'id,prompt\na,"Oslo, é?"\nb,"Say ""hi""\nnow"'.encode()),
        (
            "A.CSV",
            '\ufeffsep=;\r\nID; Prompt \r\na;Oslo, é?;\r\n;;\r\nb;"Say ""hi""\r\nnow"'.encode(),
        ),
        (
            "a.tsv",
            'Requests of May\n\nid\tQuery\na\tOslo, é?\nb\t"Say ""hi""\nnow"\n'.encode("utf-16"),
        ),
        ("a.csv", 'prompt\nOslo, é?\n"Say ""hi""\nnow"'.encode()),
    ],
)
def test_prompts_as_spreadsheets_save_them(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    examples = load_examples(str(tmp_path / name), str(write_lines(tmp_path / "t.json", [WEATHER])))
    assert [e.messages for e in examples] == [
        [said("user", t)] for t in ("Oslo, é?", 'Say "hi"\nnow')
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"Is it warm?\nIs it cold?", "header"),
        (b"id,prompt\na,Oslo, or Lima?", "a.csv:2: 'or Lima?' is in a column with no heading"),
        (b'id,prompt\na,"Oslo\nb,Lima', "a.csv:2: its quotes"),
        ("prompt\né".encode("cp1252"), "CSV UTF-8"),
    ],
)
def test_an_ambiguous_table_is_refused(tmp_path, refused, content, message):
    (tmp_path / "a.csv").write_bytes(content)
    assert message in refused("prepare", tmp_path / "a.csv", "--out", tmp_path / "o.jsonl")


@pytest.mark.parametrize("name", ["o.jsonl.gz", "D.JSONL.GZ", "o.parquet", "o.arrow"])
def test_an_output_has_the_format_of_its_name_and_the_same_values(tmp_path, run, name):
    odd = Call("weather", {"city": "2024-01-31", "margin": 1e-12, "days": None})
    rows = write_lines(
        tmp_path / "in.jsonl", [record("a", odd), record("b", LIMA) | {"synthetic": True}]
    )
    run("prepare", rows, "--out", out := tmp_path / name)
    assert load_examples(str(out)) == load_examples(str(rows))
    assert (tmp_path / f"{name[0]}.findings.jsonl").exists()
    if name.lower().endswith(".gz"):
        assert gzip.decompress(out.read_bytes()).count(b"\n") == 2
    elif name.endswith(".parquet"):
        assert parquet.read_table(out)["id"].to_pylist() == ["a", "b"]
