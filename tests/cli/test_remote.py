import json
from contextlib import suppress
from itertools import count

import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Call
from feasible_mass.data.load import load_examples
from feasible_mass.data.messages import assistant_turn
from feasible_mass.engine.sources import find_model
from feasible_mass.evaluate.endpoint import Endpoint
from feasible_mass.evaluate.remote import judged_answer
from feasible_mass.formats.syntaxes import HERMES
from feasible_mass.serving.fallback import Fallback
from feasible_mass.serving.served_model import ServedModel
from tests.builders import LIMA, OSLO, WEATHER, example, read_lines, record, tool, write_lines
from tests.serving.running import calling, serving, stand_in

RIGHT = calling("weather", OSLO.arguments)
KEY = "sk-test-0123456789"


def asked(body):
    return body["messages"][0]["content"]


@pytest.fixture
def data(tmp_path):
    records = [record(str(n), LIMA if n == 0 else OSLO) for n in range(4)]
    for each in records:
        each["messages"][0]["content"] = each["id"]
    return write_lines(tmp_path / "d.jsonl", records)


def cell(tmp_path):
    return json.loads((tmp_path / "out/results.json").read_text())["cells"][0]


def test_it_retries_resumes_and_stores_no_key(data, tmp_path, run, refused, monkeypatch):
    monkeypatch.setenv("API_KEY_127_0_0_1", KEY)
    tries, down = count(), {"2"}

    def answer(body):
        if asked(body) in down:
            return 503, {"message": f"{KEY} must wait"}
        return RIGHT if next(tries) % 2 else (429, {"message": "slow down"})

    with stand_in(answer) as (url, seen):
        command = ["compare", f"llama3:8b@{url}", "--data", data, "--out", tmp_path / "out"]
        message = refused(*command, "--clients", 1)
        assert "answers 503" in message and KEY not in message
        seen.clear(), down.clear()
        printed = run(*command)
    assert "already answered" in printed.err and not {"0", "1"} & {asked(body) for body, _ in seen}
    assert (seen[0][0]["model"], seen[0][1]) == ("llama3:8b", f"Bearer {KEY}")
    assert (cell(tmp_path)["accuracy"], cell(tmp_path)["decoding"]) == (0.75, "served")
    assert 0 < cell(tmp_path)["latency"]["p50"] <= cell(tmp_path)["latency"]["p95"]
    files = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert files and not any(KEY in path.read_text() for path in files)


def test_what_a_client_would_not_get_counts_as_wrong(data, tmp_path, run):
    answers = {"1": {"content": HERMES.write([OSLO])}, "2": (400, {"message": "too long"})}
    with stand_in(lambda body: answers.get(asked(body), RIGHT)) as (url, _):
        printed = run("compare", f"m@{url}", "--data", data, "--out", tmp_path / "out")
    assert "too long" in printed.err
    assert (cell(tmp_path)["accuracy"], cell(tmp_path)["lenient_accuracy"]) == (0.25, 0.5)


def test_a_request_is_fitted_to_what_openai_takes(tmp_path, run):
    dotted = tool("sky.look", {"city": {"type": "string"}})
    made = assistant_turn([Call("sky.look", {"city": "Oslo"})])
    messages = [
        {"role": "user", "content": "?"},
        made | {"weight": 0},
        {"role": "tool", "content": "-"},
    ]
    data = write_lines(tmp_path / "d.jsonl", [{"messages": [*messages, made], "tools": [dotted]}])

    def answer(body):
        if "temperature" in body:
            return 400, {"message": "no", "param": "temperature", "code": "unsupported_value"}
        return (
            (400, {"message": "bad name"})
            if "sky.look" in str(body)
            else calling("sky_look", {"city": "Oslo"})
        )

    with stand_in(answer) as (url, seen):
        run("compare", f"m@{url}", "--data", data, "--out", tmp_path / "out")
    _, call, result = seen[-1][0]["messages"]
    assert call["tool_calls"][0]["function"]["arguments"] == '{"city": "Oslo"}'
    assert (result["tool_call_id"], cell(tmp_path)["accuracy"]) == (call["tool_calls"][0]["id"], 1)


@pytest.mark.parametrize(("status", "remedy"), [(401, "API_KEY_127_0_0_1"), (400, "No other")])
def test_a_server_that_takes_nothing_stops_the_run(data, tmp_path, refused, status, remedy):
    with stand_in(lambda _: (status, {"message": "no"})) as (url, _):
        assert remedy in refused("compare", f"m@{url}", "--data", data, "--out", tmp_path / "out")


