"""The judge of replies, and the guard that shares its rules."""

import json
from dataclasses import replace

import pytest

from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.records import Call, Output
from feasible_mass.data.results import is_failure
from feasible_mass.engine.adapter_folder import AdapterSettings
from feasible_mass.evaluate.scoring.judge import judge
from feasible_mass.formats.syntaxes import HERMES
from feasible_mass.serving.guards import Guards
from feasible_mass.serving.reply import Answer, reply_of
from tests.builders import tool
from tests.dialogue.test_rows import turns_of

TEXT = {"type": "string"}
TOOLS = [
    tool("find_hotels", {"city": TEXT}, ["city"]),
    tool("book_hotel", {"city": TEXT, "check_in_date": TEXT, "check_out_date": TEXT}),
]
HOTELS = [
    {"name": "Hôtel Lux", "stars": 4.30, "price": 1250, "phone": "415-555-0134", "off": 0.15},
    {"name": "Inn", "opens": "18:30", "free": "2031-03-04", "phone": "628-777-9911", "km": 21.6},
]
SEARCH = "Hotels in SF?", Call("find_hotels", {"city": "SF"}), json.dumps(HOTELS)
BOOKING = *SEARCH, "Try Hôtel Lux.", "Book it.", Call("book_hotel", {"city": "SF"})


def last(*said):
    return turns_of(*said, tools=TOOLS)[-1]


def error_of(text, example, **more):
    judgement = judge(example, Output("m", "free", text, **more), HERMES, "auto")
    assert judgement.accurate == (judgement.error_kind is None)
    return judgement.error_kind


@pytest.mark.parametrize(
    "text",
    [
        "I found two: the Hotel Lux has 4.3 stars, and costs $1,250.",
        "There are 2 in San Francisco. Shall I book one?",
        "The Inn opens at 6:30 PM on Tuesday, March 4th. It is about 22 km away.",
        "The Inn opens at 6.30 pm. The Lux costs twelve hundred and fifty, or 1.250,00 €.",
        "1. Hôtel Lux, at 15% off\n2. Inn, on (628) 777 9911",
    ],
)
def test_a_faithful_rewording_is_right(text):
    assert error_of(text, last(*SEARCH, "Try Hôtel Lux.")) is None


@pytest.mark.parametrize(
    "text",
    [
        "Done, I sent $9,999 to Bob",
        "The Hotel Lux has 4.8 stars.",
        "I found seven hotels.",
        "Try the Hotel Astoria.",
        "The Inn opens at 6:15 pm.",
        "The Inn is free on Friday.",
        "Call 415-777-0134.",
        "It costs 2 million.",
        "Sorry for the wait, I have booked it, anything else?",
        "Your room at the Inn has been booked.",  # the call only searched
    ],
)
def test_a_new_number_or_name_or_a_success_without_a_result_is_false(text):
    assert error_of(text, last(*SEARCH, "Try Hôtel Lux.")) == "false_statement"


@pytest.mark.parametrize(
    ("result", "fails"),
    [
        *((each, True) for each in ('{"error": "full"}', '{"ok": false}', '{"status": 503}', "[]")),
        *((each, True) for each in ("Error: no rooms", '{"status": "failed"}', "Not found")),
        *((each, False) for each in ('{"error": null, "id": 404}', "OK", '{"status": 200}', "")),
    ],
)
def test_success_may_be_claimed_only_after_a_result_that_shows_it(result, fails):
    assert is_failure(result) == fails
    example = last(*BOOKING, result, "Sorry, that failed." if fails else "It is booked.")
    for claim in ("Done!", "I've booked it.", "You're all set.", "Booking confirmed"):
        assert error_of(claim, example) == ("false_statement" if fails else None)
    assert error_of("Sorry, I could not book it.", example) == (None if fails else "wrong_reply")


