"""Notations: ways to spell JSON's values that differ in their quotes, words and punctuation.

They are named tuples, so that a grammar that holds one can be hashed and serialised.
"""

import re
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from feasible_mass.core import strict_json

NOT_IN_A_BARE_KEY = ":=,{}[]()<>\"'\\"


class Words(NamedTuple):
    true: str
    false: str
    null: str

    def of(self, value: bool | None) -> str:
        return self.null if value is None else self.true if value else self.false


class Members(NamedTuple):
    """The punctuation of an object, or of a call's arguments."""

    open: str
    close: str
    comma: str
    colon: str
    before_key: str | None = None  # None if keys are quoted
    after_value: str = ""  # if set, string values have no quotes

    @property
    def marks(self) -> tuple[str, ...]:
        """The texts that an unquoted string cannot contain."""
        marks = self.after_value.strip(), self.before_key or "", self.close
        return marks if self.after_value else ()


class Notation(NamedTuple):
    """The first of the `quotes` and of the `words` are written, and all are accepted."""

    quotes: tuple[str, ...]
    words: tuple[Words, ...]
    members: Members
    has_escapes: bool = True  # without them, a string cannot contain the syntax's tags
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
        before, pairs = members.before_key or "", []
        for key in self.ordered(texts):
            spelled = self.key(key, members, self.quotes[0], control_tokens)
            pairs.append(before + spelled + members.colon + texts[key] + members.after_value)
        return members.open + members.comma.join(pairs) + members.close

    def key(
        self, key: str, members: Members, quote: str, control_tokens: Collection[str] = ()
    ) -> str:
        """Return a key as it is written. An unquoted key that would not parse gets quotes."""
        would_mislead = key != key.strip() or re.search(rf"\A\Z|[\n{members.colon[0]}]", key)
        if members.before_key is None or would_mislead:
            return self.quoted(key, quote, control_tokens)
        return key

    def quoted(self, text: str, quote: str, control_tokens: Collection[str] = ()) -> str:
        if self.has_escapes:
            text = strict_json.dumps(text)[1:-1]
            if quote == "'":
                text = re.sub(r"\\.|'", lambda m: {'\\"': '"', "'": "\\'"}.get(m[0], m[0]), text)
            text = with_escaped(text, control_tokens)
        return quote + text + quote


JSON_WORDS, PYTHON_WORDS = Words("true", "false", "null"), Words("True", "False", "None")
JSON = Notation(('"',), (JSON_WORDS,), Members("{", "}", ", ", ": "))


def with_escaped(quoted: str, control_tokens: Collection[str]) -> str:
    """Escape the first character of each control token, so that it encodes as plain text."""
    for control in control_tokens:
        quoted = quoted.replace(control, f"\\u{ord(control[0]):04x}{control[1:]}")
    return quoted
