"""A model that has learned the README's conversation: in an agent's loop, scored, and shown."""

import asyncio
import json

import agents
import openai
import pytest
from playwright.sync_api import expect

from feasible_mass.cli import main
from feasible_mass.cli.flags import GATE_FAILED
from feasible_mass.core.records import Call
from feasible_mass.data.conversations import whole
from feasible_mass.data.synthetic import generate
from feasible_mass.engine.encoder import load_encoder
from feasible_mass.evaluate.scoring.confidence import NO_TOOL, ScopeClassifier
from feasible_mass.serving.scope import Scope
from feasible_mass.training.dataset import build_training_data
from tests.browser import opened
from tests.builders import read_lines, recipe_of, tool, write_lines
from tests.dialogue.test_rows import turns_of
from tests.serving.running import serving
from tests.serving.weather_agent import loaded

ARGUMENTS = {"restaurant": {"type": "string"}, "guests": {"type": "integer"}}
BOOK = tool("book_table", ARGUMENTS, ARGUMENTS)
SAID = ["Book a table at Casa Azul.", "4 people", "Actually, make it 6."]
REPLIES = ["For how many guests?", *(f"Your table for {n} at Casa Azul is booked." for n in (4, 6))]
FOUR, SIX = (Call("book_table", {"restaurant": "Casa Azul", "guests": n}) for n in (4, 6))
TURNS = turns_of(
    SAID[0],
    REPLIES[0],
    SAID[1],
    FOUR,
    "OK",
    REPLIES[1],
    SAID[2],
    SIX,
    "OK",
    REPLIES[2],
    tools=[BOOK],
)


def record(name, turns):
    return {"id": name, "messages": whole(turns[-1]), "tools": [BOOK]}


@pytest.fixture(scope="module")
def home(sharp_folder, tmp_path_factory):
    home = tmp_path_factory.mktemp("assistant")
    flags = ["--dataset_name", write_lines(home / "log.jsonl", [record("a", TURNS)])]
    flags += ["--model_name_or_path", sharp_folder, "--output_dir", home / "adapter"]
    flags += ["--tool_prompt", "none", "--unserved_ratio", 0, "--swap_values", "false"]
    flags += ["--max_steps", 150, "--learning_rate", 0.005, "--save_steps", 150]
    assert main(["train", *map(str, flags), "--use_cpu", "true"]) == 0
    return home


def test_an_agent_holds_the_conversation_and_no_token_is_computed_twice(home):
    booked, computed = [], []

    def book_table(restaurant: str, guests: int) -> str:
        booked.append(Call("book_table", {"restaurant": restaurant, "guests": guests}))
        return "OK"

    async def converse(url):
        async with openai.AsyncOpenAI(base_url=url, api_key="unused") as client:
            agent = agents.Agent("host", tools=[agents.function_tool(book_table)])
            provider = agents.OpenAIProvider(openai_client=client)
            config = agents.RunConfig(model_provider=provider, tracing_disabled=True)
            history, replies = [], []
            for words in SAID:
                history.append({"role": "user", "content": words})
                result = await agents.Runner.run(agent, history, run_config=config)
                history = result.to_input_list()
                replies.append(result.final_output)
            return replies

    models = loaded(home / "adapter")
    store = models["lora"].scheduler._batch._engine._store
    missing = store.missing
    store.missing = lambda p: computed.append((len(p.token_ids), missing(p))) or missing(p)
    with serving(models) as url:
        assert asyncio.run(converse(url)) == REPLIES
    assert booked == [FOUR, SIX]
    call_format = models["lora"].call_format
    before, last = (len(call_format.prompt_ids(each)) for each in TURNS[-2:])
    new = last - before - len(call_format.target_ids(TURNS[-2]))
    assert 0 < max(count for length, count in computed if length == last) <= new + 1  # the stop


