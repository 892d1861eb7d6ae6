import json
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from math import exp
from threading import Event
from types import SimpleNamespace
from urllib.parse import urlsplit

import httpx2
import jsonschema
import openai
import pytest
import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoTokenizer

from feasible_mass import ToolCaller
from feasible_mass.core.records import Call
from feasible_mass.engine.loop import Batch
from feasible_mass.engine.packed import PackedEngine
from feasible_mass.engine.scheduler import Ticket
from feasible_mass.engine.sources import find_model
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.serving.fallback import Fallback
from feasible_mass.serving.request import ChatRequest
from feasible_mass.serving.served_model import ServedModel
from tests.builders import OSLO, read_lines, tool, write_lines
from tests.serving.running import calling, eventually, serving, stand_in
from tests.serving.weather_agent import (
    ANSWER,
    ASKED,
    BELL,
    BOTH,
    FORMAT,
    REQUEST,
    SCHEMA,
    TOKYO,
    WEATHER,
    both_ways,
    calls_of,
    client_of,
    complete,
    loaded,
    post,
)


def metric(url, name):
    text = httpx2.get(url.removesuffix("v1") + "metrics").text
    found = re.search(rf"^feasible_mass_{re.escape(name)} (.*)", text, re.MULTILINE)
    return float(found[1]) if found else 0


@contextmanager
def held(monkeypatch, owner=Batch, name="_run"):
    """Keep the decoder before its next forward pass, until the block ends."""
    gate, reached, step = Event(), Event(), getattr(owner, name)

    def waiting(*arguments):
        reached.set()
        gate.wait()
        return step(*arguments)

    monkeypatch.setattr(owner, name, waiting)
    try:
        yield reached
    finally:
        gate.set()


@both_ways
def test_openais_client_completes_a_tool_loop(url, streams):
    def ask(messages):
        if streams:
            return complete(url, True, messages=messages)
        return client_of(url).chat.completions.create(**REQUEST | {"messages": messages})

    (first,) = (asked := ask(ASKED)).choices
    assert (calls_of(asked), first.finish_reason, asked.model) == ([OSLO], "tool_calls", "lora")
    result = {"role": "tool", "tool_call_id": first.message.tool_calls[0].id, "content": "Rain"}
    (second,) = ask([*ASKED, first.message, result]).choices
    assert (second.message.content, second.finish_reason) == (ANSWER, "stop")
    assert {"tax", "min_z", "confidence"} <= second.feasible_mass.keys()


def test_the_caller_takes_the_sdks_objects_and_gives_its_form(agent, url):
    call = ToolCaller(agent, use_cpu=True, min_confidence=0)
    message = complete(url, False).choices[0].message
    own = call(**REQUEST, temperature=0, logprobs=True)
    assert own.message["tool_calls"][0]["function"] == message.tool_calls[0].function.model_dump()
    assert "".join(each["token"] for each in own.logprobs) == own.text
    for earlier in (message, own.message):
        later = call([*ASKED, earlier, {"role": "tool", "content": "Rain"}], [WEATHER])
        assert later.message == {"role": "assistant", "content": ANSWER}


@both_ways
@pytest.mark.parametrize(("parallel", "expected"), [(None, [OSLO, TOKYO]), (False, [OSLO])])
def test_parallel_calls_follow_the_adapter_or_the_request(url, streams, parallel, expected):
    found = complete(url, streams, messages=BOTH, parallel_tool_calls=parallel)
    assert calls_of(found) == expected
    assert len({each.id for each in found.choices[0].message.tool_calls}) == len(expected)


def test_a_stream_comes_in_parts_and_has_the_same_usage(agent):
    with serving(loaded(agent)) as url:
        request = REQUEST | {"messages": BOTH, "stream": True}
        lines = post(url, request | {"tool_choice": "required"}).text.split("\n\n")
        assert len(lines) > 8 and lines[-2:] == ["data: [DONE]", ""]
        assert complete(url, True).usage.model_dump() == complete(url, False).usage.model_dump()