@pytest.mark.parametrize(
    "url", ["http://localhost:8/v1/", "localhost:8", "http://localhost:8/v1/chat/completions"]
)
def test_a_url_is_read_as_users_type_it(url):
    assert Endpoint.named(f"org/m:q8@{url}") == Endpoint("org/m:q8", "http://localhost:8/v1")
    assert Endpoint.named("runs/a@b") is None


@pytest.mark.parametrize(
    "name",
    ["m@http://u:SECRET@localhost/v1", "m@http://localhost/v1?key=SECRET", "http://localhost"],
)
def test_a_url_with_a_key_or_no_name_is_refused_without_being_shown(name):
    with pytest.raises(InputError) as error:
        Endpoint.named(name)
    assert "SECRET" not in str(error.value)


@pytest.fixture
def prompts(tmp_path):
    bare = [{"id": text, "messages": [{"role": "user", "content": text}]} for text in "abcd"]
    write_lines(tmp_path / "tools.json", [WEATHER])
    return write_lines(tmp_path / "bare.jsonl", [record("given", LIMA), *bare])


def test_label_keeps_valid_answers_marks_them_and_resumes(prompts, tmp_path, run, refused):
    answers = {"a": RIGHT, "b": calling("weather", {"days": 1}), "c": {"content": "No tool fits."}}
    with stand_in(lambda body: answers.get(asked(body), (503, {}))) as (url, seen):
        command = ["label", prompts, "--model", f"large@{url}", "--tools", tmp_path / "tools.json"]
        command += ["--out", out := tmp_path / "out.jsonl", "--clients", 1]
        assert "503" in refused(*command) and not out.exists()
        answers["d"] = {"content": 'weather(city="Oslo")'}
        seen.clear()
        assert "2 of 4 prompts are model-labelled" in run(*command).out and len(seen) == 1
        found = [(e.id, e.calls, e.text, e.labelled_by) for e in load_examples(str(out))]
        assert found == [
            ("given", [LIMA], "", None),
            ("a", [OSLO], "", "large"),
            ("c", [], "No tool fits.", "large"),
        ]
        assert [each["id"] for each in read_lines(tmp_path / "out.findings.jsonl")] == ["b", "d"]
        assert not (tmp_path / "out.unfinished.jsonl").exists()
        assert "--overwrite" in refused(*command)
        answers["What is the weather?"] = RIGHT
        printed = run("compare", f"m@{url}", "--data", out, "--out", tmp_path / "run")
    assert "model-labelled, by large" in " ".join(printed.out.split())


def test_label_takes_a_local_model_but_not_its_guesses(adapter, tmp_path, run, refused):
    bare = write_lines(
        tmp_path / "bare.jsonl", [{"messages": record("a")["messages"][:1], "tools": [WEATHER]}]
    )
    flags = ["--out", tmp_path / "out.jsonl", "--use_cpu", "--parallel_tool_calls", "false"]
    assert "withheld" in refused("label", bare, "--model", adapter, *flags)
    run("label", bare, "--model", adapter, *flags, "--tool_choice", "required", "--overwrite")
    (found,) = load_examples(str(tmp_path / "out.jsonl"))
    assert (found.calls, found.labelled_by) == ([OSLO], "adapter")


