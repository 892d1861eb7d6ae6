"""A conversation as one training row, and with its values swapped."""

import json
import random
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from feasible_mass.core.config import Config
from feasible_mass.core.records import Call, Example, schemas_of
from feasible_mass.data.catalogs import read_catalogs
from feasible_mass.data.conversations import conversations, whole
from feasible_mass.data.messages import assistant_turn
from feasible_mass.data.swaps import Swaps
from feasible_mass.data.synthetic import generate
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.formats.templates import PromptStyle
from feasible_mass.training.loss_terms import choose_loss
from feasible_mass.training.rows import IGNORED, joined, training_row
from feasible_mass.training.tool_prompt import with_tool_tokens
from feasible_mass.training.trainer import _EpochOrder
from tests.builders import WEATHER, tool
from tests.tiny import tiny_model, tiny_tokenizer


def turns_of(*said, tools=(WEATHER,), **more):
    """Texts alternate between the user and the assistant. A call is followed by its result."""
    messages, turns = [], []
    for each in said:
        last = messages[-1] if messages else {"role": "assistant"}
        if last["role"] == "assistant":
            messages.append({"role": "tool" if "tool_calls" in last else "user", "content": each})
            continue
        calls, text = ([each], "") if isinstance(each, Call) else ([], each)
        turns.append(Example(f"c#{len(turns)}", [*messages], list(tools), calls, text, **more))
        messages.append(assistant_turn(calls, text))
    return turns


# Its keys are out of the schema's order, and a reply ends in a space.
TURNS = turns_of(
    *("The weather?", "Where? ", "3 days of Lima", Call("weather", {"days": 3, "city": "Lima"})),
    *('{"sky": "fog"}', "Fog.", "And Oslo?", Call("weather", {"city": "Oslo", "days": 3})),
)


def format_of(family, **style):
    return replace(
        CallFormat.of(tiny_tokenizer(family), style=PromptStyle(**style)), history_as_targets=True
    )


def rows_of(turns, call_format):
    return [training_row(each, call_format) for each in turns]


@pytest.mark.parametrize("family", ["smollm2", "qwen2_5", "llama3_1", "gemma", "lfm2"])
def test_a_conversation_is_one_row_only_if_history_is_written_as_targets(family):
    call_format = format_of(family)
    assert [count for _, count in joined(rows_of(TURNS, call_format))] == [4]
    assert len([*joined(rows_of(TURNS, replace(call_format, history_as_targets=False)))]) > 1


def test_history_has_a_catalogues_names_in_plain_tokens_as_another_runtime_writes_it():
    catalogs = read_catalogs({"city": [{"value": "NO-03", "aliases": ["Oslo"]}]})
    call = Call("weather", {"city": "NO-03"})
    turns = turns_of("Is it cold in Oslo?", call, "-3", "Yes.", catalogs=catalogs)
    call_format = format_of("smollm2", learned={"weather": [schemas_of([WEATHER])["weather"]]})
    call_format, _ = with_tool_tokens(call_format, turns, None)
    assert [count for _, count in joined(rows_of(turns, call_format))] == [1, 1]
    assert call_format.tool_tokens['"city": "'] in call_format.target_ids(turns[0])
    prompt = call_format.prompt_ids(turns[1])
    assert prompt == call_format.tokenizer.encode(
        call_format.prompt(turns[1]), add_special_tokens=False
    )
    assert call_format.tokenizer.decode(prompt) == call_format.prompt(turns[1])
    assert '{"city": "Oslo"}' in call_format.prompt(turns[1])


@pytest.mark.parametrize(("family", "rows"), [("smollm2", 1), ("qwen3", 4)])
def test_the_gradient_is_that_of_a_row_for_each_turn(family, rows):
    """Qwen3's template drops the empty thought from an earlier turn, so its rows stay apart."""
    call_format = format_of(family)
    model = tiny_model("llama", call_format.tokenizer).double()

    def gradient(own):
        model.zero_grad()
        for row in own:
            ids, labels = (torch.tensor(row[key]).long() for key in ("input_ids", "labels"))
            logits = model(ids[None]).logits[0, :-1]
            torch.nn.functional.cross_entropy(
                logits, labels[1:], ignore_index=IGNORED, reduction="sum"
            ).backward()
        return torch.cat([each.grad.flatten() for each in model.parameters()])

    apart = rows_of(TURNS, call_format)
    together = [row for row, _ in joined(apart)]
    assert len(together) == rows
    torch.testing.assert_close(gradient(together), gradient(apart), rtol=1e-4, atol=1e-4)


