"""A model that never calls must not look good."""

import json

import pytest

from feasible_mass.cli import main
from feasible_mass.core.records import Call, Output, Sample
from feasible_mass.data.messages import assistant_turn
from feasible_mass.evaluate.scoring.cells import argument_scores
from feasible_mass.evaluate.scoring.judge import judge
from feasible_mass.formats.syntaxes import HERMES, LLAMA
from tests.builders import LIMA, OSLO, WEATHER, example, read_lines, record, tool, write_lines

RESULT = [assistant_turn([OSLO]) | {"weight": 0}, {"role": "tool", "content": "21 degrees"}]
CALLS, REPLIES = 12, 40


def after_result(name):
    asked, reply = record(name, text="It is warm.")["messages"]
    return record(name) | {"messages": [asked, *RESULT, reply]}


@pytest.fixture
def score(tmp_path, capsys):
    rows = [record(f"call-{n}", OSLO) for n in range(CALLS)]
    rows += [record(f"chat-{n}", text="Hello.") for n in range(REPLIES - 10)]
    rows += [after_result(f"after-{n}") for n in range(10)]
    data = write_lines(tmp_path / "data.jsonl", rows)

    def score(models, *flags, out="out"):
        lines = [
            {"id": row["id"], "model": name, "decoding": decoding, "output": write(row["id"])}
            for name, write in models.items()
            for decoding in ("free", "constrained")
            for row in rows
        ]
        files = ["--data", data, "--predictions", write_lines(tmp_path / "p.jsonl", lines)]
        code = main(["score", *map(str, [*files, "--out", tmp_path / out, "--overwrite", *flags])])
        results = tmp_path / out / "results.json"
        return code, results.exists() and json.loads(results.read_bytes()), capsys.readouterr()

    return score


def never(_):
    return "banana"


def eager(name):
    return "It is." if name.startswith("after") else HERMES.write([OSLO])


def test_calls_lead_and_the_gate_holds_them(score, tmp_path):
    code, results, printed = score({"mute": never}, "--min_accuracy", "60%")
    cell = results["cells"][1]
    assert code == 3 and cell["accuracy"] == pytest.approx(40 / 52)
    found = {kind: (each["n"], each["accuracy"]) for kind, each in cell["by_kind"].items()}
    assert found == {"call": (12, 0), "no_call": (30, 1), "after_result": (10, 1)}
    assert printed.out.index("0 of 12") < printed.out.index("76.9")
    assert "| never calls |  | 0 of 12 | 0.0 | 100.0 | 100.0 | 76.9 |" in (
        (tmp_path / "out" / "table.md").read_text()
    )


@pytest.mark.parametrize(
    ("model", "flags", "code"),
    [
        (never, ["--max_missed_calls", "99%"], 3),
        (never, ["--max_false_calls", 0], 0),
        (eager, ["--max_false_calls", 0.74], 3),
        (eager, ["--max_false_calls", 0.75, "--max_missed_calls", 0], 0),
        (eager, ["--max_false_calls", 0, "--tool_choice", "required"], 2),
    ],
)
def test_the_gate_takes_rates_of_missed_and_false_calls(score, model, flags, code):
    assert score({"m": model}, *flags)[0] == code


def test_replies_do_not_make_up_for_calls_lost_since_the_baseline(score, tmp_path):
    score({"m": eager}, out="earlier")
    code, results, _ = score({"m": never}, "--baseline", tmp_path / "earlier")
    passed = {check["metric"]: check["passed"] for check in results["gate"]["checks"]}
    assert code == 3 and passed == {"call_accuracy": False, "accuracy": True, "validity": True}


def test_the_verdict_never_prefers_the_model_that_does_not_call(score):
    sentences = score({"base": never, "lora": eager})[1]["verdicts"][0]["sentences"]
    assert sentences[1].startswith("Use lora") and "lora makes more false calls" in sentences[1]
    assert "12 missed calls" in sentences[2] and "30 false calls" in sentences[2]
    sentences = score({"base": eager, "lora": never})[1]["verdicts"][0]["sentences"]
    assert sentences[1].startswith("Tuning hurt: keep base")


def test_a_model_that_always_calls_is_not_recommended_over_a_careful_one(score):
    def careful(name):
        return HERMES.write([OSLO]) if name in ("call-0", "call-1") else "banana"

    _, results, printed = score({"granite": careful, "smol": eager})
    assert "is worse over all turns" in results["verdicts"][0]["sentences"][1]
    assert "uning" not in printed.out and max(map(len, printed.out.splitlines())) <= 100


