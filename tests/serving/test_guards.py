"""Each guard, on outputs with made-up traces."""

import json
from dataclasses import replace
from math import log

import pytest

from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.config import Config
from feasible_mass.core.records import Call, GroundedValue, MatchRules
from feasible_mass.data.messages import assistant_turn
from feasible_mass.engine.adapter_folder import AdapterSettings
from feasible_mass.engine.call_formats import load_for_config
from feasible_mass.engine.sources import find_model
from feasible_mass.evaluate.scoring.confidence import Calibration, open_request
from feasible_mass.evaluate.scoring.judge import judge
from feasible_mass.evaluate.task import Task
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.formats.syntaxes import HERMES, SYNTAXES
from feasible_mass.grammar.grammars import Grammars
from feasible_mass.grammar.grounding.copies import Said, copied_arguments
from feasible_mass.serving.guards import Guards
from feasible_mass.serving.policy import ServingPolicy
from feasible_mass.serving.reply import Answer, reply_of
from feasible_mass.serving.request import prompt_of
from tests.builders import tool
from tests.report.traces import call, traced
from tests.tiny import tiny_tokenizer

HEAT = tool(
    "heat",
    {"room": {"type": "string"}, "degrees": {"type": "integer", "maximum": 80}},
    ["room", "degrees"],
)
UNCLEAR = tool("unclear", {})
DEN = Call("heat", {"room": "den", "degrees": 70})
ASKED = [{"role": "user", "content": "Heat the den to 70."}]
ANSWERED = [*ASKED, assistant_turn([DEN]), {"role": "tool", "content": '{"error": "no boiler"}'}]
NO = "I cannot do that."


def written(room='"den"', degrees="70"):
    return call(f'{{"|room|":| |{room}|,| "|degrees|":| |{degrees}|}}}}', "heat")


def served(marked, messages=ASKED, choice="auto", least=0.0, sure=True, tools=(HEAT,), **shown):
    shown = {"copied_arguments": ["heat.room"], "trained_on_results": False} | shown
    declining = tuple(each["function"]["name"] for each in tools[1:])
    guards = Guards(AdapterSettings(**shown), NO, declining, min_confidence=least)
    example = replace(prompt_of(messages, list(tools)), match_rules=MatchRules(no_call=declining))
    output = traced(marked)
    if sure:
        output = replace(output, log_p=[-0.001] * len(output.tokens))
    rules = CallRules("auto" if choice == "none" else choice)
    answer = Answer.of(example, output, HERMES, rules, could_call=choice != "none")
    return reply_of(guards.apply(answer), "id")


def asking(text, *earlier):
    return [*earlier, {"role": "user", "content": text}]


def test_a_doubtful_call_is_withheld_unless_the_threshold_is_0_or_a_call_is_demanded():
    assert served(written(), least=0.5).calls == served(written(), sure=False).calls == [DEN]
    doubted = served(written(), least=0.5, sure=False)
    assert doubted.message == {"role": "assistant", "content": NO}
    assert (doubted.calls, doubted.withheld, doubted.candidate) == ([], "doubt", DEN)
    demanded = served(written(), choice="required", least=0.5, sure=False)
    assert (demanded.calls, demanded.withheld, demanded.abstained) == ([DEN], "doubt", False)


def test_a_withheld_call_becomes_the_tool_that_declines():
    reply = served(written(), least=0.5, sure=False, tools=(HEAT, UNCLEAR))
    assert (reply.calls, reply.candidate) == ([Call("unclear", {})], DEN)


def test_an_invented_value_is_asked_for_only_where_training_always_copied():
    reply = served(written('"attic"'))
    assert (reply.calls, reply.withheld) == ([], "invented_value")
    assert reply.message["content"] == "What should I use for room?"
    assert served(written('"attic"'), copied_arguments=[]).calls
    earlier = asking("The ATTIC is cold."), [assistant_turn([], "Shall I heat it?")]
    assert served(written('"attic"'), asking("Yes, to 70.", *earlier[0], *earlier[1])).calls


