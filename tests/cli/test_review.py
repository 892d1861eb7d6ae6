import csv
import json

from feasible_mass.core.records import Call
from feasible_mass.data.load import load_examples
from tests.builders import LIMA, OSLO, WEATHER, record, write_lines
from tests.serving.running import calling

HISTORY = [{"role": "user", "content": "Weather?"}, {"role": "assistant", "content": "Where?"}]


def line(text, confidence, message, history=(), **ours):
    request = {"messages": [*history, {"role": "user", "content": text}], "tools": [WEATHER]}
    choice = {"message": message, "feasible_mass": {"confidence": confidence} | ours}
    return {"request": request, "response": {"choices": [choice]}}


def test_the_doubtful_come_first_and_a_corrected_table_is_read_as_seeds(tmp_path, run):
    oslo, no = calling("weather", OSLO.arguments), {"content": "I cannot do that."}
    both = {"tool_calls": oslo["tool_calls"] + calling("weather", LIMA.arguments)["tool_calls"]}
    log = [
        line("Oslo please", 0.99, oslo),
        line('=cmd|x, "Tromsø"', 0.9, no),
        line("Oslo", 0.6, oslo, HISTORY),
        line("Is Bodø cold", 0.3, no, withheld="doubt", candidate=vars(OSLO)),
        line("Oslo please", 0.99, oslo),
        line("Weather?", 0.7, {"content": "Where?"}),
        line("Oslo, and Lima for 3", 0.8, both),
    ]
    write_lines(tmp_path / "log.jsonl", log)
    with (tmp_path / "log.jsonl").open("a") as file:
        file.write('{"request": {"mess')  # the server was killed
    printed = run("review", tmp_path / "log.jsonl", "--out", table := tmp_path / "r.csv")
    assert "log.jsonl:8" in printed.err and table.stat().st_mode & 0o077 == 0
    rows = list(csv.DictReader(table.read_text(encoding="utf-8-sig").splitlines()))
    assert [row["confidence"][2] for row in rows] == list("367899")
    assert (rows[0]["withheld"], rows[4]["request"][:2], rows[5]["times"]) == ("doubt", "'=", "2")

    rows[0]["arguments"] = json.dumps({"city": "Bodø"})
    unread = rows[0] | {"request": "Nobody has read this"}
    rows = [*(row | {"checked": "yes"} for row in rows), unread]
    with table.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    tools = write_lines(tmp_path / "tools.json", [WEATHER])
    printed = run(
        "draft", "--tools", tools, "--seeds", table, "--out", tmp_path / "o", "--per_tool", 9
    )
    assert "Not read" not in printed.err and "Skipped" not in printed.err
    assert "1 rows are not marked as checked" in printed.err
    seeds = [each for each in load_examples(str(tmp_path / "o")) if not each.synthetic]
    assert {tuple(m["content"] for m in e.messages): e.calls or e.text for e in seeds} == {
        ("Is Bodø cold",): [Call("weather", {"city": "Bodø"})],
        ("Weather?", "Where?", "Oslo"): [OSLO],
        ("Weather?",): "Where?",
        ("Oslo, and Lima for 3",): [OSLO, LIMA],
        ('=cmd|x, "Tromsø"',): "I cannot do that.",
        ("Oslo please",): [OSLO],
    }


def test_another_kind_of_file_is_refused(tmp_path, refused):
    data = write_lines(tmp_path / "d.jsonl", [record("a", OSLO)])
    assert "d.jsonl:1: this is not a line" in refused("review", data, "--out", tmp_path / "r.csv")
    assert "Name a .csv" in refused("review", data, "--out", tmp_path / "r.jsonl")
