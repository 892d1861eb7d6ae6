"""How calls are spelled in text: writing them, and reading them back."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from feasible_mass.core import strict_json
from feasible_mass.core.records import Call, Schema
from feasible_mass.formats.outline import Outline, outline_of_json
from feasible_mass.grammar.tags import WHITESPACE, Grammar, json_value, literal, sequence

Schemas = Mapping[str, Schema]  # by tool


@dataclass(frozen=True)
class Syntax:
    """A call is a JSON object of a name and arguments, between two tags that may be empty.
    Subclasses spell calls in other ways."""

    writes_json: ClassVar[bool] = True  # each call is such an object

    name: str
    open_tag: str
    close_tag: str
    arguments_key: str
    separator: str
    vllm_parser: str
    optional_prefix: str = ""  # a marker that the untuned model may put before its calls
    before: str = ""  # where a turn's calls form a list, the text around it
    after: str = ""
    may_end_in_text: bool = False  # its models say what they are doing after their calls
    results_join_the_turn: bool = False  # its templates put them behind the calls, each by name

    @property
    def is_plain(self) -> bool:
        """Say whether a turn is JSON objects that each stand alone."""
        return self.writes_json and not self.before

    @property
    def tags(self) -> tuple[str, ...]:
        """The markers in a call, which a tokenizer may have as control tokens."""
        return tuple(filter(None, (self.open_tag, self.close_tag)))

    @property
    def opening(self) -> str:
        """The text before the first tool's name."""
        return self.before + self.head("?").partition("?")[0]

    def variants(self) -> Iterator[Self]:
        """Yield the spellings of a family's templates. All are read and allowed alike."""
        yield self

    def head(self, tool_name: str) -> str:
        opening = self.open_tag + "\n" if self.open_tag and not self.before else ""
        return f'{opening}{{"name": {strict_json.dumps(tool_name)}, "{self.arguments_key}": '

    @property
    def tail(self) -> str:
        return "}" + ("\n" + self.close_tag if self.close_tag and not self.before else "")

    def write(self, calls: list[Call], control_tokens: Collection[str] = ()) -> str:
        """Where a value quotes one of the `control_tokens`, that is escaped so as to stay text."""
        blocks = (self.head(c.name) + self._arguments(c, control_tokens) + self.tail for c in calls)
        return self.before + self.separator.join(blocks) + self.after if calls else ""

    def _arguments(self, call: Call, control_tokens: Collection[str]) -> str:
        return with_escaped(strict_json.dumps(call.arguments), control_tokens)

    def call_grammar(self, name: str, simple: Schema, bounded: bool) -> Grammar:
        """Return the grammar of one call to the tool, whose arguments fit the simple schema."""
        arguments = json_value(simple, bounded)
        if not bounded:
            return sequence(literal(self.head(name)), arguments, literal(self.tail))
        head = ["{", '"name"', ":", strict_json.dumps(name), ",", f'"{self.arguments_key}"', ":"]
        parts = [*map(literal, head), arguments, literal("}")]
        if self.open_tag and not self.before:
            parts = [literal(self.open_tag), *parts, literal(self.close_tag)]
        return sequence(*[each for part in parts for each in (WHITESPACE, part)][1:])

    def reply_grammar(self) -> Grammar:
        """Return the grammar of any text that does not try to call."""
        if self.open_tag:
            return {"type": "any_text", "excludes": list(self.tags)}
        return {"type": "regex", "pattern": r"(\s*[^{\s][\s\S]*)?"}

    def call_template(self) -> list[str]:
        """Return the Jinja expressions or blocks that write `call`, in a loop over a `message`'s
        calls. A syntax that only its own templates write has none."""
        opening, _, middle = self.head("?").partition('"?"')
        return self._in_a_turn(
            f"{opening!r} + call['name'] | tojson + {middle!r}",
            "call['arguments'] if call['arguments'] is string else call['arguments'] | tojson",
            repr(self.tail),
        )

    def _in_a_turn(self, *call: str) -> list[str]:
        lead = rf"('\n' if message['content'] else '') if loop.first else {self.separator!r}"
        if self.separator == "\n":
            lead = r"'\n' if message['content'] or not loop.first else ''"
        if not self.before:
            return [lead, *call]
        return [lead, f"{self.before!r} * loop.first", *call, f"{self.after!r} * loop.last"]

    def tries_to_call(self, text: str) -> bool:
        if self.open_tag:
            return any(tag and tag in text for tag in (self.open_tag, self.close_tag))
        return self._trimmed(text).startswith("{")

    def _trimmed(self, text: str) -> str:
        return text.strip().removeprefix(self.optional_prefix).lstrip()

    def parse(self, text: str, schemas: Schemas | None = None) -> list[Call]:
        """Return the calls that make up the text, or none for a reply. Raises ValueError.
        Some syntaxes need the `schemas` to tell a number from a string."""
        if not self.tries_to_call(text):
            return []
        calls: list[Call] = []
        rest = self._trimmed(text)
        while rest:
            if calls and self.may_end_in_text and not self.tries_to_call(rest):
                break
            if not rest.startswith(self.open_tag):
                raise ValueError("text stands outside the calls")
            taken, rest = self._take_calls(rest, schemas or {})
            calls += taken
            rest = rest.lstrip().removeprefix(self.separator.strip()).lstrip()
        return calls

    def _take_calls(self, text: str, schemas: Schemas) -> tuple[list[Call], str]:
        """Return what stands between the tags with which the text begins, and the rest."""
        body = text.removeprefix(self.open_tag).lstrip()
        value, end = strict_json.decode_at(body, 0)
        is_a_list = self.before and value and isinstance(value, list)
        calls = list(map(self._call_of, value if is_a_list else [value]))
        rest = body[end:].lstrip()
        if not rest.startswith(self.close_tag):
            raise ValueError(f"{self.close_tag} does not follow the call")
        return calls, rest.removeprefix(self.close_tag)

    def _call_of(self, value: Any) -> Call:
        call = as_call(value, self.arguments_key)
        if call is None and as_call(with_decoded_arguments(value), self.arguments_key):
            raise ValueError(f'"{self.arguments_key}" is a string that holds JSON, not an object')
        if call is None or len(value) > 2:
            raise ValueError(f'a call must hold "name" and "{self.arguments_key}", and no more')
        return call

    def outline(self, text: str) -> Outline:
        return outline_of_json(text, self.close_tag, self.open_tag)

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


def with_escaped(quoted: str, control_tokens: Collection[str]) -> str:
    for control in control_tokens:
        quoted = quoted.replace(control, f"\\u{ord(control[0]):04x}{control[1:]}")
    return quoted


def with_decoded_arguments(value: Any) -> Any:
    """Parse arguments that were written as a JSON string, as OpenAI's API writes them."""
    for key in ("arguments", "parameters"):
        if isinstance(value, dict) and isinstance(value.get(key), str):
            with suppress(ValueError):
                value = value | {key: strict_json.loads(value[key])}
    return value


def as_call(value: Any, arguments_key: str) -> Call | None:
    if not isinstance(value, dict):
        return None
    name, arguments = value.get("name"), value.get(arguments_key)
    return Call(name, arguments) if isinstance(name, str) and isinstance(arguments, dict) else None