def test_a_value_that_the_grammar_forced_is_asked_for():
    forced = written(degrees="8|0«5»")
    reply = served(forced, asking("Heat the den to 85."))
    assert (reply.calls, reply.withheld) == ([], "overridden_value")
    assert reply.message["content"] == "What should I use for degrees? It must be at most 80."
    assert served(forced, asking("Heat the den to 80.")).calls
    before = [*asking("Heat the den to 85."), assistant_turn([], reply.message["content"])]
    assert served(forced, asking("85, please.", *before)).withheld == "overridden_value"
    assert served(forced, asking("80, then.", *before)).calls


@pytest.mark.parametrize("choice", ["auto", "required"])
@pytest.mark.parametrize("saw_results", [False, True, None])
def test_the_call_that_was_just_answered_is_not_made_again(choice, saw_results):
    reply = served(written(), ANSWERED, choice, trained_on_results=saw_results)
    assert (reply.calls, reply.withheld) == ([], "repeated_call")
    assert reply.message["content"] == "Here is the result: error: no boiler"


def test_repeats_and_chains_that_training_shows_are_made():
    saw = {"trained_on_results": True}
    assert served(written(), ANSWERED, **saw, repeated_tools=["heat"]).calls == [DEN]
    assert served(written(degrees="60"), ANSWERED, **saw).calls
    assert served("It failed.", ANSWERED, **saw).message["content"] == "It failed."


@pytest.mark.parametrize("marked", ["Done, it is warm.", written(degrees="60")])
def test_an_adapter_that_saw_no_results_says_only_what_the_result_does(marked):
    reply = served(marked, ANSWERED)
    assert reply.message == {"role": "assistant", "content": "Here is the result: error: no boiler"}


def test_thanks_does_not_repeat_a_call_but_asking_again_does():
    before = [*ANSWERED, assistant_turn([], "It failed.")]
    for copied in (["heat.room"], []):
        thanked = served(written(), asking("Thanks!", *before), copied_arguments=copied)
        assert thanked.withheld == "repeated_call"
    assert served(written(), asking("Try the den at 70 again.", *before)).calls == [DEN]


@pytest.mark.parametrize(
    "text", ["<tool_call_call>\n{}", json.dumps(vars(DEN)), 'heat(room="den", degrees=70)']
)
def test_a_garbled_call_is_never_the_content(text):
    reply = served(text, choice="none")
    assert (reply.message["content"], reply.withheld) == (NO, "garbled_call")


@pytest.mark.parametrize(
    ("text", "said", "not_said"),
    [
        ("Text  Ann Lee, please", ["ann lee", "Ann"], ["An", "John", ""]),
        ("twenty-five of them, or a dozen", [25, 12], [26, 125]),
        ("Pay 1,200.50 or 3,5", [1200.5, 3.5], [1201, 12]),
    ],
)
def test_a_value_is_said_however_it_is_cased_or_counted(text, said, not_said):
    assert [value for value in said + not_said if value in Said([text])] == said


def test_an_argument_counts_as_copied_from_ten_values_on():
    def examples(count):
        for n in range(count):
            asked = prompt_of(asking(f"Make room{n} cosy"), [HEAT])
            yield replace(asked, calls=[Call("heat", {"room": f"room{n}", "degrees": 70})])

    assert (copied_arguments(examples(9)), copied_arguments(examples(10))) == ([], ["heat.room"])


@pytest.mark.parametrize(
    ("first", "second", "is_sure", "room"),
    [
        ("labratory", "laboratory", True, "laboratory"),
        (" laboratory", "laboratory", True, "laboratory"),
        ("labratory", "laboratory", False, None),
        ("garage", "laboratory", True, None),
    ],
)
def test_a_misspelled_value_is_taken_from_the_request_and_an_invented_one_is_not(
    adapter, first, second, is_sure, room
):
    source = find_model(str(adapter))
    source = replace(source, settings=source.settings.replace(copied_arguments=["heat.room"]))
    serving = ServingPolicy.of(source, Calibration.blank(None), {})
    example = prompt_of(asking("Heat the laboratory to 70."), [HEAT])
    task = serving.task(example, load_for_config(source, Config()), 64)

    def decode(tasks):
        is_held = bool(tasks[0].grounding.copy_arguments)
        output = traced(written(f'"{second if is_held else first}"'))
        log_p = -0.001 if is_sure and not is_held else -1.0  # it never chose the right spelling
        return [replace(output, log_p=[log_p] * len(output.tokens))]

    [answer] = serving.answers([task], decode)
    reply = reply_of(answer, "id")
    assert reply.calls == ([Call("heat", {"room": room, "degrees": 70})] if room else [])
    assert reply.withheld == (None if room else "invented_value")


