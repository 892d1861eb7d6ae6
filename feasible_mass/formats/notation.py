"""Ways to spell JSON's values that differ from JSON in their quotes and punctuation."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from feasible_mass.core import strict_json
from feasible_mass.formats.syntax import with_escaped

NOT_IN_A_BARE_KEY = ":=,{}[]()<>\"'\\"


class Words(NamedTuple):
    true: str
    false: str
    null: str

    def of(self, value: bool | None) -> str:
        return self.null if value is None else self.true if value else self.false


@dataclass(frozen=True)
class Members:
    """The punctuation of an object, or of a call's arguments."""

    open: str
    close: str
    comma: str
    colon: str
    before_key: str | None = None  # None where a key is quoted
    after_value: str = ""  # with one, a string has no quotes

    @property
    def marks(self) -> tuple[str, ...]:
        """What a string without quotes cannot hold."""
        marks = self.after_value.strip(), self.before_key or "", self.close
        return marks if self.after_value else ()


@dataclass(frozen=True)
class Notation:
    """Of the quotes and of the words, the first are written and all are read."""

    quotes: tuple[str, ...]
    words: tuple[Words, ...]
    members: Members
    has_escapes: bool = True  # without them, a string cannot hold its quote
    sorts_keys: bool = False

    def ordered(self, keys: Iterable[str]) -> list[str]:
        return sorted(keys, key=str.lower) if self.sorts_keys else list(keys)

    def write(self, value: Any, control_tokens: Collection[str] = ()) -> str:
        if isinstance(value, dict):
            texts = {key: self.write(each, control_tokens) for key, each in value.items()}
            return self.join(texts, self.members, control_tokens)
        if isinstance(value, list):
            return f"[{self.members.comma.join(self.write(e, control_tokens) for e in value)}]"
        if isinstance(value, str):
            return self.quoted(value, self.quotes[0], control_tokens)
        if value is None or isinstance(value, bool):
            return self.words[0].of(value)
        return strict_json.dumps(value)

    def join(self, texts: dict[str, str], members: Members, control_tokens: Collection[str]) -> str:
        """Return an object, given each of its values as text."""
        pairs = (
            self.key(key, members, self.quotes[0], control_tokens)
            + texts[key]
            + members.after_value
            for key in self.ordered(texts)
        )
        return members.open + members.comma.join(pairs) + members.close

    def key(
        self, key: str, members: Members, quote: str, control_tokens: Collection[str] = ()
    ) -> str:
        """Return all that stands before a member's value."""
        would_mislead = key != key.strip() or re.search(rf"\A\Z|[\n{members.colon[0]}]", key)
        if members.before_key is None or would_mislead:
            key = self.quoted(key, quote, control_tokens)
        return (members.before_key or "") + key + members.colon

    def quoted(self, text: str, quote: str, control_tokens: Collection[str] = ()) -> str:
        if self.has_escapes:
            text = strict_json.dumps(text)[1:-1]
            if quote == "'":
                text = re.sub(r"\\.|'", lambda m: {'\\"': '"', "'": "\\'"}.get(m[0], m[0]), text)
            text = with_escaped(text, control_tokens)
        return quote + text + quote


JSON_WORDS, PYTHON_WORDS = Words("true", "false", "null"), Words("True", "False", "None")
JSON = Notation(('"',), (JSON_WORDS,), Members("{", "}", ", ", ": "))
# These three read the same texts, and differ in what they write.
LOOSE_JSON = replace(JSON, quotes=('"', "'"), words=(JSON_WORDS, PYTHON_WORDS))
PYTHON = replace(JSON, quotes=("'", '"'), words=(PYTHON_WORDS, JSON_WORDS))
DOUBLE_QUOTED_PYTHON = replace(PYTHON, quotes=LOOSE_JSON.quotes)
