"""The Responses API, held against the types and the stream reader of OpenAI's SDK."""

import json

import httpx2
import jsonschema
import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from feasible_mass.core.records import Call
from feasible_mass.data.load import Loader
from feasible_mass.serving.errors import ApiError
from feasible_mass.serving.fallback import Fallback
from feasible_mass.serving.responses_api import Store
from tests.builders import OSLO
from tests.serving.running import calling, serving, stand_in
from tests.serving.weather_agent import (
    ANSWER,
    ASKED,
    BOTH,
    SCHEMA,
    TOKYO,
    WEATHER,
    both_ways,
    client_of,
    loaded,
)

FLAT = {"type": "function", "strict": False, **WEATHER["function"]}
REQUEST = {"model": "any", "input": ASKED[0]["content"], "tools": [FLAT]}
EVENT = TypeAdapter(ResponseStreamEvent)


def respond(url, streams=False, **request):
    """Return the response. A stream's deltas and items must add up to it."""
    if not streams:
        sent = httpx2.post(f"{url}/responses", json=REQUEST | request, timeout=60)
        return Response.model_validate_json(sent.text, strict=True)
    with client_of(url).responses.create(**REQUEST | request, stream=True) as stream:
        events = [EVENT.validate_json(event.to_json()) for event in stream]
    assert [each.sequence_number for each in events] == list(range(len(events)))
    response = events[-1].response
    assert (events[0].type, events[0].response.id) == ("response.created", response.id)
    assert [e.item for e in events if e.type == "response.output_item.done"] == response.output
    for item in response.output:
        deltas = "".join(e.delta for e in events if "delta" in e.type and e.item_id == item.id)
        assert deltas == (item.arguments if item.type == "function_call" else item.content[0].text)
    return response


def calls_of(response):
    made = (each for each in response.output if each.type == "function_call")
    return [Call(each.name, json.loads(each.arguments)) for each in made]


def result_of(response):
    return {"type": "function_call_output", "call_id": response.output[0].call_id, "output": "Rain"}


@both_ways
@pytest.mark.parametrize("history", ["items", "references", "previous"])
def test_a_tool_loop_ends_however_its_history_is_sent(url, streams, history):
    first = respond(url, streams)
    assert (calls_of(first), first.status) == ([OSLO], "completed")
    request = {
        "items": {"input": [*ASKED, first.output[0].to_dict()]},
        "references": {"input": [*ASKED, {"type": "item_reference", "id": first.output[0].id}]},
        "previous": {"input": [], "previous_response_id": first.id},
    }[history]
    request["input"] += [{"type": "reasoning", "id": "rs_1", "summary": []}, result_of(first)]
    second = respond(url, streams, **request)
    assert (second.output_text, second.feasible_mass["ignored"]) == (ANSWER, [])
    assert second.usage.input_tokens > first.usage.input_tokens


def test_the_sdks_stream_reader_follows_two_calls(url):
    request = REQUEST | {"input": BOTH, "tool_choice": "required"}
    with client_of(url).responses.stream(**request) as stream:
        assert calls_of(stream.get_final_response()) == [OSLO, TOKYO]


@both_ways
def test_a_format_a_namespace_and_a_token_limit(url, streams):
    form = {"format": {"type": "json_schema", "name": "verdict", "schema": SCHEMA}}
    jsonschema.validate(json.loads(respond(url, streams, tools=[], text=form).output_text), SCHEMA)
    bell = FLAT | {"name": "ring", "parameters": None}
    space = {"type": "namespace", "name": "door", "description": "-", "tools": [bell]}
    options = {"tools": [space], "tool_choice": "required", "parallel_tool_calls": False}
    (call,) = respond(url, streams, **options).output
    assert (call.namespace, call.name) == ("door", "ring")
    cut = respond(url, streams, max_output_tokens=12)
    assert (cut.incomplete_details.reason, cut.output) == ("max_output_tokens", [])


def test_only_what_is_stored_can_be_continued(url):
    client, kept, gone = client_of(url), respond(url), respond(url, store=False)
    assert client.responses.retrieve(kept.id).output[0].id == kept.output[0].id
    client.responses.delete(kept.id)
    for each in (kept, gone):
        with pytest.raises(openai.BadRequestError, match="not stored"):
            client.responses.create(**REQUEST, previous_response_id=each.id)
        with pytest.raises(openai.NotFoundError, match="not stored"):
            reference = {"type": "item_reference", "id": each.output[0].id}
            client.responses.create(**REQUEST | {"input": [*ASKED, reference, result_of(each)]})


def test_the_store_forgets_the_oldest():
    store = Store(10_000)
    for name in "abcdefgh":
        store.add({"id": name, "output": []}, ["x" * 2000])
    store.add({"id": "huge", "output": []}, ["x" * 10_000])
    assert [name for name in (*"abcdefgh", "huge") if store.get(name)] == list("efgh")
    with pytest.raises(ApiError, match="not stored"):
        store.entry("a")


@pytest.mark.parametrize(
    ("param", "value"),
    [
        ("input", 7),
        ("input", []),
        ("input", [7]),
        ("input", [{"role": "user", "content": [{"type": "input_image", "image_url": "x"}]}]),
        ("conversation", "conv_1"),
        ("text", "json"),
        ("text", {"format": {"type": "yaml"}}),
        ("max_output_tokens", 0),
        ("tool_choice", {"type": "web_search"}),
    ],
)
def test_a_refusal_names_this_apis_parameter(url, param, value):
    sent = httpx2.post(f"{url}/responses", json=REQUEST | {param: value})
    assert (sent.status_code, sent.json()["error"]["param"]) == (400, param), sent.text


@both_ways
def test_the_fallback_and_the_log_get_the_whole_conversation(agent, tmp_path, streams):
    def answer(body):
        return {"content": "Wet."} if len(body["messages"]) > 2 else calling(*vars(OSLO).values())

    models, log = loaded(agent, 1), tmp_path / "log.jsonl"
    with (
        stand_in(answer) as (other, seen),
        serving(models, fallback=Fallback.named(f"large@{other}"), log=log) as url,
    ):
        first = respond(url, streams, max_output_tokens=99)
        later = {"input": [result_of(first)], "previous_response_id": first.id}
        assert respond(url, streams, **later).output_text == "Wet."
    sent = {"model": "large", "messages": ASKED, "tools": [WEATHER], "max_completion_tokens": 99}
    assert seen[0][0] == sent
    call, reply = Loader().examples(str(log))
    assert (call.calls, reply.earlier_calls(), reply.text) == ([OSLO], [OSLO], "Wet.")