def test_openais_key_goes_to_no_other_provider(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    assert Endpoint("m", "https://api.openai.com/v1")._key == KEY
    assert Endpoint("m", "https://other.invalid/v1")._key is None


@pytest.mark.parametrize("is_openais", [False, True])
def test_only_the_server_of_openai_base_url_gets_openais_settings(monkeypatch, is_openais):
    secrets = {"OPENAI_API_KEY": "secret-a", "OPENAI_ORG_ID": "secret-b"}
    secrets |= {"OPENAI_PROJECT_ID": "secret-c", "OPENAI_CUSTOM_HEADERS": "X-Gateway: secret-d"}
    for name, value in secrets.items():
        monkeypatch.setenv(name, value)
    with stand_in(lambda _: {"content": "Hi"}, headers := []) as (url, _):
        monkeypatch.setenv("OPENAI_BASE_URL", url if is_openais else "http://127.0.0.1:1/v1")
        Endpoint("m", url).complete({"messages": []})
    assert headers[0].count("secret-") == (4 if is_openais else 0)


def test_a_malformed_answer_is_a_finding_and_blocks_no_other(tmp_path, run):
    answers = {"good": calling(*vars(OSLO).values()), "cut": {"tool_calls": "oops"}}
    answers["refused"] = {"content": None, "refusal": "No."}
    rows = [{"id": name, "prompt": name, "tools": [WEATHER]} for name in answers]
    prompts, out = write_lines(tmp_path / "p.jsonl", rows), tmp_path / "out.jsonl"
    with stand_in(lambda body: answers[body["messages"][-1]["content"]]) as (url, _):
        run("label", prompts, "--model", f"large@{url}", "--out", out)
    assert [each["id"] for each in read_lines(out)] == ["good"]
    assert {each["id"] for each in read_lines(tmp_path / "out.findings.jsonl")} == {
        "cut",
        "refused",
    }


def hosted(body):
    """Refuses what current hosted models refuse, in their words."""
    made = [call for each in body["messages"] for call in each.get("tool_calls", ())]
    if "max_tokens" in body:
        said = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
        return 400, {"message": said, "param": "max_tokens", "code": "unsupported_parameter"}
    if "temperature" in body:
        return 400, {"message": "`temperature` is deprecated for this model."}
    if body.get("reasoning_effort") != "none":
        said = "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
        return 400, {"message": said, "param": "reasoning_effort", "code": None}
    if not all(call.get("extra_content", {}).get("google") for call in made):
        return 400, {"code": 400, "message": "Function call is missing a thought_signature."}
    return RIGHT


@pytest.mark.parametrize("command", ["compare", "label", "fallback"])
def test_each_command_adapts_to_a_hosted_model_and_keeps_its_cap(command, adapter, tmp_path, run):
    earlier = [*record("a", LIMA)["messages"], {"role": "tool", "content": "-"}]
    earlier[1]["weight"] = 0
    rows = [
        {"messages": [*earlier, {"role": "user", "content": text}], "tools": [WEATHER]}
        for text in "ab"
    ]
    data = write_lines(tmp_path / "d.jsonl", rows)
    with stand_in(hosted) as (url, seen):
        name, flags = f"m@{url}", ["--clients", 1, "--out", tmp_path / "out.jsonl"]
        flags += ["--remote_parameters", "verbosity=low", "parallel_tool_calls=null"]
        if command == "fallback":
            model = ServedModel(find_model(str(adapter)), {"use_cpu": True}, None, 1).load()
            fallback = Fallback.named(name, {"verbosity": "low", "parallel_tool_calls": None})
            with serving({"lora": model}, fallback=fallback) as ours:
                for row in rows:
                    body = row | {
                        "temperature": 0,
                        "max_tokens": 1024,
                        "parallel_tool_calls": False,
                    }
                    assert httpx2.post(f"{ours}/chat/completions", json=body, timeout=60).is_success
        else:
            run(
                command,
                *([name, "--data", data] if command == "compare" else [data, "--model", name]),
                *flags,
            )
    assert len(seen) == 4 + 2  # each refusal is met once
    last = seen[-1][0]
    assert (last["max_completion_tokens"], last["verbosity"]) == (1024, "low")
    assert "parallel_tool_calls" not in last


def test_a_token_cap_is_never_dropped(data, tmp_path, refused):
    def answer(body):
        caps = [key for key in body if key.startswith("max_")]
        return (400, {"message": f"Unknown parameter: '{caps[0]}'."}) if caps else RIGHT

    with stand_in(answer) as (url, _):
        assert "Unknown" in refused("compare", f"m@{url}", "--data", data, "--out", tmp_path / "o")


def test_an_azure_url_keeps_its_query_and_gets_its_header(monkeypatch):
    monkeypatch.setenv("API_KEY_127_0_0_1", KEY)
    with stand_in(lambda _: RIGHT, headers := []) as (url, _):
        route = "/openai/deployments/d/chat/completions?api-version=2024-10-21"
        Endpoint.named(f"m@{url.removesuffix('/v1')}{route}").complete({"messages": []})
    assert headers[0].startswith(f"{route}\n") and f"api-key: {KEY}" in headers[0]


ANYTHING = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.sampled_from(["", "weather", "{", "{}", "\ud800"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["function", "name", "arguments", "type", "text", "id"]), inner
        )
    ),
)


@settings(max_examples=400)
@given(
    st.fixed_dictionaries(
        {}, optional=dict.fromkeys(["role", "content", "tool_calls", "function_call"], ANYTHING)
    ),
    ANYTHING,
)
def test_no_malformed_answer_crashes_its_judge(message, ending):
    completion = {"choices": [{"message": message, "finish_reason": ending}]}
    with suppress(InputError):
        assert not judged_answer("m", example(OSLO), completion, CallRules()).judgement.accurate