@both_ways
def test_every_tool_choice_is_kept(url, streams):
    def names(choice):
        found = complete(url, streams, tools=[WEATHER, BELL], tool_choice=choice, max_tokens=400)
        return {each.name for each in calls_of(found)}

    bell = {"type": "function", "function": {"name": "bell"}}
    only = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [bell]}}
    assert (names("none"), names(bell), names(only)) == (set(), {"bell"}, {"bell"})
    after = [*ASKED, calling(*vars(OSLO).values()) | {"role": "assistant"}]
    after.append({"role": "tool", "tool_call_id": "1", "content": "Rain"})
    assert calls_of(complete(url, streams, messages=after, tools=[BELL], tool_choice="required"))


@both_ways
def test_a_response_format_shapes_the_reply_and_leaves_a_call_possible(url, streams):
    for request in ({"tools": None}, {"tool_choice": "none"}):
        found = complete(url, streams, response_format=FORMAT, **request)
        jsonschema.validate(json.loads(found.choices[0].message.content), SCHEMA)
    assert calls_of(complete(url, streams, response_format=FORMAT)) == [OSLO]


def test_a_base_model_replies_by_the_form_or_calls_in_any_order(tiny_folder):
    call, kinds = ToolCaller(tiny_folder, use_cpu=True), set()
    for seed in range(12):
        reply = call(ASKED, [BELL], response_format=FORMAT, temperature=2, seed=seed)
        assert reply.valid
        kinds.add(bool(reply.calls))
        assert reply.calls or json.loads(reply.message["content"]).keys() == {"ok"}
    assert kinds == {True, False}


def test_logprobs_and_usage_are_those_of_a_plain_forward_pass(url, agent):
    found = complete(url, False, logprobs=True, top_logprobs=2)
    tokenizer, entries = AutoTokenizer.from_pretrained(agent), found.choices[0].logprobs.content
    prompt = tokenizer.apply_chat_template(
        ASKED, tools=[WEATHER], add_generation_prompt=True, return_tensors="pt"
    )
    model = AutoPeftModelForCausalLM.from_pretrained(agent)
    options = {"output_logits": True, "return_dict_in_generate": True, "do_sample": False}
    logits = torch.cat(model.generate(**prompt, max_new_tokens=len(entries), **options).logits)
    expected = logits.double().log_softmax(-1).topk(2).values
    assert [each.logprob for each in entries] == pytest.approx(expected[:, 0].tolist(), abs=1e-3)
    seconds = [each.top_logprobs[1].logprob for each in entries]
    assert seconds == pytest.approx(expected[:, 1].tolist(), abs=1e-2)
    counts = found.usage.prompt_tokens, found.usage.completion_tokens
    assert counts == (prompt["input_ids"].shape[1], len(entries) + 1)
    assert found.choices[0].feasible_mass["confidence"] <= exp(expected[:, 0].sum()) + 1e-3


def test_a_seed_decides_a_sample_and_a_small_top_p_is_greedy(tiny_folder):
    with serving(
        {"base": ServedModel(find_model(str(tiny_folder)), {"use_cpu": True}).load()}
    ) as url:

        def text(**options):
            found = complete(url, False, tool_choice="none", max_tokens=12, **options)
            return found.choices[0].message.content

        first = text(temperature=2, seed=1)
        assert first == text(temperature=2, seed=1) != text(temperature=2, seed=2)
        assert text(temperature=2) != text(temperature=2)
        assert text(temperature=2, top_p=1e-6) == text()


def test_concurrent_requests_share_passes_and_equal_compare(url, agent, run, tmp_path, monkeypatch):
    tools = [[WEATHER], [WEATHER, BELL], [BELL]]
    rows = [
        {
            "id": n,
            "messages": [{"role": "user", "content": f"{n} weather" * n}],
            "tools": tools[n % 3],
        }
        for n in range(1, 13)
    ]
    data, flags = write_lines(tmp_path / "d.jsonl", rows), ["--max_new_tokens", 40]
    run("compare", agent, "--data", data, "--use_cpu", "true", "--out", tmp_path / "out", *flags)
    expected = [s for s in read_lines(tmp_path / "out/samples.jsonl") if s["decoding"] == "served"]

    def tokens(row):
        request = {"messages": row["messages"], "tools": row["tools"], "max_tokens": 40}
        (choice,) = complete(url, False, **request, logprobs=True).choices
        return [each.token for each in choice.logprobs.content], choice.feasible_mass["tax"]

    start = metric(url, "forward_passes")
    alone, middle = list(map(tokens, rows)), metric(url, "forward_passes")
    with ThreadPoolExecutor(len(rows)) as pool:
        with held(monkeypatch):
            together = pool.map(tokens, rows)
            assert eventually(lambda: metric(url, "open_requests") == len(rows))
        together = list(together)
    assert metric(url, "forward_passes") - middle < (middle - start) / 2
    for sample, *served in zip(expected, alone, together, strict=True):
        for pieces, tax in served:
            assert pieces == sample["tokens"][: -1 if sample["finish_reason"] == "stop" else None]
            assert tax == pytest.approx(-sum(sample["log_z"]), abs=1e-2)


