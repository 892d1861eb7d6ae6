import json
import random
import re

import jsonschema
import pytest

from feasible_mass.core.records import Call
from feasible_mass.data.load import Loader
from feasible_mass.research.mix.requests import Request, requests_in, written_requests
from feasible_mass.research.mix.restyle import contrasting
from feasible_mass.research.mix.variants import Variants
from tests.builders import example, read_lines, tool

WRITTEN = [*written_requests(), *written_requests("informal.txt")]


def test_every_written_call_fits_its_schema():
    for request in WRITTEN:
        for arguments in request.calls:
            jsonschema.validate(arguments, request.tool["parameters"])


def test_a_request_of_several_tasks_is_cut_into_each():
    tools = [tool(name, {"city": {"type": "string"}}) for name in ("getRainfall", "bookHotel")]
    for each, about in zip(tools, ("Look up the rainfall", "Book a hotel room"), strict=True):
        each["function"]["description"] = about
    case = example(
        Call("getRainfall", {"city": "Oslo"}), Call("bookHotel", {"city": "Lima"}), tools=tools
    )
    case.messages[0]["content"] = (
        "Help me. First, look up the rainfall in Oslo using the getRainfall API. "
        "Finally, book a hotel in Lima."
    )
    texts = [request.text for request in requests_in(case)]
    assert texts == ["Look up the rainfall in Oslo.", "Book a hotel in Lima."]


@pytest.mark.parametrize("seed", range(40))
def test_a_repeated_request_states_the_values_of_all_its_calls(seed):
    properties = {"city": {"enum": ["Oslo", "Lima", "Graz", "Cork"]}, "km": {"type": "integer"}}
    function = tool("ride", properties)["function"]
    request = Request(function, "Plan a ride of 85 km from Oslo.", [{"city": "Oslo", "km": 85}])
    rng = random.Random(seed)
    repeated = Variants([request], rng).repeated(request)
    stated = set(re.findall(r"\d+|Oslo|Lima|Graz|Cork", repeated.text))
    assert stated == {str(value) for call in repeated.calls for value in call.values()}
    assert len({json.dumps(call) for call in repeated.calls}) == len(repeated.calls) > 1


def runs_of_words(text):
    words = re.findall(r"\w+", text.lower())
    return set(zip(*(words[at:] for at in range(7)), strict=False))


def test_no_written_request_shares_a_tool_or_seven_words_with_bfcl(bfcl_folder):
    names = ("simple_python", "multiple", "parallel", "irrelevance", "live_simple")
    items = list(Loader().examples(*(str(bfcl_folder / f"BFCL_v4_{n}.json") for n in names)))
    runs = {run for item in items for m in item.messages for run in runs_of_words(m["content"])}
    tools = {name for item in items for name in item.schemas}
    for request in WRITTEN:
        assert request.name not in tools
        assert not any(runs & runs_of_words(each) for each in (request.text, *request.near_misses))


def test_the_mix_is_in_groups_and_holds_no_development_tool(public_data, tmp_path, run):
    source = tmp_path / "ace.jsonl"
    run("convert", "acebench", public_data / "acebench", "--out", source)
    run("mix", source, "--out", tmp_path, "--groups", 60)

    def abouts(rows):
        return {t["function"]["description"].rstrip(".") for row in rows for t in row["tools"]}

    rows = read_lines(tmp_path / "train.jsonl")
    assert len(rows) == 240 and all(
        r["tools"] == rows[n // 4 * 4]["tools"] for n, r in enumerate(rows)
    )
    held = [row for path in tmp_path.glob("dev-*.jsonl") for row in read_lines(path)]
    assert held and not abouts(held) & abouts(rows)


def test_informal_requests_are_drawn_only_when_asked_for(public_data, tmp_path, run):
    source = tmp_path / "ace.jsonl"
    run("convert", "acebench", public_data / "acebench", "--out", source)
    informal = {request.text for request in written_requests("informal.txt")}
    for turns in (0, 8):
        run("mix", source, "--out", tmp_path / str(turns), "--groups", 30, "--informal", turns)
        rows = read_lines(tmp_path / str(turns) / "train.jsonl")
        assert any(row["messages"][0]["content"] in informal for row in rows) == bool(turns)


def test_a_twin_differs_in_one_argument_and_in_the_words_that_state_it():
    properties = {"topic": {"type": "string"}, "year": {"type": "integer"}}
    properties["free"] = {"type": "boolean", "description": "Whether to list only free papers."}
    text, call = "Find papers on moss from the year 2010.", {"topic": "moss", "year": 2010}
    request = Request(tool("find", properties)["function"], text, [call])
    twins = (contrasting(request, random.Random(seed))[1] for seed in range(30))
    assert {twin.text: twin.calls for twin in twins} == {
        "Find papers on moss.": [{"topic": "moss"}],
        f"{text} Please list only free papers.": [call | {"free": True}],
        f"{text} Do not list only free papers.": [call | {"free": False}],
    }


def test_every_marked_clause_states_an_optional_argument():
    assert any(request.clauses for request in WRITTEN)
    for request in WRITTEN:
        optional = request.calls[0].keys() - request.tool["parameters"]["required"]
        assert request.clauses.keys() <= optional, request.text
