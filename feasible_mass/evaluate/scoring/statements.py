"""Finds what a reply states that its conversation does not hold: a number, a name or a success.

The rules are for English, and read words, not meaning. A true value in the wrong place passes, such
as one hotel's price for another's. So does a name in lower case, or at a sentence's start.
A sum that the reply works out itself does not pass.

A value may be reworded: 4.30 as 4.3, 21.6 as 22, 0.15 as 15%, 18:30 as 6:30 pm, 2019-03-04 as
Monday or March 4th, a list as its length, and "SF" as San Francisco.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from difflib import get_close_matches
from functools import cached_property
from unicodedata import normalize

from feasible_mass.core import strict_json
from feasible_mass.core.records import Example
from feasible_mass.data.results import is_failure, parsed, parts_of
from feasible_mass.grammar.grounding.copies import NUMBER_WORDS, Said


def _words(text: str) -> list[str]:
    return text.split()


_WEEKDAYS = _words("monday tuesday wednesday thursday friday saturday sunday")
_MONTHS = _words(
    "january february march april may june july august september october november december"
)
_ORDINALS = _words(
    """first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth
    fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"""
)
_IMPLIED = {"half": 30, "quarter": 15, "noon": 12, "midnight": 12, "couple": 2, "single": 1}
_IMPLIED |= {"myself": 1, "alone": 1, "me": 1, "a": 1, "an": 1, "both": 2, "thirtieth": 30}
_IMPLIED |= {word: at for at, word in enumerate(_ORDINALS, 1)}
_NOT_NAMES = set(
    _words(
        """i ok okay am pm a an the this that these it its is are was be and or but so if in on at
        to for of from with by as you your we our they their there he she yes no not please thank
        thanks sorry sure sir madam ma have has do does did would will shall can could should may
        what which when where who how let here also then now good great nice hello hi bye goodbye
        enjoy problem celsius fahrenheit id ai usd st"""
    )
)
_NUMBER = re.compile(r"\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d{1,30}(?:\.\d{1,30})?")
_PHONE = re.compile(r"\+?\d(?:[ ()-]{0,2}\d){8,}")
_TIME = re.compile(r"\b(\d\d?):(\d\d)\b")
_HOUR = re.compile(r"(?<![\d:.])(\d\d?) ?(?=[ap]\.?m\b|o'clock)", re.IGNORECASE)
_ISO_DATE = re.compile(r"\b\d{4}-\d\d-\d\d")
_MONTH = "|".join(each[:3] for each in _MONTHS)
_DAY = re.compile(rf"\b(?:{_MONTH})[a-z]*\.? \d\d?(?![\d:])|\b\d\d?(?:st|nd|rd|th)\b", re.I)
_RELATIVE_DAY = re.compile(
    rf"\b(to(day|night|morrow)|(next|this) week|{'|'.join(_WEEKDAYS)})", re.I
)
_ITEM_MARK = re.compile(r"(?m)^\s*\d\d?[.)]\s")
_SENTENCE = re.compile(r"(?:[^.!?\n]|\.(?=\d))+[.!?]*")
_WORD = re.compile(r"[^\W\d_]+")
_ROUNDED_FROM = 10  # 21.6 may be told as 22, but a rating of 4.6 not as 5
_SIMILAR = 0.8  # a misspelled name is this like the right one

_DONE = (
    r"(sent|set|made|paid|put|done|booked|reserved|confirmed|scheduled|ordered|placed|added|removed"
    r"|deleted|cancell?ed|created|updated|changed|saved|moved|transferred|turned|switched|started"
    r"|stopped|(un)?locked|opened|closed|completed?|finished|processed|submitted|secured|arranged"
    r"|bought|purchased|activated|reset|refunded|texted|emailed|delivered|accepted|finali[sz]ed)"
)
_ADVERB = r"((now|just|all|already|also|\w+fully) )*"
_CLAIM = re.compile(
    rf"\b((i|we)('ve| have)?|you('ve| have)) {_ADVERB}(gone ahead and |went ahead and )?{_DONE}\b"
    rf"|\b(has|have|'s|'ve) {_ADVERB}been {_ADVERB}{_DONE}\b"
    rf"|(\bis|\bare|\bwas|\bwere|'s|'re) {_ADVERB}(?!closed|opened){_DONE}\b"
    rf"|^\W*((ok|okay|all|alright)\W+)?{_DONE}\b(?! (a|an|the|by|in|your)\b)"
    rf"|^\W*(\w+ ){{1,2}}(?!set|put|reset){_DONE}\W*$"
    r"|\bsuccess|\b(went|gone) through|\ball set\b|\b(was|were) able to (?!find|locate)",
    re.IGNORECASE,
)
_DOUBT = re.compile(
    r"n't\b|\b(not|no|never|cannot|unable|unsuccessful\w*|fail\w*|sorry|unfortunately|if|once|will"
    r"|would|before|until|confirm|want|need|like)\b|'ll\b",
    re.IGNORECASE,
)
_LOOKUP = re.compile(
    r"(^|[./:]|__)(?i:get|find|search|list|look|query|fetch|read|show|view)(?![a-z])"
)
_ABOUT_THE_PAST = re.compile(r"\W*(did|is|was|were|has|have|are)\b|.*\bthank", re.I | re.S)


def sentences(text: str) -> list[str]:
    return [each.strip() for each in _SENTENCE.findall(text.replace("\u2019", "'")) if each.strip()]


def false_statement(text: str, example: Example) -> str | None:
    """Return why the reply is false, or None."""
    return unheld_fact(text, example) or unshown_success(text, example)


def unheld_fact(text: str, example: Example, also_held: str = "") -> str | None:
    held = _Held(example, also_held)
    for fact in (*held.missing_numbers(text), *held.missing_names(text)):
        return f"it states {fact!r}, which the conversation does not hold"
    return None


def claims_success(text: str) -> bool:
    for sentence in (each for each in sentences(text) if not each.endswith("?")):
        for clause in re.split(r"[,;:] | but | and (?=i\b|we\b)", sentence, flags=re.IGNORECASE):
            found = _CLAIM.search(clause)
            is_doubted = _DOUBT.search(clause[: found.end()] if found else clause)
            if found and not is_doubted:
                return True
            if is_doubted and not re.match(r"\W*(no|not)\b", clause, re.IGNORECASE):
                break  # as in "Please confirm: the table is booked for two"
    return False


def unshown_success(text: str, example: Example) -> str | None:
    if claims_success(text) and not _shows_success(example):
        return "it claims a success that no result shows"
    return None


def _shows_success(example: Example) -> bool:
    """A result since the user last spoke must show it, or an earlier one that they ask about. The
    result of a tool that only looks something up shows no success, but may tell of one."""
    spoken = [each for each in example.messages if each["role"] == "user"][-1:]
    start = 0
    if spoken and not _ABOUT_THE_PAST.match(spoken[0]["content"]):
        start = max(at for at, each in enumerate(example.messages) if each is spoken[0])
    acts = True
    for message in example.messages[start:]:
        if calls := message.get("tool_calls"):
            acts = not all(_LOOKUP.search(call["function"]["name"]) for call in calls)
        result = message["content"]
        is_success = message["role"] == "tool" and not is_failure(result)
        if is_success and (acts or re.search(rf"\b{_DONE}\b", result, re.IGNORECASE)):
            return True
    return False


def _plain(text: str) -> str:
    """Return the text without case and accents."""
    return re.sub("[\u0300-\u036f]", "", normalize("NFKD", text.casefold()))


class _Held:
    """The numbers and names of a conversation, with its tools, calls and results."""

    def __init__(self, example: Example, more: str) -> None:
        messages = example.messages
        self._results = [parsed(each["content"]) for each in messages if each["role"] == "tool"]
        calls = [vars(each) for each in example.earlier_calls()]
        parts = (part for each in (*self._results, calls) for part in parts_of(each))
        texts = [f"{key} {each}" for key, each in parts if not isinstance(each, dict | list)]
        texts += (each["content"] for each in messages if each["role"] != "tool")
        self._text = "\n".join([*texts, more])
        self._tools = example.tools
        self._asked = "\n".join(each["content"] for each in messages if each["role"] == "user")
        self._has_relative_days = bool(_RELATIVE_DAY.search(self._asked))

    def missing_numbers(self, text: str) -> Iterator[str]:
        text = _ITEM_MARK.sub(" ", text)
        digits = re.sub(r"(?<=\d)[ ()-]+", "", self._text)
        for phone in _PHONE.findall(text := _ISO_DATE.sub(self._unless_held, text)):
            is_whole = re.sub(r"\D", "", phone) in digits
            if not is_whole and re.search(r"[+(-]", phone):
                yield phone
            text = text.replace(phone, " ") if is_whole else text
        if self._has_relative_days and not _RELATIVE_DAY.search(text):
            text = _DAY.sub(" ", text)  # only today's date could tell whether it is the right day
        text = _HOUR.sub(r"\1:00 ", text)
        for found in _TIME.finditer(text):
            if (int(found[1]) % 12, int(found[2])) not in self._times:
                yield found[0]
        for written in _NUMBER.findall(text := _TIME.sub(" ", text)):
            number, decimals = float(written.replace(",", "")), len(written.partition(".")[2])
            rounded = (each for each in self._numbers if decimals or each >= _ROUNDED_FROM)
            is_near = any(abs(each - number) <= 0.5 / 10**decimals for each in rounded)
            if not (is_near or number in self._numbers):
                yield written
        for word in _WORD.findall(text.casefold()):
            number = NUMBER_WORDS.get(word, 0)  # "one" is more often a pronoun
            if number > 1 and number not in self._numbers and word not in self._words:
                yield word

    def _unless_held(self, found: re.Match[str]) -> str:
        return " " if found[0] in self._text or self._has_relative_days else found[0]

    def missing_names(self, text: str) -> Iterator[str]:
        for sentence in sentences(text):
            for found in _WORD.finditer(sentence):
                is_first = not re.search(r"\w[^\w:\"“-]*$", sentence[: found.start()][-9:])
                if found[0][0].isupper() and not is_first and not self._has_name(found, sentence):
                    yield found[0]

    def _has_name(self, found: re.Match[str], sentence: str) -> bool:
        word = _plain(found[0])
        if len(word) < 2 or word in _NOT_NAMES or word in self._words:
            return True
        if any(each.startswith(word) for each in (*_WEEKDAYS, *_MONTHS)):
            return self._has_day_or_month(word)
        runs = re.finditer(r"[A-Z]\w+(?: [A-Z]\w+)+", sentence)
        run = next((each[0] for each in runs if each.start() <= found.start() < each.end()), "")
        initials = "".join(each[0] for each in run.split()).casefold()
        if initials in self._words - _NOT_NAMES:
            return True
        if found[0].isupper() and re.search(r"\b" + r"\w+ ".join(found[0]), self._text):
            return True
        return bool(get_close_matches(word, self._words, 1, _SIMILAR))

    def _has_day_or_month(self, word: str) -> bool:
        """A month is held by a date in it. A day without its month or year may be any weekday."""
        names: list[str] = []
        for written in _ISO_DATE.findall(self._text):
            with suppress(ValueError):
                day = date.fromisoformat(written)
                names += _WEEKDAYS[day.weekday()], _MONTHS[day.month - 1]
        has_a_day = _DAY.search(self._text) or not self._words.isdisjoint(_ORDINALS)
        return bool(has_a_day or self._has_relative_days) or any(n.startswith(word) for n in names)

    @cached_property
    def _words(self) -> set[str]:
        text = self._text + strict_json.dumps(self._tools)
        split = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)
        return set(_WORD.findall(_plain(f"{text} {split} {self._text.replace('.', '')}")))

    @cached_property
    def _numbers(self) -> set[float]:
        numbers = Said([self._text, strict_json.dumps(self._tools)]).numbers
        numbers = {each for each in numbers if each < 1e30}
        numbers |= {_IMPLIED[word] for word in self._words & _IMPLIED.keys()}
        numbers |= {100 * each for each in numbers if each < 1}
        numbers |= {int(hour) % 12 or 12 for hour, _ in _TIME.findall(self._text)}
        parts = (part for each in self._results for _, part in parts_of(each))
        return numbers | {len(each) for each in parts if isinstance(each, list)}

    @cached_property
    def _times(self) -> set[tuple[int, int]]:
        """Hours on a clock's face, with minutes. A user's may be any that their words make up."""
        written = re.findall(r"(?<![\d:])(\d\d?):(\d\d)", _HOUR.sub(r"\1:00 ", self._text))
        times, text = {(int(h) % 12, int(m)) for h, m in written}, self._asked.casefold()
        spoken = Said([_TIME.sub(" ", text)]).numbers | ({12} if "noon" in text else set())
        hours = {int(each) for each in spoken if each <= 24}
        minutes = {0} | {each for word, each in (("half", 30), ("quarter", 15)) if word in text}
        minutes |= {each for word, each in NUMBER_WORDS.items() if each >= 15 and word in text}
        times |= {(hour % 12, minute) for hour in hours for minute in minutes}
        before = {((hour - 1) % 12, 45) for hour in hours if "quarter" in text or 45 in spoken}
        return times | before