@pytest.mark.parametrize(
    ("chance", "knows_dialogue", "second", "ending", "content"),
    [
        (0.3, True, "Sh«<»|all I?", "stop", "Shall I?"),
        (0.6, True, "Sh«<»|all I?", "stop", NO),
        (0.3, False, "Sh«<»|all I?", "stop", NO),
        (0.3, True, "Sh«<»|all", "length", NO),
        (0.3, True, "Sure«<»|.| Wait«<tool_call>»", "stop", NO),
        (0.3, True, "Done«<»|, I have booked it.", "stop", NO),
    ],
)
def test_a_withheld_call_gives_way_to_a_true_reply_if_replies_were_likelier(
    adapter, chance, knows_dialogue, second, ending, content
):
    source = find_model(str(adapter))
    source = replace(source, settings=source.settings.replace(history_as_targets=knows_dialogue))
    serving = ServingPolicy.of(source, Calibration.blank(None), {})
    task = serving.task(prompt_of(ASKED, [HEAT]), load_for_config(source, Config()), 64)

    def decode(tasks):
        if tasks[0].grammar:
            return [replace(traced(second), finish_reason=ending)]
        output = traced(written())
        return [replace(output, top_log_p=[log(chance), *output.top_log_p[1:]])]

    reply = reply_of(*serving.answers([task], decode), "id")
    assert (reply.message["content"], reply.withheld, reply.candidate) == (content, "doubt", DEN)


@pytest.mark.parametrize("syntax", SYNTAXES.values(), ids=SYNTAXES)
def test_a_model_that_is_made_to_reply_cannot_begin_a_call(syntax):
    call_format = CallFormat.of(tiny_tokenizer("smollm2"))
    task = Task(prompt_of(ASKED, [HEAT]), replace(call_format, syntax=syntax), CallRules("auto"), 9)
    compiled = Grammars(call_format, len(call_format.tokenizer))

    def allows(text):
        ids = call_format.tokenizer.encode(text, add_special_tokens=False)
        return compiled.bitmask_along(task.made_to_reply().grammar, ids) is not None

    assert allows("Which room?") and allows("Ótimo, 3 < 4\n{ok}")
    assert not allows(syntax.opening[0]) and not allows(" " + syntax.opening)


def test_the_scope_classifier_reads_an_answer_with_its_request_but_no_long_past():
    question = assistant_turn([], "Which room?")
    answered = asking("The den.", *asking("Heat a room."), question)
    assert open_request(prompt_of(answered, [HEAT])) == "Heat a room. The den."
    after_much = asking("Heat the den.", *asking("Some context. " * 100))
    assert open_request(prompt_of(after_much, [HEAT])) == "Heat the den."


@pytest.mark.parametrize(
    ("max_unsure_tax", "log_p", "is_sure"), [(None, -4, False), (30, -4, True), (30, -12, False)]
)
def test_a_name_may_be_unlikely_only_where_rewordings_were_right(max_unsure_tax, log_p, is_sure):
    output, name = traced(written()), GroundedValue("heat.room", "den", "catalog", (1,), 20, log_p)
    output = replace(output, log_p=[log_p] + [0] * (len(output.tokens) - 1), values=(name,))
    calibration = Calibration.blank(None).replace(max_unsure_tax=max_unsure_tax)
    verdict = judge(prompt_of(ASKED, [HEAT]), output, HERMES, "auto")
    assert (calibration.confidence(output, verdict, HERMES) > 0.5) == is_sure


def test_reading_a_request_leaves_it_as_it_came():
    earlier = assistant_turn([Call("heat", {"room": "den", "degrees": 70, "fan": None})])
    messages = [*ASKED, earlier, *ANSWERED[2:]]
    before = json.dumps(messages)
    assert prompt_of(messages, [HEAT]).earlier_calls() == [DEN]
    assert json.dumps(messages) == before