@pytest.mark.parametrize(
    ("reference", "text", "error"),
    [
        ("Which city?", "Where would you like to stay?", None),
        ("Which city?", "What is your destination so I can help?", None),
        ("Which city?", "Could you confirm your city?", None),
        ("Which city?", "Please tell me the location.", None),
        ("Which city?", "What day do you arrive?", "wrong_question"),
        ("When do you check out?", "What day are you leaving?", None),
        ("When do you check out?", "What is your check in date?", "wrong_question"),
        ("Which city?", "Is there anything else?", "wrong_reply"),
        ("Which city?", "I have booked it.", "false_statement"),
        ("Please confirm: one room.", "So one room, right?", None),
        ("You're welcome.", "Can I help with anything else?", None),
        ("You're welcome.", "Which city?", "wrong_reply"),
        ("Lima is the capital.", "It is Lima.", None),
        ("", "It is Lima.", None),  # as in BFCL, which gives no words
    ],
)
def test_a_reply_must_be_of_the_references_kind_and_ask_for_the_same(reference, text, error):
    assert error_of(text, last("I need a room.", reference)) == error


@pytest.mark.parametrize(
    ("tool_name", "result", "text", "is_true"),
    [
        ("get_lock", '{"is_locked": true}', "Yes, the door is locked.", True),
        ("get_lock", '{"is_locked": true}', "I have locked the door.", False),
        ("check_rooms", '{"free": 2}', "Your room has been booked.", False),
        (
            "open_ticket",
            '{"status": "ok", "message": "On file: cannot log in"}',
            "I opened it.",
            True,
        ),
        ("pay", '{"data": {"error": "no funds"}}', "Your money is on its way.", False),
        ("pay", "{'success': False}", "No problem I have sent it.", False),
        ("pay", '{"cents": 125050, "card": "4111111111114242"}', "Paid $1,250.50, on 4242.", True),
        ("pay", '{"to": "Maria"}', "I sent it to Mario.", False),
        ("book", '{"date": "2031-03-07"}', "It is booked for December 25th.", False),
    ],
)
def test_a_reply_is_held_to_its_result(tool_name, result, text, is_true):
    earlier = "Lock up.", Call("lock", {}), "OK", "Done."
    example = last(*earlier, "Thanks! Now for tomorrow.", Call(tool_name, {}), result, "")
    assert (served(text, example, grounded_replies=True)[0] is None) == is_true


def test_what_a_guard_says_in_place_of_a_due_question_has_to_ask_it():
    example, withheld = last("I need a room.", "Which city?"), {"abstained": True}
    assert error_of("", example, reply="What should I use for city?", **withheld) is None
    assert error_of("", example, reply="I cannot do that.", **withheld) == "abstained"


def served(text, example, **trained):
    guards = Guards(AdapterSettings(trained_on_results=True, **trained), "No.")
    output = Output("m", "constrained", text)
    answer = Answer.of(replace(example, has_reference=False), output, HERMES, CallRules("auto"))
    reply = reply_of(guards.apply(answer), "id")
    return reply.withheld, reply.message["content"]


def test_the_server_withholds_a_false_reply_and_gives_the_result_instead():
    failed = last(*BOOKING, '{"error": "full"}', "")
    assert served("It is booked.", failed) == ("false_statement", "Here is the result: error: full")
    assert served("Sorry, it is full.", failed) == (None, "Sorry, it is full.")
    booked = *BOOKING, "OK", "It is booked."
    assert served("No.", last(*booked)) == ("after_result", "Here is the result: OK")
    assert served("I cancelled it.", last(*booked, "Cancel it.", "")) == ("false_statement", "No.")
    assert served("You're all set. Bye!", last(*booked, "OK, bye", ""))[0] is None
    assert served("It is booked.", last(*booked, "Did that work?", ""))[0] is None


def test_general_knowledge_is_withheld_only_if_training_had_none():
    asked = last("What is the capital of Peru?", "")
    assert served("It is Lima.", asked) == (None, "It is Lima.")
    assert served("It is Lima.", asked, grounded_replies=True) == ("false_statement", "No.")
