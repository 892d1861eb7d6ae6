import re
from itertools import count

import pytest

from feasible_mass.data.load import load_examples
from tests.builders import write_lines
from tests.data.test_seeds import SEEDS, TOOLS, said, write_seeds
from tests.serving.running import stand_in


@pytest.fixture
def command(tmp_path):
    files = ["--tools", write_lines(tmp_path / "tools.json", TOOLS), "--out", tmp_path / "o.jsonl"]
    return ["draft", *files, "--seeds", write_seeds(tmp_path / "s.csv", SEEDS), "--per_tool", 40]


def obedient(body):
    """Write each value once, among words that differ from request to request."""
    task, own = body["messages"][-1]["content"], "zz" + chr(97 + body["seed"]) * 2
    if word := re.search(r'contain the word "(\w+)"', task):
        return {"content": f"{own} {word[1]} it"}
    values = re.findall(r"\w+: ([^;\n]+)", task.partition("no others: ")[2].partition("\n")[0])
    return {"content": f'"{own} {" and ".join(values)}"'}


def test_it_writes_requests_dialogues_and_near_misses_which_are_marked(command, tmp_path, run):
    with stand_in(obedient) as (url, seen):
        printed = run(*command, "--model", f"big@{url}")
    examples = load_examples(str(tmp_path / "o.jsonl"))
    taught = [each for each in examples if each.written_by]
    assert {(each.written_by, each.synthetic) for each in taught} == {("big", True)}
    assert all(each.written_by for each in examples if re.search(r"\bzz", said(each)))
    assert {each.text for each in taught} >= {"", "I cannot do that.", "How many minutes?"}
    assert all(c.arguments.get("city", "") in said(e) for e in taught for c in e.calls)
    assert len(seen) == 20 and "20 usable texts, for 240 tokens" in printed.err
    assert len(taught) > 25 and url not in (tmp_path / "o.jsonl").read_text()
    assert not (tmp_path / "o.unfinished.jsonl").exists()


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda text: "do the usual", "does not state each value"),
        (lambda text: f"{text} or Leeds or 77", "states a value that the call lacks"),
        (lambda text: f"Sure! {text}", "is not one message"),
        (lambda text: f"{text}\nand more", "is not one message"),
        (lambda text: None, "is refused or cut"),
    ],
)
def test_a_careless_text_is_not_kept(command, tmp_path, run, spoil, reason):
    def answer(body):
        text = obedient(body)["content"].strip('"')
        return {"content": spoil(text) if body["seed"] in (0, 1) else text}

    with stand_in(answer) as (url, _):
        printed = run(*command, "--model", f"big@{url}")
    assert f"2 because it {reason}" in printed.err and "18 usable" in printed.err
    assert not re.search("zzaa|zzbb|the usual", (tmp_path / "o.jsonl").read_text())


def test_a_copy_of_a_seed_or_of_itself_is_a_duplicate(tmp_path, run, refused):
    tools = write_lines(tmp_path / "tools.json", [{"name": "ping", "parameters": {}}])
    seeds = write_seeds(tmp_path / "s.csv", [("Are you there?", "ping", {})])
    command = [
        "draft",
        "--tools",
        tools,
        "--seeds",
        seeds,
        "--per_tool",
        16,
        "--out",
        tmp_path / "o",
    ]
    with stand_in(lambda _: {"content": "are you there"}) as (url, _):
        assert "is usable" in refused(*command, "--model", f"a@{url}")
    with stand_in(lambda _: {"content": "Anyone home?"}) as (url, _):
        assert "3 because it is a duplicate" in run(*command, "--model", f"b@{url}").err


def test_it_keeps_to_its_budget_and_never_pays_twice(command, tmp_path, run, refused):
    answered, limit = count(1), [5]

    def answer(body):
        return obedient(body) if next(answered) <= limit[0] else (401, {"message": "no"})

    with stand_in(answer) as (url, seen):
        command += ["--model", f"big@{url}", "--clients", 1, "--remote_parameters", "max_tokens=3"]
        assert "does not cover one request" in refused(*command, "--budget", 10) and not seen
        assert "answers 401" in refused(*command)
        seen.clear()
        limit[0] = 99
        printed = run(*command, "--budget", 400)
        spent = int(re.search(r"for (\d+) tokens", printed.err)[1])
        assert "budget is spent" in printed.err and spent == 12 * (5 + len(seen)) < 240
        run(*command, "--overwrite")
        assert sorted(body["seed"] for body, _ in seen) == list(range(5, 20))
        resumed = (tmp_path / "o.jsonl").read_bytes()
        run(*command, "--overwrite")
    assert (tmp_path / "o.jsonl").read_bytes() == resumed


def test_the_teacher_is_not_shown_a_held_out_seed(command, tmp_path, run):
    marked = [(*SEEDS[1], "dev"), *((*each, "") for each in SEEDS[2:])]
    write_seeds(tmp_path / "s.csv", marked, ("request", "tool", "arguments", "split"))
    with stand_in(obedient) as (url, seen):
        run(*command, "--model", f"big@{url}")
    assert "coat" in str(seen) and "raining" not in str(seen)
