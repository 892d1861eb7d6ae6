import json
import math

import pytest

from feasible_mass.core.records import Call
from feasible_mass.formats.syntaxes import HERMES
from tests.builders import LIMA, OSLO, read_lines, record, write_lines

RIGHT, WRONG = HERMES.write([OSLO]), HERMES.write([LIMA])
N = 100


def completion(arguments, finish_reason="tool_calls"):
    call = {"id": "c", "type": "function", "function": {"name": "weather", "arguments": arguments}}
    message = {"role": "assistant", "content": None, "tool_calls": [call]}
    choice = {"message": message, "finish_reason": finish_reason}
    return {"id": "chatcmpl-1", "model": "m", "choices": [choice]}


RESPONSES = [
    completion('{"city": "Oslo"}'),
    completion('{"city": '),
    completion('{"city": ', "length"),
    {"id": "r", "output": [{"type": "function_call", "name": "weather", "arguments": "{}"}]},
    {"error": {"message": "overloaded"}},
]


@pytest.fixture
def score(tmp_path, run):
    def score(records, predictions, *flags):
        data = write_lines(tmp_path / "data.jsonl", records)
        given = write_lines(tmp_path / "predictions.jsonl", predictions)
        printed = run(
            "score", "--data", data, "--predictions", given, "--out", tmp_path / "out", *flags
        )
        return json.loads((tmp_path / "out" / "results.json").read_text()), printed

    return score


def two_by_two(right_counts, tuned="lora", reference=(OSLO,), **wrong_fields):
    cells = [(m, d) for m in ("base", tuned) for d in ("free", "constrained")]
    predictions = [
        {"id": i, "model": model, "decoding": decoding}
        | ({"output": HERMES.write(reference)} if i < right else {"output": WRONG} | wrong_fields)
        for (model, decoding), right in zip(cells, right_counts, strict=True)
        for i in range(N)
    ]
    return [record(str(i), *reference) for i in range(N)], predictions


def test_calls_and_raw_text_are_scored_and_a_missing_prediction_is_wrong(score):
    predictions = [
        {"id": "a", "calls": [{"name": "weather", "arguments": {"city": "Oslo"}}]},
        {"id": "b", "output": "Sure: " + RIGHT},
        {"id": "c", "calls": [{"name": "weather", "arguments": '{"city": '}]},
    ]
    results, printed = score([record(name, OSLO) for name in "abcd"], predictions)
    (cell,) = results["cells"]
    assert (cell["n"], cell["validity"], cell["accuracy"]) == (4, 0.25, 0.25)
    assert (cell["lenient_accuracy"], cell["tax"]) == (0.5, None)
    assert "1 examples have no prediction" in printed.err


def test_under_auto_the_tax_covers_calls_only(score):
    records = [record("a", OSLO), record("b", OSLO), record("c"), record("d"), record("e")]
    predictions = [
        {"id": "a", "output": RIGHT, "log_z": [-1.0, -2.0]},
        {"id": "b", "output": "No.", "log_z": [0.0] * 9},
        {"id": "c", "output": RIGHT, "log_z": [-5.0, 0.0]},
        {"id": "d", "calls": []},
    ]
    (cell,) = score(records, predictions)[0]["cells"]
    assert (cell["accuracy"], cell["missed_calls"], cell["false_calls"]) == (0.4, 0.5, 1 / 3)
    assert (cell["tax"], cell["mean_z"]) == (4.0, math.exp(-2))
    assert cell["min_z"] == pytest.approx((math.exp(-2) + math.exp(-5)) / 2)


def test_references_that_the_rules_forbid_are_set_aside_aloud(score):
    predictions = [{"id": name, "output": RIGHT} for name in "ab"]
    results, printed = score(
        [record("a", OSLO), record("b")], predictions, "--tool_choice", "required"
    )
    assert (results["cells"][0]["n"], results["data"][0]["set_aside"]) == (1, ["b"])
    assert "--tool_choice auto" in printed.err


@pytest.mark.parametrize(
    ("right", "interaction", "verdict", "advice"),
    [
        ((10, 15, 30, 80), 0.45, "super-additive", "together they beat each alone"),
        ((10, 50, 70, 70), -0.40, "sub-additive", "Keep the grammar for valid output"),
        ((40, 41, 41, 42), 0.0, "inconclusive", "Train longer"),
        ((90, 20, 30, 60), 1.0, "super-additive", "Keep base without the grammar"),
        ((10, 80, 20, 30), -0.60, "sub-additive", "Tuning hurt"),
        ((10, 20, 80, 50), -0.40, "sub-additive", "The grammar hurt"),
    ],
)
def test_the_interaction_and_the_advice(score, right, interaction, verdict, advice):
    results, _ = score(*two_by_two(right))
    primary, sentences = results["interaction"][0], " ".join(results["verdicts"][0]["sentences"])
    assert (primary["estimate"], primary["verdict"]) == (pytest.approx(interaction), verdict)
    gains = {gain["gain"]: round(N * gain["estimate"]) for gain in results["gains"]}
    assert [gains[key] for key in ("grammar_alone", "tuning_alone", "both")] == [
        count - right[0] for count in right[1:]
    ]
    tuned = results["cells"][3]
    assert (tuned["rescued"], tuned["broken"]) == (
        max(0, right[3] - right[2]),
        max(0, right[2] - right[3]),
    )
    assert advice in sentences
    assert not any(word in sentences for word in ("floor", "ceiling", "token limit"))