def test_a_cut_call_is_no_call_and_an_invalid_one_is_withheld(url):
    for limit in (2, 12):
        (cut,) = complete(url, False, max_completion_tokens=limit).choices
        assert (cut.finish_reason, cut.message.tool_calls or cut.message.content) == (
            "length",
            None,
        )
    broken = {"name": "x", "schema": SCHEMA | {"not": {"required": ["ok"]}}}
    request = {"tools": None, "response_format": FORMAT | {"json_schema": broken}}
    message = complete(url, True, **request).choices[0].message
    assert message.refusal and not message.content
    never = tool("bell", {"loud": {"type": "boolean"}}, ["loud"], **{"not": {"required": ["loud"]}})
    for streams in (False, True):
        request = {"tools": [never], "tool_choice": "required", "parallel_tool_calls": False}
        (choice,) = complete(url, streams, **request).choices
        assert choice.message.refusal and not choice.message.tool_calls
        assert choice.feasible_mass["confidence"] == 0


@both_ways
def test_a_requests_catalogue_gives_ids(url, streams):
    catalogs = {"city": [{"value": "no-osl", "aliases": ["Oslo"]}, "Lima"]}
    extra = {"extra_body": {"catalogs": catalogs}} if streams else {"catalogs": catalogs}
    assert calls_of(complete(url, streams, **extra)) == [Call("weather", {"city": "no-osl"})]


