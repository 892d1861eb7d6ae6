import json
from collections import Counter

import pytest

from feasible_mass.core.records import Call
from feasible_mass.data.messages import assistant_turn
from tests.builders import LIMA, OSLO, read_lines, record, tool, write_lines

TOOLS = [tool(f"t{number}", {}) for number in range(10)]


def logged(number, turn):
    """One line of a log, which repeats the conversation so far."""
    called = assistant_turn([Call(f"t{number % 10}", {})])
    so_far = [{"role": "user", "content": f"Question {number}"}]
    so_far += [called, {"role": "tool", "content": "ok"}] * turn
    reply = {"role": "assistant", "content": "Done."} if turn else called
    return {"request": {"messages": so_far, "tools": TOOLS}, "response": reply}


@pytest.mark.parametrize("by", ["conversation", "tool"])
def test_a_split_loses_nothing_and_leaks_nothing(tmp_path, run, by):
    log = write_lines(
        tmp_path / "log.jsonl", [logged(n, turn) for turn in (0, 1) for n in range(50)]
    )
    paths = tmp_path / "train.jsonl", tmp_path / "test.jsonl"
    command = ["prepare", log, "--out", paths[0], "--test_out", paths[1], "--test_size", 0.2]
    run(*command, "--split_by", by)
    train, test = map(read_lines, paths)
    assert (len(train), len(test), len({row["id"] for row in train + test})) == (80, 20, 100)
    at = {"conversation": 0, "tool": 1}[by]
    first, second = ({str(row["messages"][at]) for row in side} for side in (train, test))
    assert not first & second
    run(*command, "--split_by", by, "--overwrite")
    assert read_lines(paths[1]) == test
    run(*command, "--split_by", by, "--overwrite", "--seed", 1)
    assert read_lines(paths[1]) != test


def test_every_finding_is_listed_with_its_line(tmp_path, run):
    rows = [record("a", OSLO), record("b", OSLO), record("c", Call("weather", {})), {"a": 1}]
    log = write_lines(tmp_path / "log.jsonl", rows)
    log.write_text(log.read_text() + '{"messages": [{"ro\n' + json.dumps(record("d", LIMA)))
    run("prepare", log, "--out", tmp_path / "out.jsonl", "--skip_unreadable")
    assert [row["id"] for row in read_lines(tmp_path / "out.jsonl")] == list("abcd")
    found = {f["source"]: f["kind"] for f in read_lines(tmp_path / "out.findings.jsonl")}
    kinds = {2: "duplicate", 3: "invalid_reference", 4: "skipped", 5: "skipped"}
    assert found == {f"{log}:{line}": kind for line, kind in kinds.items()}


@pytest.mark.parametrize(
    ("last_line", "flags", "message"),
    [
        ('{"messages": [{"ro', [], "log.jsonl:2: this record is not valid JSON (it is cut short"),
        (json.dumps(record("a", LIMA)), [], "is also used at"),
        (json.dumps(TOOLS[0]), [], "pass it as --tools"),
        (json.dumps(record("b", LIMA)), ["--test_out", "new/test.jsonl"], "cannot be split"),
        ("", ["--split_by", "tool"], "Pass --test_out"),
        ("", ["--tools", "log.json"], "log.json: No such file"),
    ],
)
def test_bad_input_leaves_nothing_behind(tmp_path, monkeypatch, refused, last_line, flags, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "log.jsonl").write_text(f"{json.dumps(record('a', OSLO))}\n{last_line}")
    assert message in refused("prepare", "log.jsonl", "--out", "new/out.jsonl", *flags)
    assert [path.name for path in tmp_path.iterdir()] == ["log.jsonl"]


def asking(request, *calls):
    messages = [
        {"role": "user", "content": request},
        assistant_turn(list(calls), "" if calls else "No."),
    ]
    return {"messages": messages, "tools": TOOLS}