def test_the_verdict_names_a_floor_and_cut_outputs(score):
    results, _ = score(*two_by_two((0, 0, 55, 58), reference=(OSLO, LIMA), finish_reason="length"))
    sentences = " ".join(results["verdicts"][0]["sentences"])
    assert "Almost never right: base free (0 of 100 right), base constrained" in sentences
    assert "this floor" in sentences and "Cut at the token limit" in sentences
    assert "base constrained (100%)" in sentences and "--parallel_tool_calls false" in sentences
    assert results["interaction"][1]["verdict"] == "not estimable"


def test_an_odd_name_stays_text_and_the_table_fits(score, tmp_path):
    name = "[red]a|<b>\x1b[2J" + "/long-folder" * 9
    _, printed = score(*two_by_two((10, 50, 70, 70), tuned=name))
    assert max(map(len, printed.out.splitlines())) <= 100
    assert "[red]a|<b>" in printed.out and "\x1b" not in printed.out and "…" not in printed.out
    assert r"[red]a\|\<b\>" in (tmp_path / "out" / "table.md").read_text()


def test_a_reference_that_breaks_its_schema_is_reported(score):
    odd = record("a", Call("weather", {"city": "Oslo", "days": None}))
    assert (
        "break their own schema, so a matching output is invalid: 1"
        in score([odd], [{"id": "a", "calls": []}])[1].err
    )


def test_results_are_replaced_only_when_asked_and_then_whole(score, tmp_path, run, refused):
    score([record("a", OSLO)], [{"id": "a", "output": RIGHT}])
    other = write_lines(tmp_path / "other.jsonl", [record("a", LIMA)])
    again = ["--data", other, "--predictions", tmp_path / "predictions.jsonl"]
    assert "--overwrite" in refused("score", *again, "--out", tmp_path / "out")
    run("score", *again, "--out", tmp_path / "out", "--overwrite")
    assert [path.name for path in (tmp_path / "out" / "examples").iterdir()] == ["other.jsonl"]


def test_half_a_character_in_an_output_is_stored(score, tmp_path):
    score([record("a", OSLO)], [{"id": "a", "output": "\ud83d"}])
    assert read_lines(tmp_path / "out" / "samples.jsonl")[0]["output"] == "\ud83d"


@pytest.mark.parametrize(
    ("predictions", "message"),
    [
        ([{"id": "z", "output": ""}], "p.jsonl:1: no example has the id 'z'"),
        ([{"id": "a", "output": ""}] * 2, "p.jsonl:2: a second prediction"),
        ([{"id": "a", "text": ""}], "neither `calls` nor `output`"),
        ([{"id": "a", "output": "", "data": name} for name in "ed"], "p.jsonl:1: `data` is 'e'"),
        ([{"id": "z", "response": RESPONSES[0]}], "no example has the id 'z'"),
        ([{"output": ""}], "'id' is a required property"),
    ],
)
def test_bad_predictions_leave_no_output(tmp_path, refused, predictions, message):
    data = write_lines(tmp_path / "d.jsonl", [record("a", OSLO)])
    given = write_lines(tmp_path / "p.jsonl", predictions)
    assert message in refused(
        "score", "--data", data, "--predictions", given, "--out", tmp_path / "o"
    )
    assert not (tmp_path / "o").exists()


@pytest.mark.parametrize(
    "line",
    [
        lambda name, response: response,
        lambda name, response: {"id": name, "response": response},
        lambda name, response: {"id": "x", "custom_id": name, "response": {"body": response}},
    ],
    ids=["in order", "by id", "batch"],
)
def test_raw_responses_are_scored(score, tmp_path, line):
    score([record(name, OSLO) for name in "abcde"], list(map(line, "abcde", RESPONSES)))
    kinds = [sample["error_kind"] for sample in read_lines(tmp_path / "out" / "samples.jsonl")]
    assert kinds == [None, "no_parse", "cut", "missing_argument", "no_prediction"]


def test_accuracy_and_its_contrasts_cover_only_examples_with_a_reference(score):
    records, predictions = two_by_two((10, 15, 30, 50))
    for each in records[50:]:
        each["messages"].pop()
    results, printed = score(records, predictions)
    assert [(c["n"], c["accuracy"]) for c in results["cells"]] == [
        (N, a) for a in (0.2, 0.3, 0.6, 1)
    ]
    assert results["interaction"][0]["estimate"] == pytest.approx(0.3)
    assert "the 50 examples that have a reference" in printed.out


def test_marks_come_from_the_config_and_stay_with_the_run(score, tmp_path, run, refused):
    config, out = tmp_path / "config.yaml", tmp_path / "out"
    config.write_text("caseless_arguments: weather.city\n")
    predictions = [{"id": "a", "output": RIGHT.replace("Oslo", "OSLO")}]
    assert (
        score([record("a", OSLO)], predictions, "--config", config)[0]["cells"][0]["accuracy"] == 1
    )
    again = ["score", "--data", out / "examples", "--predictions", out / "samples.jsonl"]
    run(*again, "--out", tmp_path / "again")
    assert read_lines(tmp_path / "again" / "samples.jsonl")[0]["correct"]
    mistyped = ["--out", tmp_path / "new", "--free_text_arguments", "weather.cty"]
    assert "Did you mean `weather.city`" in refused(*again, *mistyped)
