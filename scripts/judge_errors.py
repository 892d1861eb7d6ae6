"""Measure the judge of replies against SGD's own dialogue acts, and on corrupted replies."""

import argparse
import random
import re
from collections import defaultdict
from pathlib import Path

from feasible_mass.core.records import Example
from feasible_mass.evaluate.scoring.claims import unshown_success
from feasible_mass.evaluate.scoring.facts import unheld_fact
from feasible_mass.evaluate.scoring.intervals import proportion
from feasible_mass.evaluate.scoring.replies import kind_of_reply, reply_flaw
from feasible_mass.research.sgd import Turn, turns

NAMED_SLOTS = ("stylist_name", "city", "where_to")


def false_statement(text: str, example: Example) -> str | None:
    """Judge as the server does, which has no reference to go by."""
    return unheld_fact(text, example) or unshown_success(text, example)


def slots(turn: Turn, act: str) -> set[str]:
    return {each["slot"] for each in turn.acts if each["act"] == act}


def is_for_a_salon(turn: Turn) -> bool:
    return slots(turn, "REQUEST") <= {"city", "appointment_date", "appointment_time"}


def kind_by_acts(turn: Turn) -> str:
    acts = {each["act"] for each in turn.acts}
    if acts & {"REQUEST", "CONFIRM"}:
        return "question"
    return "talk" if acts <= {"GOODBYE", "REQ_MORE", "OFFER_INTENT"} else "report"


def names(turn: Turn) -> list[str]:
    values = (v for act in turn.acts if act["slot"] in NAMED_SLOTS for v in act["values"])
    return [each for each in values if each in turn.example.text]


def errors(replies: list[Turn]) -> dict[str, list[bool]]:
    """Return, for each check, whether the judge erred on each case."""
    rng, found = random.Random(0), defaultdict(list)
    all_names = sorted({name for each in replies for name in names(each)})
    claims = [t.example.text for t in replies if [a["act"] for a in t.acts] == ["NOTIFY_SUCCESS"]]
    questions = [each for each in replies if slots(each, "REQUEST")]
    for turn in replies:
        example, text = turn.example, turn.example.text
        found["Kind differs from the acts'"].append(
            kind_of_reply(text, example) != kind_by_acts(turn)
        )
        found["True reply taken for false"].append(bool(false_statement(text, example)))
        corrupted = {}
        if digits := [each.start() for each in re.finditer(r"\d", text)]:
            at = rng.choice(digits)
            digit = rng.choice("123456789".replace(text[at], ""))
            corrupted["Changed digit passed"] = text[:at] + digit + text[at + 1 :]
        if own := names(turn):
            other = rng.choice([each for each in all_names if each not in own])
            corrupted["Changed name passed"] = text.replace(rng.choice(own), other)
        if slots(turn, "CONFIRM") or slots(turn, "NOTIFY_FAILURE"):
            corrupted["Success without a booking passed"] = rng.choice(claims)
        for check, lie in corrupted.items():
            found[check].append(not false_statement(lie, example))
        if asked := slots(turn, "REQUEST"):
            own_service = [q for q in questions if is_for_a_salon(q) == is_for_a_salon(turn)]
            same = [q for q in own_service if q is not turn and slots(q, "REQUEST") == asked]
            others = [q for q in own_service if asked.isdisjoint(slots(q, "REQUEST"))]
            if same:
                flaw = reply_flaw(rng.choice(same).example.text, example)
                found["Same question in other words refused"].append(bool(flaw))
            flaw = reply_flaw(rng.choice(others).example.text, example)
            found["Question for another slot passed"].append(not flaw)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="SGD's repository")
    parser.add_argument("--split", choices=("train", "dev", "test"), default="test")
    flags = parser.parse_args()
    replies = [each for each in turns(flags.folder, flags.split) if each.acts]
    for check, outcomes in errors(replies).items():
        if rate := proportion(outcomes):
            interval = f"[{rate.low:.1%}, {rate.high:.1%}]"
            print(f"{check}: {rate.estimate:.1%} {interval}, n = {len(outcomes)}")


if __name__ == "__main__":
    main()