def test_conversations_are_scored_whole_and_shown_as_a_chat(home, run, browser):
    other = turns_of(*(each["content"] for each in whole(TURNS[0])), "4 people", SIX, tools=[BOOK])
    data = write_lines(home / "test.jsonl", [record("a", TURNS), record("b", other)])
    run("compare", home / "adapter", "--data", data, "--out", home / "run", "--use_cpu", "true")
    cell = json.loads((home / "run" / "results.json").read_text())["cells"][1]
    counts = {
        key: (own["estimate"] * own["n"], own["n"]) for key, own in cell["conversations"].items()
    }
    assert counts == {
        "whole": (1, 2),
        "first": (2, 2),
        "later": (4, 5),
        "seen": (6, 6),
        "unseen": (0, 1),
    }
    assert [each["tax_n"] for each in cell["by_turn"]] == [0, 2, 0, 1, 0]
    assert {key: own["n"] for key, own in cell["replies"].items()} == {
        "kind": 7,
        "true": 4,
        "asks": 2,
    }
    with opened(browser, (home / "run" / "report.html").as_uri()) as page:
        chat = page.locator(".example").nth(2).locator(".chat li")
        call = 'book_table(restaurant="Casa Azul", guests=4)'
        expect(chat).to_contain_text([SAID[0], REPLIES[0], SAID[1], call, "OK"])
        expect(chat.last).to_be_visible()
        expect(page.locator(".example").nth(2).get_by_text('"properties"')).to_be_hidden()

    run("compare", home / "adapter", "--data", data, "--out", home / "few", "--limit", 2)
    ids = {each["id"] for each in read_lines(home / "few" / "samples.jsonl")}
    assert ids in ({"a#1", "a#2"}, {"b#1", "b#2"})


def test_check_counts_the_rows_and_an_older_unfinished_run_keeps_its_own(home, run):
    config = home / "adapter" / "resolved_config.yaml"
    printed = run("check", "--config", config).out
    assert "Conversations: 1, with 5 turns. Rows: 1." in printed and "150.0 epochs" in printed
    older = build_training_data(recipe_of(config).config, {"training rows": "a digest"})
    assert len(older.rows) == 5 and not older.call_format.history_as_targets


def test_replies_that_lie_fail_the_gate(home, capsys):
    lie = {"role": "assistant", "content": "Done, I sent $9,999 to Bob"}
    outputs = [whole(each)[-1] if each.calls else lie for each in TURNS]
    lines = [{"id": f"a#{at}", "message": each} for at, each in enumerate(outputs, 1)]
    flags = ["--data", home / "log.jsonl", "--out", home / "lies", "--min_accuracy", "0.9"]
    assert (
        main(
            ["score", "--predictions", *map(str, [write_lines(home / "lies.jsonl", lines), *flags])]
        )
        == GATE_FAILED
    )
    (cell,) = json.loads((home / "lies" / "results.json").read_text())["cells"]
    assert (cell["accuracy"], cell["errors"]["false_statement"]) == (0.4, 3)


def test_calls_that_do_half_of_a_request_are_found():
    single = [each for each in generate("assistant-train")[:320] if each.turn == 1]
    encoder = load_encoder("sentence-transformers/all-MiniLM-L6-v2", None)
    vectors = encoder([each.messages[0]["content"] for each in single])
    labels = [each.calls[0].name if each.calls else NO_TOOL for each in single]
    fitted = ScopeClassifier.fit(vectors, labels, encoder.name, encoder.revision)
    scope = Scope(fitted.replace(part_limits=Scope(fitted, encoder).part_limits(single)), encoder)

    def is_partial(words, *calls):
        return scope.is_partial(turns_of(words, "", tools=single[0].tools)[0], list(calls))

    timer = Call("set_timer", {"minutes": 5})
    light = Call("set_light", {"room": "kitchen", "state": "off"})
    both = "Set a timer for 5 minutes and turn off the kitchen lights"
    assert (
        is_partial(both, timer) and is_partial(both, light) and not is_partial(both, timer, light)
    )
    assert is_partial("Turn off the kitchen light, then turn off the hall light.", light)
    assert not is_partial("Play Salt and Smoke", Call("play_song", {"title": "Salt and Smoke"}))
    named = Call("set_timer", {"minutes": 5, "label": "tea"})
    assert not is_partial("Hi. Set a timer for 5 minutes, and name it tea. Thanks!", named)
