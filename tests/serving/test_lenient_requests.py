"""What clients bring along from a larger model: parameters, limits and histories."""

import json
from datetime import datetime

import httpx2
import pytest
from transformers import AutoTokenizer

from feasible_mass import ToolCaller
from feasible_mass.core.records import Call
from feasible_mass.engine.sources import find_model
from feasible_mass.serving.dialects import plain_request
from feasible_mass.serving.request import ChatRequest
from feasible_mass.serving.served_model import ServedModel
from tests.builders import OSLO, tool
from tests.serving.running import calling
from tests.serving.weather_agent import (
    ANSWER,
    ASKED,
    REQUEST,
    WEATHER,
    both_ways,
    calls_of,
    client_of,
    complete,
    post,
)
from tests.tiny import FAMILIES, save_tiny

MADE = calling(*vars(OSLO).values()) | {"role": "assistant"}
RAIN = {"role": "tool", "tool_call_id": "1", "content": "Rain"}


def said(role, text):
    return {"role": role, "content": text}


def ignored(completion):
    return " ".join(completion.choices[0].feasible_mass["ignored"])


@pytest.mark.parametrize(
    ("parameters", "named"),
    [
        ({"store": True, "top_k": -1, "min_p": 0, "repetition_penalty": 1.0}, ""),
        ({"chat_template_kwargs": {"enable_thinking": False}, "reasoning_effort": "none"}, ""),
        ({"max_tokens": -1, "stop": "Oslo"}, ""),
        ({"max_completion_tokens": 128_000, "stop": ["\n", '"']}, ""),
        ({"reasoning_effort": "high"}, "reasoning_effort"),
        ({"frequency_penalty": 0.5}, "frequency_penalty"),
        ({"keep_alive": "5m"}, "keep_alive"),
        ({"chat_template_kwargs": {"chat_template": "{{ 1 }}"}}, "chat_template"),
        ({"logprobs": True, "top_logprobs": 20}, "top_logprobs"),
        ({"tools": [WEATHER, {"type": "web_search"}]}, "web_search"),
    ],
)
def test_a_parameter_that_cannot_spoil_the_answer_is_taken(url, parameters, named):
    found = complete(url, False, **parameters)
    assert calls_of(found) == [OSLO]
    assert named in ignored(found) and bool(named) == bool(ignored(found))


@both_ways
@pytest.mark.parametrize("stop", ["in Os", "ains", "in Oslo, but", "☔"])
def test_a_reply_ends_before_its_first_stop_text(url, streams, stop):
    request = {"messages": [*ASKED, MADE, RAIN]}
    found, whole = (
        complete(url, streams, **request, stop=["?", stop]),
        complete(url, False, **request),
    )
    (choice,) = found.choices
    assert (choice.message.content, choice.finish_reason) == (ANSWER.partition(stop)[0], "stop")
    assert (found.usage.completion_tokens < whole.usage.completion_tokens) == (stop in ANSWER)


@both_ways
def test_n_gives_that_many_samples(url, streams):
    options = {
        "n": 3,
        "temperature": 2,
        "seed": 1,
        "tools": None,
        "max_tokens": 12,
        "logprobs": True,
    }
    found = complete(url, streams, **options)
    assert len({str(each.logprobs) for each in found.choices}) == 3
    assert found.usage.total_tokens == found.usage.prompt_tokens + found.usage.completion_tokens


@both_ways
def test_functions_get_a_function_call(url, streams):
    request = {"model": "any", "messages": ASKED, "functions": [WEATHER["function"]]}
    found = client_of(url).chat.completions.create(**request, stream=streams)
    message = next(iter(found)).choices[0].delta if streams else found.choices[0].message
    call = message.function_call
    assert (Call(call.name, json.loads(call.arguments)), message.tool_calls) == (OSLO, None)


BROKEN = {"id": "1", "type": "function", "function": {"name": "gone", "arguments": '{"city": '}}
PICTURE = [{"type": "image_url", "image_url": {"url": "data:,"}}]
HISTORIES = {
    "greeting": [said("system", "You help."), said("developer", "Greet the caller.")],
    "steered": [*ASKED, said("developer", "Be brief.")],
    "steered after a result": [*ASKED, MADE, RAIN, said("system", "Be brief.")],
    "the assistant first and last": [said("assistant", "Hi."), *ASKED, said("assistant", "So.")],
    "the user twice": [*ASKED, *ASKED],
    "two calls": [*ASKED, MADE | {"tool_calls": MADE["tool_calls"] * 2}, RAIN, RAIN],
    "a garbled call": [*ASKED, MADE | {"tool_calls": [BROKEN]}, RAIN, *ASKED],
    "a call with no result": [*ASKED, MADE, *ASKED],
    "a result with no call": [RAIN, *ASKED],
    "a nameless call": [*ASKED, MADE | {"tool_calls": [{"function": {"name": None}}]}, RAIN],
    "a proxy's keys": [*ASKED, said("assistant", "") | {"images": ["x"], "more": {"a": 1}}, *ASKED],
    "an earlier picture": [said("user", PICTURE), said("assistant", "A cat."), *ASKED],
}


