"""Finds a number or a name that a reply states, and that its conversation does not hold.

The rules are for English, and read words, not meaning. A true value in the wrong place passes, such
as one hotel's price for another's. So does a name in lower case, or at a sentence's start.
A sum that the reply works out itself does not pass.

A value may be reworded: 4.30 as 4.3, 21.6 as 22, 0.15 as 15%, 18:30 as 6:30 pm, 2019-03-04 as
Monday or March 4th, 150 minutes as hours, a list as its length, and "SF" as San Francisco.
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
from feasible_mass.data.results import parsed, parts_of
from feasible_mass.evaluate.scoring.claims import sentences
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
_NOT_NAMES = _words(
    """i ok okay am pm a an the this that these it its is are was be and or but so if in on at to
    for of from with by as you your we our they their there he she yes no not please thank thanks
    sorry sure sir madam ma have has do does did would will shall can could should may what which
    when where who how let here also then now good great nice hello hi bye goodbye enjoy problem mr
    mrs ms dr wi fi tv pin sms number confirmation celsius fahrenheit id ai usd st"""
)
_NUMBER = re.compile(r"\d{1,30}(?:[.,]\d{1,30}){0,9}")
_SCALES = {"hundred": 100, "thousand": 1e3, "million": 1e6, "billion": 1e9}
_SPOKEN = "|".join(sorted({*NUMBER_WORDS, *_SCALES}, key=len, reverse=True))
_IN_WORDS = re.compile(
    rf"\b(?:\d+(?:\.\d+)? (?={'|'.join(_SCALES)}))?(?:{_SPOKEN})"
    rf"(?:(?:[ -]|(?<=dred) and |(?<=sand) and )(?:{_SPOKEN}))*\b",
    re.IGNORECASE | re.ASCII,
)
_PHONE = re.compile(r"\+?\d(?:[ ()-]{0,2}\d){8,}")
_TIME = re.compile(r"\b(\d\d?):(\d\d)\b")
_HOUR = re.compile(r"(?<![\d:.])(\d\d?) ?(?=[ap]\.?m\b|o'clock)", re.IGNORECASE)
_DOTTED_TIME = re.compile(r"\b(\d\d?)\.(\d\d)(?= ?[ap]\.?m\b)", re.IGNORECASE)
_ISO_DATE = re.compile(r"\b\d{4}-\d\d-\d\d")
_MONTH = "|".join(each[:3] for each in _MONTHS)
_DAY = re.compile(rf"\b(?:{_MONTH})[a-z]*\.? \d\d?(?![\d:])|\b\d\d?(?:st|nd|rd|th)\b", re.I)
_RELATIVE_DAY = re.compile(
    rf"\b(to(day|night|morrow)|(next|this) week|{'|'.join(_WEEKDAYS)})", re.I
)
_ITEM_MARK = re.compile(r"(?m)^\s*\d\d?[.)]\s")
_WORD = re.compile(r"[^\W\d_]+")
_ROUNDED_FROM = 10  # 21.6 may be told as 22, but a rating of 4.6 not as 5
_LONG_NAME, _SIMILAR = 7, 0.8  # it may be misspelled. Maria and Mario are just as similar


def unheld_fact(text: str, example: Example, reference: str = "") -> str | None:
    """Return why the reply is false, or None. What the `reference` states is held. If it has new
    names itself, as German with its capital nouns does, the reply's names are not checked."""
    held = _Held(example, reference)
    has_own_names = reference and any(_Held(example, "").missing_names(reference))
    for fact in (*held.missing_numbers(text), *(() if has_own_names else held.missing_names(text))):
        return f"it states {fact!r}, which the conversation does not hold"
    return None


def _plain(text: str) -> str:
    """Return the text without case and accents."""
    return re.sub("[\u0300-\u036f]", "", normalize("NFKD", text.casefold()))


def _value_of(spoken: str) -> float:
    """Return the number of "two hundred and fifty", or of "1.5 million"."""
    total = part = 0.0
    for word in re.findall(r"[\d.]+|(?!and)\b[a-z]+", spoken.casefold()):
        if word == "hundred":
            part = 100 * (part or 1)
        elif word in _SCALES:
            total, part = total + _SCALES[word] * (part or 1), 0
        else:
            part += NUMBER_WORDS[word] if word in NUMBER_WORDS else float(word)
    return total + part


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
        open_days = ""  # what the user has said since a call or a result last had a date
        for each in messages:
            if _ISO_DATE.search(f"{each['content']} {each.get('tool_calls')}"):
                open_days = ""
            elif each["role"] == "user":
                open_days += f"\n{each['content']}"
        self._has_relative_days = bool(_RELATIVE_DAY.search(open_days))
        has_an_ordinal = any(each in open_days.casefold() for each in _ORDINALS)
        self._has_vague_days = bool(
            self._has_relative_days or has_an_ordinal or _DAY.search(open_days)
        )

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
        text = _HOUR.sub(r"\1:00 ", _DOTTED_TIME.sub(r"\1:\2", text))
        for found in _TIME.finditer(text):
            if (int(found[1]) % 12, int(found[2])) not in self._times:
                yield found[0]
        for spoken in _IN_WORDS.findall(text := _TIME.sub(" ", text)):
            is_quoted = spoken.casefold() in self._text.casefold()
            number = _value_of(spoken)  # "one" is more often a pronoun
            if not (is_quoted or number <= 1 or number in self._numbers):
                yield spoken
        for written in _NUMBER.findall(_IN_WORDS.sub(" ", text)):
            if not self._has_number(written):
                yield written

    def _has_number(self, written: str) -> bool:
        has_a_decimal_comma = re.fullmatch(r"[\d.]+,\d\d?", written)
        plain = written.replace(".", "").replace(",", ".") if has_a_decimal_comma else written
        if (plain := plain.replace(",", "")).count(".") > 1:  # such as a version
            return written in self._text
        number, decimals = float(plain), len(plain.partition(".")[2])
        rounded = (each for each in self._numbers if decimals or each >= _ROUNDED_FROM)
        return number in self._numbers or any(
            abs(e - number) <= 0.5 / 10**decimals for e in rounded
        )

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
        if initials in self._words and initials not in _NOT_NAMES:
            return True
        if found[0].isupper() and re.search(r"\b" + r"\w+ ".join(found[0]), self._text):
            return True
        return len(word) >= _LONG_NAME and bool(get_close_matches(word, self._words, 1, _SIMILAR))

    def _has_day_or_month(self, word: str) -> bool:
        """A month is held by a date in it. A day without its month or year may be any weekday."""
        names: list[str] = []
        for written in _ISO_DATE.findall(self._text):
            with suppress(ValueError):
                day = date.fromisoformat(written)
                names += _WEEKDAYS[day.weekday()], _MONTHS[day.month - 1]
        return self._has_vague_days or any(each.startswith(word) for each in names)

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
        numbers |= set(map(_value_of, _IN_WORDS.findall(self._text)))
        numbers |= {100 * each for each in numbers if each < 1}
        numbers |= {int(each[-4:]) for each in re.findall(r"\d{8,}", self._text)}  # a card's end
        for unit, amount in re.findall(r"(?i)(cents|minutes|seconds) (\d{1,12})\b", self._text):
            numbers |= (
                {int(amount) / 100} if unit.lower() == "cents" else {*divmod(int(amount), 60)}
            )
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
