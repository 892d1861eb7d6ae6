"""Finds a reply's claim of success, and whether a tool's result shows that success.

"I sent it" and "It is booked" claim a *deed*, which needs the result of a tool that acts. "The door
is locked" claims only a *state*, which a tool that looks something up may show too.
"""

import re
from collections.abc import Iterator
from typing import Literal

from feasible_mass.core.records import Example, Message
from feasible_mass.data.results import is_failure

_SENTENCE = re.compile(r"(?:[^.!?\n]|\.(?=\d))+[.!?]*")
_CLAUSE_END = re.compile(r"[,;:] | but | and (?=i\b|we\b)", re.IGNORECASE)
_DEEDS = (
    "sent|made|paid|done|booked|reserved|confirmed|scheduled|ordered|cancell?ed|transferred|bought"
    "|purchased|refunded|submitted|secured|arranged|texted|emailed|finali[sz]ed|accepted|created"
)
_STATES = (
    "set|put|placed|added|removed|deleted|updated|changed|saved|moved|turned|switched|started|reset"
    "|stopped|(un)?locked|completed?|finished|processed|activated|delivered|blocked|frozen"
)
_ANY = (
    rf"({_DEEDS}|{_STATES}|froze|(?!check|look|search|locat|notic|review|listed|need|want|underst"
    r"|not|receiv|tried|ask|mention|assum|miss|rated|recommend|suggest|identif)\w+[^e]ed)"
)
_ADVERBS = r"((now|just|all|already|also|\w+fully|(gone|went) ahead and) )*"
_DEED = re.compile(
    rf"\b((i|we)('ve| have)? {_ADVERBS}{_ANY}|you('ve| have) {_ADVERBS}({_DEEDS}))\b"
    rf"|(\bhas|\bhave|'s|'ve) {_ADVERBS}been {_ADVERBS}{_ANY}\b"
    rf"|(\b(is|are|was|were)|'s|'re) {_ADVERBS}({_DEEDS})\b(?! (by|within)\b)"
    rf"|^\W*((ok|okay|all|alright)\W+)?(?!set|put|reset|complete\b)"
    rf"({_DEEDS}|{_STATES})\b(?! (by|in)\b)"
    rf"|^\W*(\w+ ){{1,2}}(?!set|put|reset)({_DEEDS}|{_STATES})\W*$"
    r"|\bsuccess|\b(went|gone) through|\ball set\b|\b(was|were) able to (?!find|locate)",
    re.IGNORECASE,
)
_STATE = re.compile(
    rf"(\b(is|are|was|were)|'s|'re) {_ADVERBS}(({_STATES})\b(?! (by|within)\b)|on its way)"
    r"|\b(is|are) now (on|off|open|closed|playing)\b",
    re.IGNORECASE,
)
_DENIAL = re.compile(
    r"n't\b|\b(not|no(?! problem| worries)|never|cannot|unable|unsuccess|fail)", re.I
)
_CONDITION = re.compile(
    r"\b(if|once|will|would|before|until|confirm|verify|want|need)\b|'ll\b", re.I
)
_REGRET = re.compile(r"\b(sorry|unfortunately|error|but|however)\b", re.IGNORECASE)
_LOOKUP = re.compile(
    r"(^|[./:]|__)(?i:get|find|search|list|look|query|fetch|read|show|view|track|retrieve|describe"
    r"|check(?!_?(in|out)\b))(?![a-z])"
)
_ABOUT_THE_PAST = re.compile(r"\W*(did|is|was|were|has|have|are)\b", re.IGNORECASE)
_CLOSING = re.compile(
    r"(\W|\b(thanks?|you|so|very|much|a lot|ok|okay|great|perfect|good|bye|goodbye|cheers|no|that"
    r"|s|is|all|it|for|now|your|the|help)\b)*",
    re.IGNORECASE,
)


def sentences(text: str) -> list[str]:
    return [each.strip() for each in _SENTENCE.findall(text.replace("\u2019", "'")) if each.strip()]


def claims_success(text: str) -> bool:
    return any(_claims(text))


def unshown_success(text: str, example: Example) -> str | None:
    if not (claims := set(_claims(text))):
        return None
    outcomes = _outcomes(_recent(example))
    admits_a_failure = _DENIAL.search(text) or _REGRET.search(text)
    if "failure" in outcomes.values() and not admits_a_failure:
        return "it claims a success, where a result shows a failure"
    if {*outcomes.values()}.isdisjoint(("deed",) if "deed" in claims else ("deed", "state")):
        return "it claims a success that no result shows"
    return None


def _claims(text: str) -> Iterator[Literal["deed", "state"]]:
    for sentence in sentences(text):
        # What follows "That failed:" is the cause, such as "the account is locked".
        for clause in _CLAUSE_END.split(re.sub(r"(?i)(\bfailed|\berror):.*", r"\1", sentence)):
            found = (deed := _DEED.search(clause)) or _STATE.search(clause)
            before = clause[: found.end()] if found else clause
            if _CONDITION.search(before):
                break  # as in "Please confirm: the table is booked for two"
            is_asked = clause.endswith("?") or re.search(r"\b(right|correct|ok(ay)?)\?$", sentence)
            if found and not (is_asked or _DENIAL.search(before)):
                yield "deed" if deed else "state"


def _recent(example: Example) -> list[Message]:
    """Return the messages since the user last spoke. If there are none, and the user only thanks
    or asks what has happened, return those since the request before."""
    messages = example.messages
    for at in reversed(range(len(messages))):
        if messages[at]["role"] == "user":
            words = messages[at]["content"][:200]
            looks_back = _ABOUT_THE_PAST.match(words) or _CLOSING.fullmatch(words)
            if not looks_back or any(each["role"] == "tool" for each in messages[at:]):
                return messages[at:]
    return messages


def _outcomes(messages: list[Message]) -> dict[tuple[str, int], str]:
    """Return what each call's result shows, by its tool and its place among a turn's calls. A
    second try replaces the first."""
    outcomes: dict[tuple[str, int], str] = {}
    waiting: dict[str, tuple[str, int]] = {}
    for message in messages:
        if calls := message.get("tool_calls"):
            waiting = {
                each.get("id") or str(at): (each["function"]["name"], at)
                for at, each in enumerate(calls)
            }
        elif message["role"] == "tool":
            own = message.get("tool_call_id", "")
            call = waiting.pop(own if own in waiting else next(iter(waiting), ""), ("", 0))
            result, acts = message["content"], not _LOOKUP.search(call[0])
            if is_failure(result):
                outcomes[call] = "failure" if acts else "nothing"
            else:
                tells = re.search(rf"\b({_DEEDS})\b", result.replace("_", " "), re.IGNORECASE)
                outcomes[call] = "deed" if acts or tells else "state"
    return outcomes
