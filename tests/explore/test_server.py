import json
import re
from html import unescape
from http.client import HTTPConnection

import pytest
import torch
from fastapi.testclient import TestClient

from feasible_mass import Catalog
from feasible_mass.core.call_rules import CallRules
from feasible_mass.explore.explorer import Explorer, PageRequest
from feasible_mass.explore.server import LIMITS
from tests.builders import LIMA, OSLO, WEATHER, example, write_lines

DIGITS = {"prompt": "A number?", "kind": "regex", "grammar": "[0-9]{3}"}


def post(server, route, body=DIGITS, method="POST", **headers):
    connection = HTTPConnection("127.0.0.1", server.port)
    headers = {"Content-Type": "application/json"} | headers
    connection.request(method, route, json.dumps(body), headers)
    response = connection.getresponse()
    return response.status, json.loads(response.read())


def step(server, **values):
    return post(server, "/step", DIGITS | values)[1]


def test_each_step_is_that_of_a_brute_force_sum_forwards_and_back(server, loaded):
    models, call_format = loaded
    tokenizer = call_format.tokenizer
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": DIGITS["prompt"]}], add_generation_prompt=True
    )["input_ids"]
    one, two = tokenizer.convert_tokens_to_ids(["1", "2"])
    forwards = [("base", []), ("base", [one]), ("base", [one, two])]
    for name, tokens in [*forwards, forwards[-1], ("lora", [two])] * 2:
        with torch.no_grad():
            p = models[name](torch.tensor([prompt + tokens])).logits[0, -1].double().softmax(-1)
        fits = re.compile(f"[0-9]{{1,{3 - len(tokens)}}}").fullmatch
        allowed = [token for text, token in tokenizer.get_vocab().items() if fits(text)]
        found = step(server, model=name, tokens=tokens, temperature=0.5)["next"]
        assert found["allowed"] == len(allowed) and found["sampled"] in allowed
        assert found["tax"] == pytest.approx(-p[allowed].sum().log().item(), abs=1e-4)
        assert len(found["bars"]) >= 8
        for bar in found["bars"]:
            after = p[bar["id"]] ** 2 / (p[allowed] ** 2).sum() * (bar["id"] in allowed)
            assert bar["allowed"] == (bar["id"] in allowed)
            assert bar["before"] == pytest.approx(p[bar["id"]].item(), rel=1e-3)
            assert bar["after"] == pytest.approx(after.item(), rel=1e-3)


def test_a_catalogue_grounds_the_tools_and_a_finished_call_shows_its_ids(loaded):
    models, call_format = loaded
    catalogs = {"city": Catalog([{"value": "city-1", "aliases": ["Lima"]}])}
    explorer = Explorer("base", models["base"], call_format, CallRules(), catalogs)
    request = PageRequest(prompt="Weather?", kind="tools", grammar=json.dumps([WEATHER]))
    assert explorer.graph(request)["grounded"] == "city is one of 1 entries"
    found = [
        explorer.step(request.model_copy(update={"tokens": call_format.target_ids(example(call))}))
        for call in (OSLO, LIMA)
    ]
    assert [each["is_inside"] for each in found] == [False, True]
    assert "not in the catalogue" in found[0]["ending"]["problem"]
    assert json.loads(found[1]["ending"]["calls"])[0]["arguments"] == {"city": "city-1", "days": 3}


