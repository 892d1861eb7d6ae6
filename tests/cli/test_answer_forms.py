"""Tasks that are no tool calls, from a file to a table."""

import json
import re

import jsonschema
import pytest

from feasible_mass.data.load import load_examples
from tests.builders import ANSWER_SCHEMA, OSLO, SYNTHETIC, WEATHER, read_lines, record, write_lines

FORMS = {
    "json": ({"json_schema": ANSWER_SCHEMA, "answer_field": "answer"}, '{"answer":7,"why":"so"}'),
    "regex": ({"regex": "(yes|no)[.!]"}, "no!"),
    "ebnf": ({"ebnf": 'root ::= "(" root ")" | [0-9]', "answer_pattern": r"\d"}, "((4))"),
    "text": ({"answer_pattern": r"is (\w+)"}, "It is red."),
}


def row(name, form=None, answer=None):
    turns = [("user", f"A {name}, please"), ("assistant", answer or FORMS[name][1])]
    messages = [{"role": role, "content": text} for role, text in turns]
    return {"id": name, "messages": messages, "answer_form": form or FORMS[name][0]}


def test_each_form_is_learned_decoded_and_scored_again(tiny_folder, tmp_path, run):
    data, out = write_lines(tmp_path / "tasks.jsonl", map(row, FORMS)), tmp_path / "out"
    flags = [*SYNTHETIC, "--model_name_or_path", tiny_folder, "--output_dir", tmp_path / "adapter"]
    flags += ["--dataset_name", data, "--eval_data", data, "--use_cpu", "true"]
    run("train", *flags, "--max_steps", 90, "--learning_rate", 0.02, "--mass_weight", 1)
    printed = run("compare", "base", "lora", *flags, "--max_new_tokens", 30, "--out", out).out
    assert "Wrong answer" in (out / "table.md").read_text() and "tool_choice" not in printed

    samples = {(s["model"], s["decoding"], s["id"]): s for s in read_lines(out / "samples.jsonl")}
    assert re.fullmatch("(yes|no)[.!]", samples["base", "constrained", "regex"]["output"])
    assert not samples["base", "free", "regex"]["valid"]
    tuned = {name: samples["lora", "constrained", name] for name in FORMS}
    assert all(each["correct"] and each["reference_log_z"] for each in tuned.values())
    assert tuned["json"]["output"] == '{"why": "so", "answer": 7}'
    jsonschema.validate(json.loads(tuned["json"]["output"]), ANSWER_SCHEMA)

    stored = ["--data", out / "examples" / "tasks.jsonl", "--predictions", out / "samples.jsonl"]
    run("score", *stored, "--out", tmp_path / "again", "--baseline", out)
    first, second = (
        json.loads((f / "results.json").read_text()) for f in (out, tmp_path / "again")
    )
    assert first["cells"] == second["cells"]
    run("report", out, "--overwrite")

    card = run("push", tmp_path / "adapter", "--dry_run", "--results", out).out
    assert "to answer in a given form" in card and "tool-calling" not in card
    assert "    messages, add_generation_prompt" in card


def test_prepare_gives_rows_the_form_in_a_file(tmp_path, run):
    rows = [{"prompt": "Is it?", "completion": "yes\n"}, row("regex")]
    data, form = write_lines(tmp_path / "d.jsonl", rows), tmp_path / "form.json"
    form.write_text('{\r\n  "regex": "yes|no"\r\n}\r\n', encoding="utf-8-sig")
    run("prepare", data, "--answer_form", form, "--out", tmp_path / "out.jsonl")
    found = [(e.form.regex, e.text) for e in load_examples(str(tmp_path / "out.jsonl"))]
    assert found == [("yes|no", "yes"), ("(yes|no)[.!]", "no!")]


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        (row("json", {"regexp": "a"}), "Did you mean `regex`"),
        (row("json", ANSWER_SCHEMA), "bare schema"),
        (row("json", {"regex": "a", "ebnf": "b"}), "both `regex` and `ebnf`"),
        (row("json", {"regex": "("}), "does not compile"),
        (row("json", {"regex": "a(?=b)"}), "lookarounds"),
        (row("json", {"regex": "a{5000}"}), "limit"),
        (row("json", {"ebnf": "start ::= [a]"}), "no rule `root`"),
        (row("json", {"ebnf": "root = a"}), "cannot be read"),
        (row("json", {"regex": "a", "answer_field": "x"}), "use `answer_pattern`"),
        (row("json", answer='{"result": 1}'), "with the field `answer`"),
        (row("text", answer="Red"), "has no match"),
        (row("json") | {"tools": [WEATHER]}, "Keep one"),
    ],
)
def test_a_faulty_form_is_named_with_its_line(written, cause, tmp_path, refused):
    data = write_lines(tmp_path / "d.jsonl", [written])
    message = refused("prepare", data, "--out", tmp_path / "out.jsonl")
    assert "d.jsonl:1" in message and cause in message


def test_answers_and_calls_of_one_file_get_a_table_each(tmp_path, run):
    data = write_lines(tmp_path / "d.jsonl", [row("json") | {"id": "a"}, record("call", OSLO)])
    given = write_lines(tmp_path / "p.jsonl", [{"id": i, "output": "1"} for i in ("a", "call")])
    run("score", "--data", data, "--predictions", given, "--out", tmp_path / "out")
    samples = read_lines(tmp_path / "out" / "samples.jsonl")
    assert [(each["data"], each["id"]) for each in samples] == [("d", "call"), ("d-answers", "a")]


@pytest.mark.parametrize("layout", ["plain", "reasoning-first", "answer-first"])
def test_gsm8k_references_score_as_right(layout, public_data, tmp_path, run):
    source, data = public_data / "gsm8k" / "test.jsonl", tmp_path / "data.jsonl"
    run("convert", f"gsm8k-{layout}", source, "--out", data)
    truths = [int(r["answer"].split()[-1].replace(",", "")) for r in read_lines(source)]
    outputs = [
        f"{n}" if layout == "plain" else f'{{"reasoning": "", "answer": {n}}}' for n in truths
    ]
    lines = [{"id": f"gsm8k-test-{at}", "output": text} for at, text in enumerate(outputs, 1)]
    lines[0]["output"] = outputs[1]
    predictions = write_lines(tmp_path / "p.jsonl", lines)
    run("score", "--data", data, "--predictions", predictions, "--out", tmp_path / "out")
    (cell,) = json.loads((tmp_path / "out" / "results.json").read_text())["cells"]
    assert (cell["validity"], cell["accuracy"]) == (1, 1318 / 1319)
