"""Judges a plain reply by its kind, by what it asks for, and by what it states.

| Kind     | A reply that                                                              |
|----------|---------------------------------------------------------------------------|
| question | asks for a value, or for a confirmation                                   |
| report   | follows a tool's result, or tells something from an earlier one           |
| talk     | does neither: a greeting, a refusal, or an offer such as "Anything else?" |

The reference's own words say which kind is due, and which arguments are missing. The rules are for
English. In another language a question is still known by its mark.
"""

import re
from typing import Literal, NamedTuple

from feasible_mass.core.records import ErrorKind, Example
from feasible_mass.data.results import fields_of, is_failure
from feasible_mass.evaluate.scoring.claims import claims_success, sentences, unshown_success
from feasible_mass.evaluate.scoring.facts import unheld_fact
from feasible_mass.grammar.grounding.copies import Said
from feasible_mass.grammar.schema.structure import parts_with_paths

ReplyKind = Literal["question", "report", "talk"]

_ASKS = re.compile(
    r"[?\uff1f\u061f]|^\W*((ok(ay)?|sure|and|so|great|alright)\W+)*((in|at|on|for|to|from) )?"
    r"(wh(at|ich|ere|en|o)|how (many|much|long)|(can|could|would|do|will|are) you|is (that|this))\b"
    r"|\b(tell me|let me know|give me|provide|specify|please (enter|share|send)"
    r"|i need (to know|the|your|a))\b",
    re.IGNORECASE,
)
_CONFIRMS = re.compile(
    r"\b(confirm(ing)?|verify|review (th|all|your)|(?<!that is )(?<!that's )correct(ly)?"
    r"|accurate|double.?check"
    r"|to (be|make) (sure|clear))\b|\b(right|yes|ok|okay|good)\s*\?",
    re.IGNORECASE,
)
_REPEATS = re.compile(r"\byou('d| would|'re| are)? (want|wish|like|need|looking)\b.*\d", re.I)
_OFFERS = re.compile(
    r"\b(any|some) ?thing (else|more|further|you need)|\b(what )?else\b|\bbe (all|it|everything)\b"
    r"|\b(that|this) (all|it|everything)\b"
    r"|\b(?<!so i can )(?<!so we can )(help|assist|assistance|of service)\b|\bhow are you"
    r"|\bdo for you|\b(any|need) (other|more|further)|\bif you (need|have|want)"
    r"|^\W*(\w+\W+){0,2}(would you like|do you (want|wish|need)|sh(all|ould) (i|we)|(can|may) i"
    r"|want (me|to)|(are you|you are) (interested|wanting|ready))\b"
    r"[^\d]*\b(book|reserv|make|schedul|go ahead|set|appointment)",
    re.IGNORECASE,
)
_OPEN = re.compile(
    r"\b(wh(at|ich|ere|en|o)|how (many|much|long))\b(?!.*\b(else|(?<!so i can )help|do for))", re.I
)
_DECLINES = re.compile(r"\b(can ?not|can't|could(n't| not)|(was|were)n't able|unable)\b", re.I)
_PARTS = re.compile(r"\b(bye|goodbye|welcome|pleasure|have an? \w+ (day|night|time))\b", re.I)
# Words that ask for the same thing.
_TOPICS = {
    "place": "where city location place area destination town address room",
    "date": "when date day",
    "time": "when time hour",
    "count": "many number people person guest adult party group quantity count",
    "amount": "much amount price cost",
    "person": "who whom contact recipient payee",
    "duration": "long minute duration",
    "in": "arrive arriving arrival start begin checkin",
    "out": "leave leaving depart departure departing end until checkout",
}
_EMPTY = {"to", "of", "is", "has", "the", "a", "an", "for", "at", "on", "and", "or", "as", "it"}


class Flaw(NamedTuple):
    kind: ErrorKind
    problem: str


def reply_flaw(text: str, example: Example) -> Flaw | None:
    """Return what is wrong with a reply, against the example's reference."""
    if problem := false_against_reference(text, example):
        return Flaw("false_statement", problem)
    if (given := kind_of_reply(text, example)) != (due := kind_of_reply(example.text, example)):
        names = {"question": "a question", "report": "a report", "talk": "other talk"}
        return Flaw("wrong_reply", f"{names[due]} is due, and this is {names[given]}")
    is_told = due == "report" and not claims_success(example.text)
    if is_told and _tells_the_result(example.text, example) > _tells_the_result(text, example):
        return Flaw("wrong_reply", "it tells nothing of the result")
    missing = asked_for(example.text, example) if due == "question" else set()
    if missing and missing.isdisjoint(asked_for(text, example)):
        return Flaw("wrong_question", f"it does not ask for {' or '.join(sorted(missing))}")
    return None