@pytest.mark.parametrize(
    ("param", "value"),
    [
        ("n", 0),
        ("stop", [1]),
        ("guided_regex", "a+"),
        ("logit_bias", {"1": 1}),
        ("functions", [WEATHER["function"]]),
        ("temprature", 0),
        ("temperature", -1),
        ("top_logprobs", 2),
        ("max_tokens", 0),
        ("messages", None),
        ("messages", []),
        ("messages", [{"role": "user"}]),
        ("messages", [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]),
        ("messages", [{"role": "user", "content": "long " * 9000}]),
        ("messages", [*ASKED, calling(*vars(OSLO).values()) | {"role": "assistant"}]),
        ("tools", [tool("bad", {"x": {"type": "string", "pattern": "("}})]),
        ("tools", 7),
        ("tool_choice", "always"),
        ("tool_choice", {"type": "function", "function": {"name": "absent"}}),
        ("response_format", {"type": "yaml"}),
        ("response_format", {"type": "json_schema"}),
        ("catalogs", ["Oslo"]),
        ("catalogs", {"city": "/a/file.csv"}),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(url, param, value):
    for stream in (False, True):
        body = json.dumps(REQUEST | {param: value, "stream": stream})
        response = httpx2.post(f"{url}/chat/completions", content=body)
        error = response.json()["error"]
        assert (response.status_code, error["param"]) == (400, param), error
        assert error.keys() == {"message", "type", "param", "code"}


def test_neutral_values_and_nulls_are_taken(url):
    neutral = {
        "n": 1,
        "stop": None,
        "frequency_penalty": 0.0,
        "top_p": 1,
        "user": "u",
        "seed": None,
    }
    assert calls_of(complete(url, False, **neutral)) == [OSLO]


def test_bad_bodies_and_routes_get_openais_errors(url):
    for content in (b"", b"{", b"[1]", b"\xff\xfe\xfd", b"[" * 9000, b'{"messages": NaN}'):
        response = httpx2.post(f"{url}/chat/completions", content=content)
        assert response.status_code == 400 and "body" in response.json()["error"]["message"]
    with pytest.raises(openai.NotFoundError, match="/v1/chat/completions"):
        client_of(url).embeddings.create(model="lora", input="Hi")
    assert post(url, headers={"Origin": "http://127.0.0.1:1"}).status_code == 403


def test_the_key_guards_all_but_health_and_several_models_go_by_name(models):
    with serving(models | {"runs/b": models["lora"]}, key="secret") as url:
        home, client = url.removesuffix("/v1"), client_of(url, "secret")
        with pytest.raises(openai.AuthenticationError):
            client_of(url, "wrong").chat.completions.create(**REQUEST)
        statuses = [httpx2.get(home + r).status_code for r in ("/health", "/metrics", "/v1/models")]
        assert statuses == [200, 401, 401]
        assert [each.id for each in client.models.list()] == ["lora", "runs/b"]
        assert client.models.retrieve("runs/b").id == "runs/b"
        assert client.chat.completions.create(**REQUEST | {"model": "runs/b"}).model == "runs/b"
        with pytest.raises(openai.NotFoundError, match="lora, runs/b"):
            client.chat.completions.create(**REQUEST)


def test_a_large_body_gets_413_whether_or_not_it_says_its_size(models):
    with serving(models, max_body_bytes=1000) as url:
        for content in (b" " * 1001, iter([b" " * 600] * 2)):
            assert httpx2.post(f"{url}/chat/completions", content=content).status_code == 413
        assert post(url).status_code == 200


@both_ways
def test_a_full_queue_gets_429_and_a_hang_up_frees_its_place(models, monkeypatch, streams):
    with serving(models, max_requests=1) as url:
        body = json.dumps(REQUEST | {"stream": streams})
        head = (
            f"POST /v1/chat/completions HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        before = metric(url, "forward_passes")
        with held(monkeypatch) as reached:
            with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as connection:
                connection.sendall((head + body).encode())
                assert reached.wait(30)
                assert post(url).json()["error"]["code"] == "queue_full"
            assert eventually(lambda: metric(url, "open_requests") == 0)
        assert metric(url, "forward_passes") == before + 1
        assert post(url).status_code == 200
        assert metric(url, 'requests_total{status="499"}') == 1


def test_a_request_past_its_time_gets_429(models, monkeypatch):
    with serving(models, max_seconds=0.2) as url, held(monkeypatch):
        response = post(url)
        assert (response.status_code, response.json()["error"]["code"]) == (429, "timeout")
        assert eventually(lambda: metric(url, "open_requests") == 0)


def test_a_failed_pass_gets_500_and_spoils_no_later_request(url, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch.nn.Embedding, "forward", lambda *_: 1 / 0)
        assert post(url).json()["error"]["type"] == "server_error"
    assert calls_of(complete(url, False)) == [OSLO]


@both_ways
def test_the_fallback_answers_below_the_threshold_and_is_named(agent, streams):
    with stand_in(lambda _: calling("weather", {"city": "Lima"})) as (other, seen):
        for threshold, who, city in ((0, "lora", "Oslo"), (1, "large", "Lima")):
            fallback = Fallback.named(f"large@{other}")
            with serving(loaded(agent, threshold), fallback=fallback) as url:
                found = complete(url, streams)
            assert calls_of(found) == [Call("weather", {"city": city})]
            assert found.model == found.choices[0].feasible_mass["answered_by"] == who
    ((passed_on, key),) = seen
    assert passed_on == REQUEST | {"model": "large"} and "unused" not in key


@pytest.fixture(scope="module")
def doubting(agent):
    return loaded(agent, 1)


@both_ways
def test_a_stream_sends_nothing_of_a_withheld_call(doubting, streams):
    with serving(doubting) as url:
        (choice,) = complete(url, streams).choices
    assert (choice.message.content, choice.message.tool_calls) == ("I cannot do that.", None)
    assert (choice.feasible_mass["candidate"], choice.finish_reason) == (vars(OSLO), "stop")


@contextmanager
def passing_on(models, answer, **more):
    with (
        stand_in(answer) as (other, _),
        serving(models, fallback=Fallback.named(f"large@{other}"), **more) as url,
    ):
        yield url


@pytest.mark.parametrize(("theirs", "ours"), [(503, 502), (400, 400)])
def test_a_fallbacks_error_stays_in_our_log(doubting, caplog, theirs, ours):
    with passing_on(doubting, lambda _: (theirs, {"message": "org-secret"})) as url:
        response = post(url)
    assert response.status_code == ours
    assert "org-secret" in caplog.text and "org-secret" not in response.text


@both_ways
@pytest.mark.parametrize("answer", [calling("wipe", {}), calling("weather", {"city": 7})])
def test_a_fallbacks_call_is_judged_as_ours_is(doubting, answer, streams):
    with passing_on(doubting, lambda _: answer) as url:
        (choice,) = complete(url, streams).choices
    assert not choice.message.tool_calls and choice.feasible_mass["withheld"] == "invalid_call"


def test_a_fallback_may_make_several_calls_unless_the_request_forbids_it(agent):
    keys = {"use_cpu": True, "parallel_tool_calls": False}
    doubting = {"lora": ServedModel(find_model(str(agent)), keys, None, 1).load()}
    both = {"tool_calls": [calling(*vars(c).values())["tool_calls"][0] for c in (OSLO, TOKYO)]}
    with passing_on(doubting, lambda _: both) as url:
        assert calls_of(complete(url, False)) == [OSLO, TOKYO]
        assert not calls_of(complete(url, False, parallel_tool_calls=False))


def test_the_deadline_holds_for_the_fallback_and_the_sdk_does_not_try_again(doubting):
    released = Event()
    with passing_on(doubting, lambda _: released.wait() and {"content": ""}, max_seconds=3) as url:
        try:
            with pytest.raises(openai.RateLimitError, match="over 3 seconds"):
                openai.OpenAI(base_url=url, api_key="unused").chat.completions.create(**REQUEST)
            assert eventually(lambda: metric(url, "open_requests") == 0)
            assert metric(url, 'requests_total{status="429"}') == 1
        finally:
            released.set()


def test_the_log_is_private_and_teaches_only_the_fallbacks_answers(models, doubting, run, tmp_path):
    log = tmp_path / "log.jsonl"
    with serving(models, log=log) as url:
        complete(url, True, messages=BOTH, user="ann@example.com")
    with passing_on(doubting, lambda _: calling(*vars(OSLO).values()), log=log) as url:
        complete(url, False)
    with passing_on(doubting, lambda _: calling("weather", {"city": "Rome"}), log=log) as url:
        complete(url, False, messages=BOTH, catalogs={"city": ["Lima", "Quito"]})  # is withheld
    assert log.stat().st_mode & 0o777 == 0o600 and "ann@" not in log.read_text()

    def references(*flags):
        run("prepare", log, "--out", tmp_path / "out.jsonl", "--overwrite", *flags)
        rows = read_lines(tmp_path / "out.jsonl")
        return [(r.get("labelled_by"), len(r["messages"][-1].get("tool_calls", ()))) for r in rows]

    assert references() == [(None, 0), ("large", 1), (None, 0)]
    assert references("--keep_own_answers") == [("lora", 2), ("large", 1), ("large", 0)]


def test_a_failed_write_leaves_no_half_line_in_the_log(tmp_path):
    program = """
import resource, sys
from pathlib import Path
from feasible_mass.serving.service import RequestLog

log = RequestLog(Path(sys.argv[1]))
resource.setrlimit(resource.RLIMIT_FSIZE, (500, resource.RLIM_INFINITY))
for name, size in (("before", 1), ("cut", 900), ("after", 1)):
    log.add({"messages": "x" * size}, {"id": name, "model": "m"})
"""
    subprocess.run([sys.executable, "-Bc", program, tmp_path / "log.jsonl"], check=True)
    assert [each["id"] for each in read_lines(tmp_path / "log.jsonl")] == ["before", "after"]


@pytest.mark.parametrize("sent", [b"", b"POST /v1/chat/completions HTTP/1.1\r\nHost"])
def test_a_connection_without_whole_headers_is_closed(models, sent):
    with (
        serving(models, max_seconds=0.2) as url,
        socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=30) as connection,
    ):
        connection.sendall(sent)
        assert connection.recv(1) == b""


def test_a_prompt_far_over_the_context_is_refused_before_it_is_tokenised(url, monkeypatch):
    monkeypatch.delattr(CallFormat, "prompt_ids")
    response = post(url, REQUEST | {"messages": [{"role": "user", "content": "word " * 150_000}]})
    assert response.json()["error"]["code"] == "context_length_exceeded"


def test_a_short_request_ends_while_a_long_prompt_is_read(agent, monkeypatch):
    (model,), ended = loaded(agent).values(), []
    long = [{"role": "user", "content": "Rain or shine? " * 150}]

    def answer(messages):
        request = ChatRequest.of(REQUEST | {"messages": messages, "max_tokens": 2})
        reply = model.answer(model.turn(request), Ticket())
        ended.append(messages)
        return reply

    with ThreadPoolExecutor(2) as pool:
        with held(monkeypatch, PackedEngine, "read_ahead") as reached:
            first = pool.submit(answer, long)
            assert reached.wait(30)
            pool.submit(answer, ASKED)
            assert eventually(lambda: model.scheduler._waiting)
        reply = first.result()
    assert ended == [ASKED, long]
    prompt = AutoTokenizer.from_pretrained(agent).apply_chat_template(
        long, tools=[WEATHER], add_generation_prompt=True, return_tensors="pt"
    )
    whole = AutoPeftModelForCausalLM.from_pretrained(agent)(**prompt).logits[0, -1].log_softmax(-1)
    request = ChatRequest.of(REQUEST | {"messages": long, "logprobs": True})
    first = model.answer(model.turn(request), Ticket()).logprobs[0]
    assert first["logprob"] == pytest.approx(whole[reply.token_ids[0]].item(), abs=1e-3)


def test_compare_scores_the_served_copy_beside_the_adapter(url, agent, run, tmp_path):
    flags = ["--data", agent.parent / "d.jsonl", "--use_cpu", "true", "--out", tmp_path / "out"]
    assert "Seconds, p95" in run("compare", agent, f"lora@{url}", *flags).out
    results = json.loads((tmp_path / "out/results.json").read_text())
    free, constrained, served, behind_the_url = (cell["accuracy"] for cell in results["cells"])
    assert free == constrained == behind_the_url == 1
    assert [gain["estimate"] for gain in results["served_gains"]] == [pytest.approx(1 - served)]
    run("report", tmp_path / "out", "--overwrite")


def test_sigterm_lets_a_running_request_end(agent):
    command = [sys.executable, "-m", "feasible_mass", "serve", agent, "--port", "0", "--use_cpu"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1]
            assert url.startswith("http://127.0.0.1:")
            endless = {"type": "array", "items": {"type": "boolean"}, "minItems": 200}
            schema = {"type": "json_schema", "json_schema": {"name": "x", "schema": endless}}
            request = {"tools": None, "response_format": schema, "max_tokens": 400, "stream": True}
            stream = client_of(url).chat.completions.create(**REQUEST | request)
            next(stream)
            server.send_signal(signal.SIGTERM)
            assert list(stream)[-1].choices[0].finish_reason == "length"
            assert server.wait(60) == 0
        finally:
            server.kill()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--fallback", "large"], "NAME@URL"),
        (["--max_requests", "0"], "above 0"),
        (["--port", "70000"], "--port"),
        (["--port", "0", "--log", "log.jsonl.gz"], "JSON Lines"),
        (["--catalogs", "city=absent.csv"], "absent.csv"),
    ],
)
def test_a_bad_flag_is_named(agent, refused, flags, message):
    assert message in refused("serve", agent, "--use_cpu", "true", *flags)


def test_a_host_beyond_loopback_needs_a_key(agent, refused, monkeypatch):
    monkeypatch.delenv("FEASIBLE_MASS_API_KEY", raising=False)
    beyond = SimpleNamespace(getsockname=lambda: ("192.0.2.1", 8000))  # nothing is bound
    monkeypatch.setattr("feasible_mass.serving.server.bound_socket", lambda *_: nullcontext(beyond))
    assert "--no_api_key" in refused("serve", agent, "--use_cpu", "true")