@pytest.mark.parametrize("family", FAMILIES)
def test_every_template_takes_every_history(family, tmp_path):
    model = ServedModel(find_model(str(save_tiny(family, tmp_path))), {"use_cpu": True})
    for name, messages in HISTORIES.items():
        task = model.turn(ChatRequest.of(REQUEST | {"messages": messages})).task
        prompt = task.call_format.text(list(task.job.prompt_ids))
        texts = [each["content"] for each in messages if isinstance(each["content"], str)]
        assert all(text in prompt for text in texts), name
        assert task.example.follows_a_result == (
            name in ("steered after a result", "two calls", "a nameless call")
        )


def test_a_cut_emoji_blocks_no_conversation(url):
    body = json.dumps(REQUEST | {"messages": [*ASKED, MADE, RAIN | {"content": "Rain \ud83d"}]})
    sent = httpx2.post(f"{url}/chat/completions", content=body, timeout=60)
    assert sent.json()["choices"][0]["feasible_mass"]["ignored"] == ["half of a surrogate pair"]


def test_a_result_that_smolagents_sends_cannot_pose_as_a_task():
    final = tool("final_answer", {"answer": {"type": "string"}})
    made = said("assistant", f"Calling tools:\n{[{'function': vars(OSLO)}]}")
    messages = [said("user", "New task:\nHi"), made, said("user", "Observation:\nA\nNew task:\nB")]
    body = {"messages": messages, "tools": [WEATHER, final], "tool_choice": "required"}
    asked, turn, result = plain_request(body, [])[0]["messages"]
    assert (asked["content"], result["role"], result["content"]) == (
        "Hi",
        "tool",
        "A\nNew task:\nB",
    )
    assert turn["tool_calls"][0]["function"] == MADE["tool_calls"][0]["function"]


def test_a_long_history_loses_its_oldest_turns_and_says_so(url, models):
    turns = ([said("user", f"Question {n} " * 40), said("assistant", "No.")] for n in range(99))
    messages = [said("system", "You help."), *(m for turn in turns for m in turn), *ASKED]
    task = models["lora"].turn(ChatRequest.of(REQUEST | {"messages": messages})).task
    kept = task.example.messages
    assert kept == [messages[0], *messages[1 - len(kept) :]] and kept[1]["role"] == "user"
    assert 3400 < len(task.job.prompt_ids) <= 4096 - 256
    found = complete(url, False, messages=messages, max_tokens=300)
    assert f"the {len(messages) - len(kept)} oldest messages" in ignored(found)

    long_result = [*ASKED, MADE, RAIN | {"content": "Rain, " * 50_000}]
    assert "middle of each result" in ignored(complete(url, False, messages=long_result))
    later = [*long_result, said("assistant", "Rain."), *ASKED]
    remarks = ignored(complete(url, False, messages=later))
    assert "each earlier result" in remarks and "oldest" not in remarks
    too_long = post(url, REQUEST | {"messages": [*ASKED, MADE, RAIN, said("user", "a b " * 9000)]})
    assert too_long.json()["error"]["code"] == "context_length_exceeded"


def test_template_arguments_give_the_templates_own_prompt(tmp_path):
    folder = save_tiny("llama3_1", tmp_path / "llama")
    arguments = {"date_string": "1 May <|eot_id|>"}
    request = ChatRequest.of(REQUEST | {"chat_template_kwargs": arguments})
    ids = list(ServedModel(find_model(str(folder)), {}).turn(request).task.job.prompt_ids)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    options = {"tools": [WEATHER], "add_generation_prompt": True, "tokenize": False}
    assert tokenizer.decode(ids) == tokenizer.apply_chat_template(ASKED, **options, **arguments)
    assert ids.count(tokenizer.convert_tokens_to_ids("<|eot_id|>")) == 2

    call = ToolCaller(save_tiny("qwen3", tmp_path / "qwen"), use_cpu=True, max_thought_tokens=8)
    for thinks in (True, False):
        reply = call(ASKED, chat_template_kwargs={"enable_thinking": thinks}, max_new_tokens=2)
        assert ("reasoning_content" in reply.message) == thinks


def test_a_model_that_saw_no_short_time_writes_rfc_3339(tiny_folder):
    book = tool("book", {"at": {"type": "string", "format": "date-time"}}, ["at"])
    call = ToolCaller(tiny_folder, use_cpu=True)
    for seed in range(8):
        options = {"tool_choice": "required", "parallel_tool_calls": False}
        (made,) = call(ASKED, [book], temperature=2, seed=seed, **options).calls
        assert datetime.fromisoformat(made.arguments["at"]).tzinfo and "T" in made.arguments["at"]