def _tells_the_result(text: str, example: Example) -> bool:
    """A failure, or a success, may be told in any words."""
    result = example.messages[-1]["content"] if example.follows_a_result else "[]"
    has_a_value = bool(Said([text]).numbers) or _tells(text, [result], Said([]))
    return has_a_value or is_failure(result) or claims_success(text)


def false_against_reference(text: str, example: Example) -> str | None:
    """Return why a reply is false. Whatever the reference states counts as true."""
    claim = None if claims_success(example.text) else unshown_success(text, example)
    return unheld_fact(text, example, example.text) or claim


def kind_of_reply(text: str, example: Example) -> ReplyKind:
    results = [each["content"] for each in example.messages if each["role"] == "tool"]
    parts = sentences(text)
    asking = [each for each in parts if _ASKS.search(each)]
    needed = [each for each in asking if _OPEN.search(each) or not _OFFERS.search(each)]
    if example.follows_a_result:
        if claims_success(text) or _tells(text, results[-1:], Said([])):
            return "report"
        if _DECLINES.search(text):
            return "report" if is_failure(results[-1]) or "find" in text else "talk"
        if len(asking) == len(parts):
            return "question" if needed else "talk"
        return "talk" if _PARTS.search(text) else "report"
    others = [each for each in parts if each in needed or each not in asking]
    if any(_CONFIRMS.search(each) or _REPEATS.search(each) for each in others):
        return "question"
    requests = Said(each["content"] for each in example.messages if each["role"] == "user")
    if _tells(" ".join(others), results, requests, by_name=not needed):
        return "report"
    return "question" if needed else "talk"


def _tells(text: str, results: list[str], requests: Said, by_name: bool = False) -> bool:
    """Return whether the text has a value of the results that the user did not give, or with
    `by_name` the name of a yes-or-no field."""
    said, words = Said([text]), _terms(text)
    for result in results:
        if any(v in said and v not in requests and len(str(v)) > 1 for _, v in fields_of(result)):
            return True
        flags = re.findall(r'"(\w+)"\s*:\s*"?(?i:true|false)', result) if by_name else ()
        if any(not words.isdisjoint(_terms(flag) - {"service"}) for flag in flags):
            return True
    return (
        by_name and bool(results) and bool(re.match(r"\W*(yes|no)[,.!]? (it|they|th)", text, re.I))
    )


def asked_for(text: str, example: Example) -> set[str]:
    """Return the names of the arguments that a question asks for. A confirmation asks for none."""
    found: set[str] = set()
    for question in sentences(text):
        if not _ASKS.search(question) or (
            re.search(r"\d", question) and not _OPEN.search(question)
        ):
            continue
        is_open = _OPEN.search(question) or re.search(r"confirm your( \w+){1,2}\W*$", question)
        if _CONFIRMS.search(question) and not is_open:
            continue
        words = _terms(
            re.sub(r"(?i)(?<!the) number(?! of)", "", question)
        )  # an order's is no count
        shared = {name: words & terms for name, terms in _argument_terms(example).items()}
        shared = {name: own for name, own in shared.items() if own - {"in", "out"}}
        # "Check out date" shares words with `check_in_date` too, but more with `check_out_date`.
        found |= {name for name, own in shared.items() if not any(own < o for o in shared.values())}
    return found


def _argument_terms(example: Example) -> dict[str, set[str]]:
    terms: dict[str, set[str]] = {}
    for schema in example.schemas.values():
        for _, part in parts_with_paths(schema):
            for name, own in part.get("properties", {}).items():
                described = own if isinstance(own, dict) else {}
                opening = " ".join(str(described.get("description", "")).split()[:2])
                listed = " ".join(map(str, described.get("enum", ())))
                found = _terms(name) | _terms(listed) | (_terms(opening) & _TOPICS.keys())
                terms[name] = terms.get(name, set()) | found
    return terms


def _terms(text: str) -> set[str]:
    """Return the stems of the text's words, with a word that has a topic replaced by that."""
    terms = set()
    for word in re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold()):
        forms = {word, word.removesuffix("s"), re.sub("ies$", "y", word)}
        topics = {topic for topic, words in _TOPICS.items() if forms & {*words.split()}}
        terms |= topics or {re.sub(r"(?<=\w{3})(ing|ed|s)$", "", word)}
    return terms - _EMPTY