def test_samples_are_valid_only_with_the_constraint(server):
    def run(constrained):
        values = DIGITS | {"count": 8, "max_new_tokens": 6, "constrained": constrained}
        return post(server, "/samples", values)[1]["samples"]

    masked = run(True)
    assert all(re.fullmatch("[0-9]{3}", each["text"]) and not each["problem"] for each in masked)
    assert len(masked) == 8 and len({each["text"] for each in masked}) > 1
    assert [bool(each["problem"]) for each in run(False)] == [True] * 8


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"grammar": "[0-9"}, "does not compile"),
        ({"grammar": r"(a)\1"}, "back-references"),
        ({"grammar": "a{5000}"}, "limit of 1000"),
        ({"grammar": "(" * 99 + "a" + ")" * 99}, "limit of 64"),
        ({"grammar": "(.{100}){100}"}, "limit of 2000"),
        ({"kind": "schema", "grammar": '{"items": {"pattern": "(.{99}){99}"}}'}, "limit of 2000"),
        ({"grammar": " "}, "is empty"),
        ({"kind": "ebnf", "grammar": "root ::= nothing"}, "nothing"),
        ({"kind": "ebnf", "grammar": "root ::= root"}, "allows no token"),
        ({"kind": "schema", "grammar": "{'type': 1}"}, "not JSON"),
        ({"kind": "schema", "grammar": '{"type": "text"}'}, "text"),
        ({"kind": "schema", "grammar": '{"name": "string"}'}, "has no rule"),
        ({"kind": "schema", "grammar": '{"enum": []}'}, "No value fits"),
        ({"kind": "schema", "grammar": '{"$ref": "other.json"}'}, "not in the schema"),
        ({"kind": "schema", "grammar": "[" * 99 + "]" * 99}, "limit of 64"),
        ({"kind": "tools", "grammar": '[{"description": "x"}]'}, "name"),
        ({"prompt": "x " * 9000}, "the limit is"),
        ({"prompt": "\ud800"}, "half of a character"),
        ({"tokens": [1] * 257}, "limit of 256"),
        ({"tokens": [10**6]}, "vocabulary"),
        ({"count": 99}, "count"),
        ({"model": "other"}, "No model"),
    ],
)
def test_a_bad_request_gets_a_message(server, values, message):
    assert message in step(server, **values)["error"]


def test_only_the_pages_own_requests_are_served(server):
    assert post(server, "/graph", Origin=server.url.rstrip("/"))[0] == 200
    assert post(server, "/graph", Origin="http://localhost:1")[0] == 403
    assert post(server, "/graph", Origin="null")[0] == 403
    assert post(server, "/graph", Host="site.test", Origin="http://site.test")[0] == 403
    assert post(server, "/", method="GET", Host="site.test")[0] == 403
    assert post(server, "/graph", **{"Content-Type": "text/plain"})[0] == 403
    assert post(server, "/graph", **{"Content-Length": str(LIMITS.max_body_bytes + 1)})[0] == 413


@pytest.mark.parametrize("headers", [{}, {"Content-Length": "2"}])
def test_a_body_in_chunks_cannot_get_round_the_limit(server, headers):
    connection = HTTPConnection("127.0.0.1", server.port)
    headers = headers | {"Content-Type": "application/json", "Transfer-Encoding": "chunked"}
    connection.request("POST", "/graph", b"2\r\n{}\r\n0\r\n\r\n", headers)
    assert connection.getresponse().status == 413


def test_the_page_cannot_be_framed_and_runs_only_its_own_script(server):
    (connection := HTTPConnection("127.0.0.1", server.port)).request("GET", "/")
    response = connection.getresponse()
    assert response.headers["Content-Security-Policy"] == "frame-ancestors 'none'"
    assert response.headers["X-Content-Type-Options"] == "nosniff"
    assert "default-src 'none'; script-src 'sha256-" in unescape(response.read().decode())


def test_a_port_in_use_is_named(server, tiny_folder, refused):
    assert "Give another --port" in refused("explore", tiny_folder, "--port", server.port)


def test_the_command_offers_the_base_its_adapter_and_the_tools(
    tiny_folder, adapter, tmp_path, run, monkeypatch
):
    pages, tools = [], write_lines(tmp_path / "tools.json", [WEATHER])

    def show_once(server, bound):
        assert bound.getsockname()[0] == "127.0.0.1"
        pages.append(TestClient(server.config.app, "http://127.0.0.1").get("/").text)
        raise KeyboardInterrupt  # Ctrl-C ends the command with status 0

    monkeypatch.setattr("feasible_mass.explore.server.run_until_stopped", show_once)
    flags = ["--model_name_or_path", tiny_folder, "--output_dir", adapter, "--use_cpu", "true"]
    assert "http://127.0.0.1:" in run("explore", *flags, "--tools", tools, "--port", 0).err
    assert re.findall('<option value="(.*?)"', pages[0]) == ["base", "lora"]
    assert "hourly" in pages[0]
