"""A specialist that was trained on calls alone, with no flag, in a real client's loop."""

import asyncio
import json
import shutil
import sys
from functools import partial

import agents
import openai
import pydantic_ai
import pytest
import smolagents
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from playwright.sync_api import expect

from feasible_mass import ToolCaller
from feasible_mass.cli import main
from feasible_mass.core.records import Call
from feasible_mass.data.messages import assistant_turn
from feasible_mass.engine.sources import find_model
from feasible_mass.serving.served_model import ServedModel
from tests.browser import opened
from tests.builders import read_lines, tool, write_lines
from tests.serving.running import listening, serving

ARGUMENTS = {"restaurant": {"type": "string"}, "guests": {"type": "integer"}}
BOOK = tool("book_table", ARGUMENTS | {"time": {"type": "string"}}, ARGUMENTS)
BOOKING = Call("book_table", {"restaurant": "Casa Azul", "guests": 4})
REQUEST = "Book a table for 4 at Casa Azul."
OPENINGS = ["Book", "Reserve", "Get us", "I want", "We need", "Find me", "Hold", "Arrange"]
ENDINGS = [
    "a table for 4 at Casa Azul.",
    "seats at Casa Azul, as 4 will dine.",
    "dinner for a party of 4 in Casa Azul.",
    "4 places at the restaurant Casa Azul.",
    "lunch over at Casa Azul with 4 guests.",
]


def asking(text):
    return [{"role": "user", "content": text}]


def rows(*pairs):
    turns = ((text, assistant_turn(calls, "" if calls else "No.")) for text, calls in pairs)
    return [{"messages": [*asking(text), turn], "tools": [BOOK]} for text, turn in turns]


@pytest.fixture(scope="module")
def home(sharp_folder, tmp_path_factory):
    home = tmp_path_factory.mktemp("defaults")
    requests = [f"{opening} {ending}" for opening in OPENINGS for ending in ENDINGS]
    write_lines(home / "log.jsonl", rows(*((text, [BOOKING]) for text in requests)))
    flags = ["--model_name_or_path", sharp_folder, "--dataset_name", home / "log.jsonl"]
    flags += ["--output_dir", home / "adapter", "--use_cpu", "true"]
    flags += ["--max_steps", 150, "--learning_rate", 0.005]  # its weights are random
    assert main(["train", *map(str, flags)]) == 0
    return home


@pytest.fixture(scope="module")
def ask(home):
    caller = ToolCaller(home / "adapter", use_cpu=True)
    return lambda text, **options: caller(asking(text), [BOOK], **options)


def with_the_agents_sdk(url, book_table, streams):
    async def converse():
        async with openai.AsyncOpenAI(base_url=url, api_key="unused") as client:
            agent = agents.Agent("host", tools=[agents.function_tool(book_table)])
            provider = agents.OpenAIProvider(openai_client=client)
            config = agents.RunConfig(
                model_provider=provider, tracing_disabled=True
            )  # or to OpenAI
            if not streams:
                return await agents.Runner.run(agent, REQUEST, run_config=config)
            result = agents.Runner.run_streamed(agent, REQUEST, run_config=config)
            assert [each async for each in result.stream_events()]
            return result

    return asyncio.run(converse()).final_output


def with_pydantic_ai(url, book_table, streams):
    async def converse():
        async with pydantic_ai.Agent("openai:any", tools=[book_table]) as agent:
            if not streams:
                return (await agent.run(REQUEST)).output
            async with agent.run_stream(REQUEST) as result:
                return await result.get_output()

    return asyncio.run(converse())


def with_langchain(url, book_table, streams, **options):
    model = ChatOpenAI(model="any", base_url=url, streaming=streams, **options)
    return create_agent(model, [book_table]).invoke({"messages": REQUEST})["messages"][-1].text


def with_smolagents(url, book_table, streams):
    class Booking(smolagents.Tool):
        name, description, output_type = "book_table", "Reserve a table.", "string"
        inputs = {key: each | {"description": "-"} for key, each in ARGUMENTS.items()} | {
            "time": {"type": "string", "description": "-", "nullable": True}
        }

        def forward(self, guests, restaurant, time=None):
            return book_table(guests, restaurant, time)

    model = smolagents.OpenAIServerModel("any", api_base=url)
    agent = smolagents.ToolCallingAgent([Booking()], model, stream_outputs=streams)
    answer = agent.run(REQUEST)
    assert len(agent.memory.steps[1:]) == 2 and not agent.memory.steps[-1].error
    return answer


@pytest.fixture(scope="module")
def served(home):
    model = ServedModel(find_model(str(home / "adapter")), {"use_cpu": True}).load()
    with serving({"lora": model}) as url:
        yield url


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize(
    "converse",
    [
        with_the_agents_sdk,
        with_pydantic_ai,
        with_langchain,
        partial(with_langchain, use_responses_api=True, use_previous_response_id=True),
        with_smolagents,
    ],
)
def test_an_agent_library_books_once_and_ends(served, monkeypatch, converse, streams):
    monkeypatch.setenv("OPENAI_BASE_URL", served)
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    booked = []

    def book_table(guests: int, restaurant: str, time: str | None = None) -> str:
        """Reserve a table."""
        booked.append((restaurant, guests, time))
        return "Table 7 is yours."

    assert converse(served, book_table, streams) == "Here is the result: Table 7 is yours."
    assert booked == [("Casa Azul", 4, None)]


