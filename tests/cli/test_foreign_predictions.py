"""Predictions as other programs write them."""

import json

import pytest

from feasible_mass.core.records import Call
from tests.builders import OSLO, read_lines, record, tool, write_lines

AS_TEXT = {"name": "weather", "arguments": json.dumps(OSLO.arguments)}


@pytest.fixture
def score(tmp_path, run):
    def score(*lines, data=None):
        rows = write_lines(tmp_path / "d.jsonl", [data or record("a", OSLO)])
        given = write_lines(tmp_path / "p.jsonl", lines)
        told = run("score", "--data", rows, "--predictions", given, "--out", tmp_path / "out").err
        return read_lines(tmp_path / "out" / "samples.jsonl")[0]["error_kind"], told

    return score


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ({"result": [{"weather": AS_TEXT["arguments"]}], "latency": 1}, None),
        ({"result": "[weather(city='Oslo')]"}, None),
        ({"result": "Error during inference: timeout"}, "no_prediction"),
        ({"output": "", "tool_calls": [{"function": AS_TEXT}]}, None),
        ({"output": {"role": "assistant", "function_call": AS_TEXT}}, None),
        (
            {
                "response": {
                    "message": {"role": "assistant", "content": "I"},
                    "done_reason": "length",
                }
            },
            "cut",
        ),
        (
            {
                "response": {
                    "candidates": [
                        {
                            "content": {
                                "parts": [
                                    {"functionCall": {"name": "weather", "args": OSLO.arguments}}
                                ]
                            }
                        }
                    ]
                }
            },
            None,
        ),
    ],
)
def test_each_shape_gets_its_judgement(score, line, kind):
    found, told = score({"id": "a"} | line)
    assert found == kind and "Not read" not in told


def test_a_file_of_chunks_is_one_response(score):
    deltas = [{"name": "weather", "arguments": '{"city"'}, {"arguments": ': "Oslo"}'}]
    choices = [{"delta": {"tool_calls": [{"index": 0, "function": each}]}} for each in deltas]
    choices.append({"delta": {}, "finish_reason": "tool_calls"})
    assert score(*({"id": "chatcmpl-1", "choices": [each]} for each in choices))[0] is None


@pytest.mark.parametrize(
    ("line", "notice"),
    [
        ({"output": "", "actions": [AS_TEXT]}, "p.jsonl:1: the key `actions` of a prediction"),
        (
            {"output": "<function=weather>{}</function>"},
            "p.jsonl:1: a call that is not in the syntax",
        ),
    ],
)
def test_a_call_that_is_not_read_is_named(score, line, notice):
    told = score({"id": "a"} | line)[1]
    assert notice in told and "Not read" in told


@pytest.mark.parametrize(("others", "kind"), [([], None), (["sky:get"], "wrong_tool")])
def test_a_dot_that_a_server_replaced_is_put_back_where_one_tool_fits(score, others, kind):
    data = record("a", Call("sky.get", {})) | {"tools": [tool(n, {}) for n in ("sky.get", *others)]}
    assert score({"id": "a", "calls": [{"name": "sky_get", "arguments": {}}]}, data=data)[0] == kind


def test_a_dot_is_put_back_after_prose_with_an_open_brace(score, tmp_path):
    data = record("a", Call("sky.get", {})) | {"tools": [tool("sky.get", {})]}
    output = 'Well :-{ <tool_call>\n{"name": "sky_get", "arguments": {}}\n</tool_call>'
    score({"id": "a", "output": output}, data=data)
    (sample,) = read_lines(tmp_path / "out" / "samples.jsonl")
    assert sample["output"] == output.replace("sky_get", "sky.get")


def test_a_list_of_no_known_shape_is_refused(tmp_path, refused):
    rows = write_lines(tmp_path / "d.jsonl", [record("a", OSLO)])
    given = write_lines(tmp_path / "p.jsonl", [{"id": "a", "result": [{"f": 1, "g": 2}]}])
    assert "p.jsonl:1" in refused(
        "score", "--data", rows, "--predictions", given, "--out", tmp_path / "o"
    )
