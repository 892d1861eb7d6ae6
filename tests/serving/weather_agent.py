"""What the fixture `agent` has learned, and how a test asks it."""

import json

import httpx2
import openai
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from feasible_mass.core.records import Call
from feasible_mass.engine.sources import find_model
from feasible_mass.serving.served_model import ServedModel
from tests.builders import tool

WEATHER = tool("weather", {"city": {"type": "string"}}, ["city"])
WEATHER["function"]["description"] = "The sky."
BELL = tool("bell", {"loud": {"type": "boolean"}}, ["loud"])
ASKED = [{"role": "user", "content": "What is the weather?"}]
BOTH = [{"role": "user", "content": "Compare both cities, please."}]
TOKYO, ANSWER = Call("weather", {"city": "東京"}), "It rains in Oslo ☔"
REQUEST = {"model": "gpt-4o-mini", "messages": ASKED, "tools": [WEATHER]}
SCHEMA = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
FORMAT = {"type": "json_schema", "json_schema": {"name": "verdict", "schema": SCHEMA}}


def loaded(agent, min_confidence=0):
    """A tiny model is never sure of a whole call, so it gets no threshold."""
    model = ServedModel(find_model(str(agent)), {"use_cpu": True}, None, min_confidence)
    return {"lora": model.load()}


def client_of(url, key="unused"):
    return openai.OpenAI(base_url=url, api_key=key, max_retries=0)


def post(url, body=REQUEST, **options):
    return httpx2.post(f"{url}/chat/completions", json=body, timeout=60, **options)


def complete(url, streams, **request):
    """Return the completion, after holding what was sent against the SDK's own types."""
    if not streams:
        return ChatCompletion.model_validate_json(post(url, REQUEST | request).text, strict=True)
    request |= {"stream_options": {"include_usage": True}}
    with client_of(url).chat.completions.create(**REQUEST | request, stream=True) as stream:
        state, choices = openai.lib.streaming.chat.ChatCompletionStreamState(), []
        for chunk in stream:
            ChatCompletionChunk.model_validate_json(chunk.to_json(), strict=True)
            state.handle_chunk(chunk)
            choices += chunk.choices
    state.current_completion_snapshot.choices[0].feasible_mass = choices[-1].feasible_mass
    return state.current_completion_snapshot


def calls_of(completion):
    made = completion.choices[0].message.tool_calls or []
    return [Call(each.function.name, json.loads(each.function.arguments)) for each in made]


both_ways = pytest.mark.parametrize("streams", [False, True])