def test_smolagents_does_not_repeat_a_call_that_failed(served, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    tries = []

    def book_table(*arguments):
        tries.append(arguments)
        raise TimeoutError("no answer")

    assert "no answer" in with_smolagents(served, book_table, False) and len(tries) == 1


def test_it_calls_only_for_what_its_tool_serves(ask):
    assert ask(REQUEST).calls == [BOOKING]
    for text in ("Good night!", "Unlock the car", "Who wrote Dune?", "Book a table for 4 at Nobu."):
        reply = ask(text)
        assert not reply.calls and reply.message["content"], text
    assert ask("Good night!", tool_choice="required").calls
    assert ask(REQUEST, tool_choice="none").message["content"] == "I cannot do that."


def test_a_client_that_asks_for_json_gets_a_guards_words_as_a_refusal(home):
    form = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"type": "integer"}}}
    call = ToolCaller(home / "adapter", use_cpu=True, min_confidence=1)
    reply = call(asking(REQUEST), [BOOK], response_format=form)
    assert (reply.message["content"], reply.message["refusal"]) == (None, "I cannot do that.")


def test_compare_shows_what_is_served_against_a_fair_base_and_changes_no_adapter(
    home, ask, sharp_folder, tmp_path, run
):
    pairs = [("Please book 4 seats at Casa Azul", [BOOKING]), ("Book for 4 at Nobu.", [])]
    data = write_lines(tmp_path / "test.jsonl", rows(*pairs, ("Sing to me", [])))
    before = {path: path.read_bytes() for path in (home / "adapter").iterdir()}
    flags = ["--model_name_or_path", sharp_folder, "--output_dir", home / "adapter", "--data", data]
    flags += ["--use_cpu", "true", "--out", tmp_path / "out", "--max_new_tokens", 80]
    printed = run("compare", "base", "lora", *flags).out
    assert before == {path: path.read_bytes() for path in (home / "adapter").iterdir()}
    assert len(printed.splitlines()) < 50 and "too few examples" in printed

    samples = [s for s in read_lines(tmp_path / "out/samples.jsonl") if s["decoding"] == "served"]
    for row, sample in zip(read_lines(data), samples, strict=True):
        reply = ask(row["messages"][0]["content"])
        assert (sample["called"], sample.get("withheld")) == (bool(reply.calls), reply.withheld)
        assert sample["confidence"] == pytest.approx(reply.confidence, abs=1e-3)
    results = json.loads((tmp_path / "out/results.json").read_text())
    assert results["models"][0]["prompt_chosen_on"] == 36
    assert results["cells"][-1]["by_tool"]["book_table"]["n"] == 1


def test_an_export_keeps_the_guards_and_an_uncalibrated_adapter_is_cautious(
    home, ask, tmp_path, run
):
    run("export", home / "adapter", "--merge", "--tool_choice", "required", "--out", tmp_path / "x")
    exported = ToolCaller(tmp_path / "x", use_cpu=True)
    for text in (REQUEST, "Book a table for 4 at Nobu."):
        theirs, ours = exported(asking(text), [BOOK]), ask(text)
        assert (theirs.calls, theirs.withheld) == (ours.calls, ours.withheld)
        assert theirs.confidence == pytest.approx(ours.confidence, abs=0.01)
    assert "calibration.json" in run("push", home / "adapter", "--dry_run").err

    older = shutil.copytree(home / "adapter", tmp_path / "older")
    (older / "calibration.json").unlink()
    assert ServedModel(find_model(str(older)), {}).policy.guards.min_confidence == 0.5


def test_the_explorer_opens_on_the_adapters_tools_and_follows_its_call(home, sharp_folder, browser):
    flags = ["--model_name_or_path", sharp_folder, "--output_dir", home / "adapter", "--use_cpu"]
    command = [sys.executable, "-m", "feasible_mass", "explore", *flags, "--port"]
    with listening(lambda port: [*command, port], "/") as url, opened(browser, url) as page:

        def do(action, *arguments):
            getattr(page, action)(*arguments)
            expect(page.locator("#stepping")).to_have_attribute(
                "aria-busy", "false", timeout=60_000
            )

        do("fill", "#temperature", "0")
        do("fill", "#prompt", REQUEST)
        lit = set()
        while page.is_enabled("#step"):
            do("click", "#step")
            lit |= set(page.locator("#graph .lit").all_text_contents())
        assert json.dumps(BOOKING.arguments) in page.text_content("#output")
        assert {'"book_table"', '"guests":', "end"} <= lit and "a plain reply" not in lit

        do("fill", "#prompt", "Who wrote Dune?")
        page.click("#play")
        expect(page.locator("#ending")).to_contain_text("No call was made", timeout=60_000)
        do("check", "#required")
        do("click", "#step")
        assert page.text_content("#output").startswith("<")