def split(run, tmp_path, rows, *flags):
    paths = tmp_path / "train.jsonl", tmp_path / "test.jsonl"
    log = write_lines(tmp_path / "log.jsonl", rows)
    printed = run("prepare", log, "--out", paths[0], "--test_out", paths[1], "--overwrite", *flags)
    return printed, *([row["messages"][0]["content"] for row in read_lines(p)] for p in paths)


@pytest.mark.parametrize("seed", range(3))
def test_each_tool_and_kind_gets_its_share(tmp_path, run, seed):
    sizes = {"t0": 100, "t1": 10, "t2": 5, "t3": 1, "none": 25}
    rows = [
        asking(f"{name} {n}") if name == "none" else asking(f"{name} {n}", Call(name, {}))
        for name, size in sizes.items()
        for n in range(size)
    ]
    printed, _, test = split(run, tmp_path, rows, "--test_size", 0.2, "--seed", seed)
    assert Counter(each.split()[0] for each in test) == {"t0": 20, "t1": 2, "t2": 1, "none": 5}
    assert ["8", "2", "t1"] in [line.split() for line in printed.out.splitlines()]
    assert "with 23 calls" in printed.err and "no example of t3" in printed.err


def test_a_test_set_that_is_large_enough_gets_no_warning(tmp_path, run):
    rows = [asking(f"Request {n}", Call("t0", {})) for n in range(200)]
    assert "ten points" not in split(run, tmp_path, rows, "--test_size", 0.5)[0].err


def test_near_duplicates_stay_on_one_side(tmp_path, run):
    forms = (
        "switch on the light in room {}",
        "Please, switch on the light in room {}!",
        "switch on the big light in room {}",
        "switch on the lihgt in room {}",
    )
    rows = [asking(form.format(n), Call("t0", {"room": n})) for form in forms for n in range(30)]
    _, *sides = split(run, tmp_path, rows, "--test_size", 0.3)
    train, test = ({each.split()[-1].rstrip("!") for each in side} for side in sides)
    assert not train & test and len(test) == 9


def test_the_files_tools_replace_the_rows_own_only_when_asked(tmp_path, run, refused):
    stricter = tool("weather", {"city": {"enum": ["Oslo"]}})
    log, out = write_lines(tmp_path / "log.jsonl", [record("a", OSLO)]), tmp_path / "out.jsonl"
    command = ["prepare", log, "--out", out, "--overwrite"]
    assert "Pass them as --tools" in refused(*command, "--replace_tools")
    command += ["--tools", write_lines(tmp_path / "tools.json", [stricter])]
    said = run(*command).err
    assert "log.jsonl:1: " in said and "the row has tools of its own" in said
    assert "pass --replace_tools), in 1 row" in said
    assert read_lines(out)[0]["tools"] != [stricter]
    assert "--replace_tools" not in run(*command, "--replace_tools").err
    assert read_lines(out)[0]["tools"] == [stricter]


def test_rare_tools_share_one_quota(tmp_path, run):
    rows = [asking(f"Use {n}", Call(f"rare{n}", {})) for n in range(180)]
    rows += [asking(f"Chat {n}") for n in range(20)]
    printed, _, test = split(run, tmp_path, rows)
    assert Counter(each.split()[0] for each in test) == {"Use": 18, "Chat": 2}
    assert len(printed.out.splitlines()) < 50


def test_replies_that_differ_by_a_word_stay_together_but_a_template_is_split(tmp_path, run):
    rows = [asking(f"what is new in room {n} {w}") for n in range(40) for w in ("now", "today")]
    _, *sides = split(run, tmp_path, rows, "--test_size", 0.25)
    train, test = ({each.split()[-2] for each in side} for side in sides)
    assert not train & test and len(test) == 10
    rows = [asking(f"tell me a story about {a}{b}") for a in "abcdefgh" for b in "abcde"]
    assert len(split(run, tmp_path, rows, "--test_size", 0.25)[2]) == 10
