import json

import pytest

from feasible_mass.data.messages import assistant_turn
from feasible_mass.records import Call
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