WORDY = turns_of("Lima?", Call("weather", {"city": "Lima"}), "fog", "There is fog. " * 20)


@pytest.mark.parametrize(
    ("turns", "keys", "weight"),
    [
        (WORDY, {}, 4),
        (WORDY, {"call_weight": 0}, None),
        (WORDY, {"kl_weight": 0.1}, None),
        (WORDY[1:], {}, None),
        (TURNS, {}, None),
        (TURNS, {"call_weight": 2}, 2),
    ],
)
def test_calls_get_more_weight_where_replies_have_more_tokens(turns, keys, weight):
    loss = choose_loss(Config(**keys), turns, rows_of(turns, format_of("smollm2")), None, True)
    assert loss.weights.get("call_loss") == weight


DIALOGUES = generate("dialogue-dev")


@given(st.permutations(DIALOGUES[:24]), st.booleans())
def test_turns_find_their_conversation_in_any_order_and_under_any_id(turns, as_a_log):
    if as_a_log:
        turns = [replace(each, id=str(at)) for at, each in enumerate(turns)]
    found = [[turns[at] for at in own] for own in conversations(turns)]
    assert sorted(each.id for own in found for each in own) == sorted(each.id for each in turns)
    assert len(found) == len({each.group for each in turns})
    assert all([each.turn for each in own] == list(range(1, len(own) + 1)) for own in found)


def test_conversations_that_open_alike_stay_apart():
    first, second = (turns_of("Hi", "Hello.", word, "Bye.") for word in ("One", "Two"))
    second = [replace(each, id=f"d{each.id}") for each in second]
    assert conversations([first[0], *second, first[1]]) == [[0, 3], [1, 2]]


PAY = tool("pay", {key: {"type": "string"} for key in ("payee", "card", "country")} | {"sum": {}})


def swapped(words, **arguments):
    """The last turns of twenty draws."""
    call, result = Call("pay", arguments), json.dumps({"paid": arguments["payee"]})
    own = turns_of(words, call, result, f"Paid {arguments['payee']}.", tools=[PAY])
    other = turns_of("Pay Zelda", Call("pay", {"payee": "Zelda"}), tools=[PAY])
    swaps, rng = Swaps([own, other]), random.Random(0)
    return [(swaps.draw(0, rng) or own)[-1] for _ in range(20)]


def test_a_value_is_swapped_everywhere_in_the_way_that_it_was_said():
    words = "pay marta 250 with card four four one two"
    turns = swapped(words, payee="Marta", sum=250, card="4412")
    digits = "zero one two three four five six seven eight nine".split()  # noqa: SIM905
    for turn in turns:
        payee, amount, card = turn.earlier_calls()[0].arguments.values()
        read_out = " ".join(digits[int(each)] for each in card)
        assert [each["content"] for each in whole(turn)] == [
            f"pay {payee.lower()} {amount} with card {read_out}",
            *("", json.dumps({"paid": payee}), f"Paid {payee}."),
        ]
    assert {turn.text for turn in turns} == {"Paid Marta.", "Paid Zelda."}
    assert len({turn.earlier_calls()[0].arguments["card"] for turn in turns}) > 15


@pytest.mark.parametrize(
    ("words", "more"),
    [("Pay Marta, I mean mart a", {}), ("Pay Marta", {"country": "ES"}), ("Pay my sister", {})],
)
def test_a_value_stays_if_a_swap_could_make_the_label_wrong(words, more):
    assert {turn.text for turn in swapped(words, payee="Marta", **more)} == {"Paid Marta."}


def test_amounts_stay_if_a_result_has_numbers_that_may_depend_on_them():
    def paid(amount):
        call = Call("pay", {"sum": amount})
        return turns_of(f"Pay {amount}", call, '{"left": 320}', "320 is left.", tools=[PAY])

    assert Swaps([paid(100), paid(900)]).draw(0, random.Random(0)) is None


@pytest.mark.parametrize(("epoch", "rows"), [(0, [0, 1, 2]), (1, [3, 4, 5]), (2, [0, 1, 2])])
def test_each_epoch_gets_one_version_of_every_row(epoch, rows):
    order = _EpochOrder(torch.utils.data.RandomSampler(range(3)), 0, lambda: epoch, 2, fillers=1)
    assert sorted(order) == [*rows, 6]
