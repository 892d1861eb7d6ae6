"""How calls are spelled in text: writing them, parsing them, and their grammar."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from feasible_mass.core import strict_json
from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.records import Call, Schema
from feasible_mass.formats.outline import Outline, outline_of_json
from feasible_mass.grammar.notation import with_escaped
from feasible_mass.grammar.tags import WHITESPACE, Grammar, json_value, literal, one_of, sequence

Schemas = Mapping[str, Schema]  # by tool


@dataclass(frozen=True)
class Syntax:
    """Spells a call as a JSON object of a name and arguments, between two tags that may be empty.

    `NotatedSyntax` covers the other spellings.
    """

    writes_json: ClassVar[bool] = True

    name: str
    open_tag: str
    close_tag: str
    separator: str  # between parallel calls
    vllm_parser: str  # empty if vLLM has none
    arguments_key: str = "arguments"
    optional_prefix: str = ""  # a marker that the untuned model may put before its calls
    before: str = ""  # if a turn's calls form one list, the text before and after it
    after: str = ""
    may_end_in_text: bool = False  # plain text may follow the calls
    results_join_the_turn: bool = False  # tool results follow in the same turn, each with a name

    @property
    def is_plain(self) -> bool:
        """Whether each call is a standalone JSON object, and not part of a list."""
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
        """Yield the spellings that revisions of a template use. All parse and are allowed."""
        yield self

    def head(self, tool_name: str) -> str:
        """Return the text of a call before its arguments."""
        opening = self.open_tag + "\n" if self.open_tag and not self.before else ""
        return f'{opening}{{"name": {strict_json.dumps(tool_name)}, "{self.arguments_key}": '

    @property
    def tail(self) -> str:
        return "}" + ("\n" + self.close_tag if self.close_tag and not self.before else "")

    def write(self, calls: list[Call], control_tokens: Collection[str] = ()) -> str:
        """Return the calls as text. A control token inside a value is escaped."""
        blocks = (self.head(c.name) + self._arguments(c, control_tokens) + self.tail for c in calls)
        return self.before + self.separator.join(blocks) + self.after if calls else ""

    def _arguments(self, call: Call, control_tokens: Collection[str]) -> str:
        return with_escaped(strict_json.dumps(call.arguments), control_tokens)

    def turn_grammar(self, schemas: Schemas, rules: CallRules, bounded: bool) -> Grammar:
        """Return the grammar of a turn, given each tool's simple schema.

        A turn is either calls or, under `tool_choice: auto`, a reply with no call in it. xgrammar's
        built-in tool formats allow prose, so a model that never calls would get Z = 1.
        """
        if not schemas:
            return self.reply_grammar()
        turn = one_of(*(self.call_grammar(name, each, bounded) for name, each in schemas.items()))
        if rules.parallel_tool_calls:
            separator = literal(self.separator)
            if bounded and self.writes_json:
                separator = sequence(literal(self.separator.strip()), WHITESPACE)
            turn = sequence(turn, {"type": "star", "content": sequence(separator, turn)})
        if self.before:
            turn = sequence(literal(self.before), turn, literal(self.after))
        if self.may_end_in_text:
            turn = sequence(turn, self.reply_grammar())
        return one_of(turn, self.reply_grammar()) if rules.tool_choice == "auto" else turn

    def call_grammar(self, name: str, simple: Schema, bounded: bool) -> Grammar:
        """Return the grammar of one call. If `bounded`, some whitespace is allowed wherever JSON
        does."""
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
        """Return the Jinja that writes `call`, inside a loop over the calls of a `message`.

        It is added to chat templates that drop calls. A syntax that never needs it returns nothing.
        """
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
        """Return the calls that make up the text, or an empty list for a plain reply.

        Raise ValueError for a malformed call, or text beside one. Some syntaxes need the `schemas`
        to tell a number from a string.
        """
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
        """Return the calls inside the first pair of tags, and the rest of the text."""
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
        """Return where the first call ends, or None if it has not ended yet."""
        if self.close_tag:
            before, tag, _ = text.partition(self.close_tag)
            return len(before + tag) if tag else None
        if not self.tries_to_call(text):
            return None
        try:
            return strict_json.decode_at(text, text.index("{"))[1]
        except ValueError:
            return None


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
