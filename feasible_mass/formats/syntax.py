"""How calls are spelled in text: writing them, and reading them back."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from feasible_mass.core import strict_json
from feasible_mass.core.records import Call, Schema
from feasible_mass.grammar.tags import WHITESPACE, Grammar, json_value, literal, sequence

_OBJECT_START = re.compile(r'\{\s*"')


@dataclass(frozen=True)
class Syntax:
    """A call is a JSON object of a name and arguments, between two tags that may be empty."""

    name: str
    open_tag: str
    close_tag: str
    arguments_key: str
    separator: str
    vllm_parser: str
    optional_prefix: str = ""  # a marker that the untuned model may put before its calls

    def head(self, tool_name: str) -> str:
        opening = self.open_tag and self.open_tag + "\n"
        return f'{opening}{{"name": {strict_json.dumps(tool_name)}, "{self.arguments_key}": '

    @property
    def tail(self) -> str:
        return "}" + (self.close_tag and "\n" + self.close_tag)

    def write(self, calls: list[Call]) -> str:
        return self.separator.join(
            self.head(call.name) + strict_json.dumps(call.arguments) + self.tail for call in calls
        )

    def call_grammar(self, name: str, simple: Schema, bounded: bool) -> Grammar:
        """Return the grammar of one call to the tool, whose arguments fit the simple schema."""
        arguments = json_value(simple, bounded)
        if not bounded:
            return sequence(literal(self.head(name)), arguments, literal(self.tail))
        head = ["{", '"name"', ":", strict_json.dumps(name), ",", f'"{self.arguments_key}"', ":"]
        parts = [*map(literal, head), arguments, literal("}")]
        if self.open_tag:
            parts = [literal(self.open_tag), *parts, literal(self.close_tag)]
        return sequence(*[each for part in parts for each in (WHITESPACE, part)][1:])

    def reply_grammar(self) -> Grammar:
        """Return the grammar of any text that does not try to call."""
        if self.open_tag:
            return {"type": "any_text", "excludes": [self.open_tag, self.close_tag]}
        return {"type": "regex", "pattern": r"(\s*[^{\s][\s\S]*)?"}

    def call_template(self) -> list[str]:
        """Return the Jinja expressions that write `call`, in a loop over a `message`'s calls."""
        opening, _, middle = self.head("?").partition('"?"')
        lead = rf"('\n' if message['content'] else '') if loop.first else {self.separator!r}"
        if self.separator == "\n":
            lead = r"'\n' if message['content'] or not loop.first else ''"
        return [
            lead,
            f"{opening!r} + call['name'] | tojson + {middle!r}",
            "call['arguments'] if call['arguments'] is string else call['arguments'] | tojson",
            repr(self.tail),
        ]

    def tries_to_call(self, text: str) -> bool:
        if self.open_tag:
            return self.open_tag in text or self.close_tag in text
        return self._trimmed(text).startswith("{")

    def _trimmed(self, text: str) -> str:
        return text.strip().removeprefix(self.optional_prefix).lstrip()

    def parse(self, text: str) -> list[Call]:
        """Return the calls that make up the text, or none for a reply. Raises ValueError."""
        if not self.tries_to_call(text):
            return []
        calls, rest = [], self._trimmed(text)
        while rest:
            call, rest = self._take_call(rest)
            calls.append(call)
            rest = rest.lstrip().removeprefix(self.separator.strip()).lstrip()
        return calls

    def _take_call(self, text: str) -> tuple[Call, str]:
        if not text.startswith(self.open_tag):
            raise ValueError("text stands outside the calls")
        body = text.removeprefix(self.open_tag).lstrip()
        value, end = strict_json.decode_at(body, 0)
        call = _as_call(value, self.arguments_key)
        if call is None and _as_call(_with_decoded_arguments(value), self.arguments_key):
            raise ValueError(f'"{self.arguments_key}" is a string that holds JSON, not an object')
        if call is None or len(value) > 2:
            raise ValueError(f'a call must hold "name" and "{self.arguments_key}", and no more')
        rest = body[end:].lstrip()
        if not rest.startswith(self.close_tag):
            raise ValueError(f"{self.close_tag} does not follow the call")
        return call, rest.removeprefix(self.close_tag)

    def end_of_first_call(self, text: str) -> int | None:
        """Return where the first closed call ends, once there is one."""
        if self.close_tag:
            before, tag, _ = text.partition(self.close_tag)
            return len(before + tag) if tag else None
        if not self.tries_to_call(text):
            return None
        try:
            return strict_json.decode_at(text, text.index("{"))[1]
        except ValueError:
            return None


def find_calls(text: str) -> list[Call]:
    """Return every JSON object that looks like a call, wherever it stands: the lenient reading."""
    calls, position = [], 0
    while start := _OBJECT_START.search(text, position):
        position = start.start() + 1
        try:
            value, end = strict_json.decode_at(text, start.start())
        except ValueError:
            continue
        value = _with_decoded_arguments(value)
        if call := _as_call(value, "arguments") or _as_call(value, "parameters"):
            calls.append(call)
            position = end
    return calls


def _with_decoded_arguments(value: Any) -> Any:
    """Parse arguments that were written as a JSON string, as OpenAI's API writes them."""
    for key in ("arguments", "parameters"):
        if isinstance(value, dict) and isinstance(value.get(key), str):
            with suppress(ValueError):
                value = value | {key: strict_json.loads(value[key])}
    return value


def _as_call(value: Any, arguments_key: str) -> Call | None:
    if not isinstance(value, dict):
        return None
    name, arguments = value.get("name"), value.get(arguments_key)
    return Call(name, arguments) if isinstance(name, str) and isinstance(arguments, dict) else None