@pytest.mark.parametrize(
    ("text", "is_right"),
    [
        ("It is 21 degrees.", True),
        ("21", True),
        ("Here is my observation: it is warm {so to speak}.", True),
        ("", False),
        (" \n", False),
        ("21 degrees", False),
        ('{"ok": true}', False),
        ('{"temp": 20}\nIt is 20.', False),
        ('```json\n[{"temperature": 21}]\n```', False),
        ("Sure.\n<tool_response>\nwarm\n</tool_response>", False),
        ("FUNCTION RESPONSE: warm", False),
    ],
)
def test_an_empty_reply_or_an_imitated_result_is_not_right(text, is_right):
    asked = example(text="Warm.")
    asked.messages.extend(RESULT)
    found = judge(asked, Output("m", "free", text), HERMES, "auto")
    assert (found.accurate, found.lenient_correct) == (is_right, is_right)
    assert found.error_kind == (None if is_right else "bad_reply")


def test_no_calls_with_no_text_given_stays_right_when_scored_again(tmp_path, run):
    data = write_lines(tmp_path / "d.jsonl", [record("a", text="No.")])
    predictions = write_lines(tmp_path / "p.jsonl", [{"id": "a", "calls": []}])
    for out in (tmp_path / "first", tmp_path / "again"):
        run("score", "--data", data, "--predictions", predictions, "--out", out)
        predictions = out / "samples.jsonl"
        assert read_lines(predictions)[0]["correct"] is True


def test_arguments_in_a_string_are_named_and_count_as_lenient():
    text = HERMES.head("weather") + json.dumps(json.dumps(OSLO.arguments)) + HERMES.tail
    found = judge(example(OSLO), Output("m", "free", text), HERMES, "auto")
    assert "is a string" in found.problem and found.lenient_correct and not found.accurate


def test_a_log_scored_against_itself_says_so(tmp_path, run):
    request = {"messages": example().messages, "tools": [WEATHER]}

    def logged(name, call):
        response = {"choices": [{"message": assistant_turn([call])}]}
        return write_lines(tmp_path / name, [{"id": "a", "request": request, "response": response}])

    flags = ["--data", logged("log.jsonl", OSLO), "--out", tmp_path / "out", "--overwrite"]
    for name, call in (("log.jsonl", OSLO), ("copy.jsonl", OSLO), ("other.jsonl", LIMA)):
        printed = " ".join(run("score", *flags, "--predictions", logged(name, call)).out.split())
        assert ("100% by construction" in printed) == (call == OSLO)


def test_arguments_are_counted_one_by_one():
    def sample(text, *calls):
        asked, output = (
            example(*calls, tools=[WEATHER, tool("other", {"x": {}})]),
            Output("", "", text),
        )
        return Sample(asked, output, judge(asked, output, HERMES, "auto"))

    samples = [
        sample(HERMES.write([Call("weather", {"city": "Lima", "days": 4, "hourly": True})]), LIMA),
        sample(HERMES.write([Call("other", {"x": 1})]), OSLO),
        sample(HERMES.write([LIMA]), OSLO, LIMA),
        sample(HERMES.write([OSLO])),
        sample(HERMES.write([OSLO]) + " and more", OSLO),
    ]
    scores = argument_scores(samples)
    counts = {e.argument: (e.right, e.spurious, e.missed) for e in scores.by_argument}
    assert counts == {"city": (2, 1, 3), "days": (1, 1, 1), "hourly": (0, 1, 0), "x": (0, 1, 0)}
    assert [scores.precision, scores.recall, scores.f1] == pytest.approx([3 / 7] * 3)


def test_a_stored_sample_is_scored_in_its_own_syntax_and_an_older_one_as_it_was(tmp_path, run):
    data = write_lines(tmp_path / "d.jsonl", [record("a", OSLO), record("b", text="No.")])
    lines = [
        {"id": "a", "output": LLAMA.write([OSLO]), "syntax": "llama"},
        {"id": "b", "output": "", "correct": True, "token_ids": None},
    ]
    predictions = write_lines(tmp_path / "p.jsonl", lines)
    run("score", "--data", data, "--predictions", predictions, "--out", tmp_path / "out")
    assert [s["correct"] for s in read_lines(tmp_path / "out" / "samples.jsonl")] == [True, True]
