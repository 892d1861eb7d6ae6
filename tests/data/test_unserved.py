"""The bank of requests that no tool serves."""

import re
from dataclasses import replace

import pytest

from feasible_mass.core.records import Call, Example
from feasible_mass.data.load import Loader
from feasible_mass.data.unserved import draw_unserved, topics
from tests.builders import WEATHER, tool

REPLY = Example("", [], [], [], "No.")


def words(text):
    return " ".join(re.findall(r"\w+", text.casefold()))


def requests(examples):
    return [each.messages[-1]["content"] for each in examples]


def log(offered, *texts, before=()):
    call = Call(offered["function"]["name"], {})
    asked = ([*before, {"role": "user", "content": text}] for text in texts)
    return [Example(str(n), messages, [offered], [call]) for n, messages in enumerate(asked)]


def bank():
    return {words(request) for topic in topics() for request in topic.requests}


@pytest.mark.parametrize("split", ["test", "dev"])
def test_the_first_run_is_not_scored_on_the_bank(split):
    scored = list(Loader().examples(f"synthetic:assistant-{split}"))
    drawn = draw_unserved(list(Loader().examples("synthetic:assistant-train")), [], REPLY)
    taught = bank() | set(map(words, requests(drawn.training + drawn.development)))
    assert len(taught) > 900 and taught.isdisjoint(map(words, requests(scored)))
    assert sum(not each.calls for each in scored) >= (100 if split == "test" else 60)


@pytest.mark.parametrize(
    "examples",
    [log(WEATHER, "Oslo, please", "and Lima"), log(tool("sky", {}), "weather now", "the weather")],
    ids=["by its name", "by its requests"],
)
def test_a_topic_that_a_tool_serves_is_left_out(examples):
    topic = next(each for each in topics() if each.rule[0][:1] == ["weather"])
    own = set(map(words, topic.requests))

    def drawn(examples):
        found = draw_unserved(examples, [], REPLY)
        return set(map(words, requests(found.training + found.development)))

    assert own.isdisjoint(drawn(examples))
    assert own <= drawn(log(tool("invoice", {}), "bill Acme", "charge them"))


def test_the_requests_look_like_the_logs_own_and_are_none_of_them():
    system = [{"role": "system", "content": "Be brief."}]
    examples = log(tool("invoice", {}), "Bill Acme.", "Charge them.", before=system)
    first = draw_unserved(examples, [], REPLY)
    for each in first.training:
        assert (each.messages[:1], each.tools, each.text) == (system, examples[0].tools, "No.")
    assert all(text[-1] in ".?" and not text[0].islower() for text in requests(first.training))
    assert set(requests(first.training)).isdisjoint(requests(first.development))
    test_row = replace(first.training[0], text="")
    again = draw_unserved(examples, [test_row], REPLY)
    assert words(requests([test_row])[0]) not in map(words, requests(again.training))
