"""One object makes the prompt, the training target, the grammar and the parser, so they agree.

Tests hold it to five laws:

- The prompt is what the saved tokenizer's `apply_chat_template` gives. It names every offered tool
  that the adapter has not learned, and only the template writes control tokens.
- A training row begins with that prompt, token for token.
- Parsing the target gives the calls back.
- The grammar accepts the target's tokens, and then the stop token that training ends on.
- With `history_as_targets`, the next turn's prompt begins with this turn's prompt and target, so a
  conversation is one training row and one cache. Some templates break this law, such as those that
  drop an earlier turn's empty thought. So does a call in tool tokens, which history has in plain
  ones, as every other runtime would.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from jinja2 import TemplateError

from feasible_mass.core import strict_json
from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.errors import InputError, LimitError, notice_once, some_of
from feasible_mass.core.files import Omitted, Stored
from feasible_mass.core.records import Call, Example, Json, KeyOrder, Message, Schema, Tool
from feasible_mass.formats.learned_tools import learned_schemas, with_learned_schemas
from feasible_mass.formats.probes import Thought
from feasible_mass.formats.syntax import Syntax
from feasible_mass.formats.syntaxes import HERMES
from feasible_mass.formats.templates import (
    FULL,
    PromptStyle,
    end_of_calls_id,
    end_of_turn_id,
    tool_prompt_of,
    tool_template,
)
from feasible_mass.formats.token_text import CUT, TokenText, with_cuts
from feasible_mass.formats.tool_tokens import Piece, encode_pieces, pieces_of
from feasible_mass.grammar.grounding.arguments import with_text_at_names
from feasible_mass.grammar.grounding.cursor import Cursor
from feasible_mass.grammar.grounding.names import in_order_of_mention, with_names
from feasible_mass.grammar.grounding.sources import Grounding
from feasible_mass.grammar.schema.respelling import canonical_arguments, canonical_text
from feasible_mass.grammar.schema.simple import simplified
from feasible_mass.grammar.tags import Grammar, form_grammar, in_any_order

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase as Tokenizer


MOST_CHARACTERS = 2**20  # a tokenizer needs several hundred bytes of memory for each
_SLICE = 2**14  # characters


class CallFormatRecord(Stored):
    format_version: int = 1
    syntax: str = HERMES.name
    stop_token_ids: list[int] = []
    chat_template: Omitted[str] = None


@dataclass(frozen=True, eq=False)
class CallFormat:
    tokenizer: "Tokenizer"
    syntax: Syntax
    stop_ids: tuple[int, ...]  # any of them ends a turn; training ends on the first
    bounded_whitespace: bool = False  # otherwise spacing is fixed to that of `json.dumps`
    key_order: KeyOrder = "schema"  # in the grammar
    call_stop_id: int | None = None  # the stop token after calls, if it differs
    thought: Thought | None = None  # set if the model thinks before it answers
    template_arguments: Json = field(default_factory=dict)  # a request's own
    learned: dict[str, Schema] = field(default_factory=dict)  # a specialist's tools
    # By their text. With them, a target has its arguments in the order of mention.
    tool_tokens: dict[str, int] = field(default_factory=dict)
    history_as_targets: bool = False  # earlier turns have the text that the model would write

    @classmethod
    def of(
        cls,
        tokenizer: "Tokenizer",
        other_stop_ids: Iterable[int] = (),
        style: PromptStyle = FULL,
    ) -> Self:
        """Return the tokenizer's call format. Its chat template is extended in place if needed."""
        tokenizer.chat_template, syntax = tool_template(tokenizer, style)
        after_calls = end_of_calls_id(tokenizer, syntax)
        ends = [end_of_turn_id(tokenizer), after_calls, tokenizer.eos_token_id, *other_stop_ids]
        stop_ids = tuple(each for each in dict.fromkeys(ends) if each is not None)
        learned = {name: spellings[0] for name, spellings in style.learned.items()}
        return cls(tokenizer, syntax, stop_ids, call_stop_id=after_calls, learned=learned)

    def record(self) -> CallFormatRecord:
        return CallFormatRecord(syntax=self.syntax.name, stop_token_ids=list(self.stop_ids))

    @property
    def tool_prompt(self) -> str:
        return tool_prompt_of(self.tokenizer.chat_template)

    def notice_unlearned(self, examples: Iterable[Example], model: str = "The adapter") -> None:
        """Name the offered tools that a specialist's prompt has to list."""
        if self.tool_prompt != "none":
            return
        listed = (tool for example in examples for tool in self._listed(example.tools))
        if names := list(dict.fromkeys(repr(tool["function"]["name"]) for tool in listed)):
            notice_once(
                f"{model} has not learned {some_of(names)}, or not with this schema, so the "
                "prompt lists them in the short form. Expect worse calls until it is trained on "
                "examples that call them."
            )

    def _listed(self, tools: list[Tool]) -> list[Tool]:
        known = learned_schemas(tools, self.learned)
        return [tool for tool in tools if tool["function"]["name"] not in known]

    def is_respelled(self, example: Example) -> bool:
        """Return whether a learned tool is offered with a differently spelled schema."""
        known = learned_schemas(example.tools, self.learned)
        return any(example.schemas[name] != self.learned[name] for name in known)

    @cached_property
    def control_tokens(self) -> dict[int, str]:
        """Tokens that mark structure, and so are forbidden inside a string."""
        return {
            index: token.content
            for index, token in self.tokenizer.added_tokens_decoder.items()
            if token.special
            or token.content in self.syntax.tags
            or re.fullmatch(r"<\|.+\|>", token.content)
        }

    @property
    def tag_ids(self) -> list[int]:
        """The control tokens that calls are made of."""
        return [index for index, text in self.control_tokens.items() if text in self.syntax.tags]

    @property
    def hidden_ids(self) -> list[int]:
        """The other control tokens, which no grammar allows."""
        return [at for at, text in self.control_tokens.items() if text not in self.syntax.tags]

    @cached_property
    def token_text(self) -> TokenText:
        return TokenText(self.tokenizer)

    @cached_property
    def _markers(self) -> set[str]:
        """The control tokens, and other added tokens that the template writes, such as
        `<think>`."""
        added = (token.content for token in self.tokenizer.added_tokens_decoder.values())
        template = self.tokenizer.chat_template
        written = (each for each in added if each.startswith(("<", "[")) and each in template)
        return {*self.control_tokens.values(), *written}

    def prompt_ids(self, example: Example) -> list[int]:
        """Render and encode the prompt. A control token spelled in a message is encoded as text."""
        first, *rest = self._prompt_pieces(example)
        ids = self.tokenizer.encode(first, add_special_tokens=False, verbose=False)
        return ids + [token for piece in rest for token in self.encode_continuation(piece)]

    def prompt(self, example: Example) -> str:
        return "".join(self._prompt_pieces(example))

    def has_more_tokens(self, example: Example, most: int) -> bool:
        """Return whether the conversation is far over `most` tokens, without rendering it.

        A short one is not encoded at all. A long one is encoded in slices, and only as far as
        needed, because encoding all of it could take hundreds of megabytes.
        """
        text, count = strict_json.dumps([example.turns, self._listed(example.tools)]), 0
        for at in range(0, len(text), _SLICE) if len(text) > 4 * most else ():
            count += len(self.tokenizer.encode(text[at : at + _SLICE], verbose=False))
            if count > 4 * most:  # JSON takes more tokens than a template's own layout
                return True
        return False

    def _history(self, example: Example) -> list[Message]:
        """Return the messages as the prompt shows them."""
        example = with_learned_schemas(example, self.learned)
        messages = list(example.messages)
        for at, message in enumerate(example.messages if self.history_as_targets else ()):
            if not (sent := message.get("tool_calls")):
                if message["role"] == "assistant" and message["content"].strip():
                    messages[at] = message | {"content": message["content"].strip()}
                continue
            calls = [Call(**each["function"]) for each in sent]
            turn = replace(example, messages=example.messages[:at], calls=calls)
            calls = _as_written(turn)
            if self.tool_tokens:
                calls = [in_order_of_mention(call, turn) for call in calls]
            pairs = zip(sent, calls, strict=True)
            written: Any = [each | {"function": vars(call)} for each, call in pairs]
            messages[at] = message | {"content": "", "tool_calls": written}
        return messages

    def _prompt_pieces(self, example: Example) -> list[str]:
        """Return the prompt's text, split inside each control token that a message spells."""
        shown = self._history(example), self._listed(example.tools)
        messages, tools, arguments = with_cuts([*shown, self.template_arguments], self._markers)
        try:
            text = self.tokenizer.apply_chat_template(
                messages,
                tools=tools or None,
                add_generation_prompt=True,
                tokenize=False,
                **arguments | dict(self.thought.switch if self.thought else ()),
            )
        except (TemplateError, TypeError) as error:
            raise InputError(
                f"{example.source}: the model's chat template refuses this conversation "
                f"({error}). Change or remove the record."
            ) from None
        for number, message in enumerate(messages[1:], 2):
            if message["role"] == "system" and message["content"].strip() not in text:
                raise InputError(
                    f"{example.source}: the model's chat template leaves out message {number}, a "
                    "system message that is not the first. Move it to the start, or make it a "
                    "user message."
                )
        reference = example.text + strict_json.dumps([call.arguments for call in example.calls])
        if len(text) + len(reference) > MOST_CHARACTERS:
            raise LimitError(
                f"{example.source}: its {len(text) + len(reference)} characters are past the limit "
                f"of {MOST_CHARACTERS}. Shorten or remove the record."
            )
        if self.thought and not self.thought.is_open_in(text):
            text += self.thought.opening
        return text.split(CUT)

    def closed_thought(self, token_ids: list[int]) -> list[int]:
        """Return a thought's tokens up to the start of the answer, closing it if it is
        unfinished."""
        thought = self.thought
        assert thought
        token_ids = token_ids[:-1] if token_ids[-1] in self.stop_ids else token_ids
        _, tag, written = self.text(token_ids).partition(thought.close_tag)
        closing = f"\n{thought.close_tag}{thought.joint}"
        rest = thought.joint.removeprefix(written) if tag else closing
        return [*token_ids, *self.encode_continuation(rest)]

    def target_ids(self, example: Example) -> list[int]:
        """Return the reference turn, up to and including the stop token."""
        if example.calls and self.tool_tokens:
            pieces = self.pieces(example, lambda opening: opening.text in self.tool_tokens)
            return [*encode_pieces(pieces, self.tool_tokens, self.tokenizer), self.stop_ids[0]]
        if example.calls:
            written = self.syntax.write(self._calls(example), self.control_tokens.values())
            return [*self.encode_continuation(written), self.call_stop_id or self.stop_ids[0]]
        form = example.form
        text = canonical_text(example.text, form.json_schema) if form else example.text.strip()
        return [*self.encode_continuation(text, split_special_tokens=True), self.stop_ids[0]]

    def pieces(self, example: Example, has_a_token: Callable[[Piece], bool]) -> Iterator[Piece]:
        """Yield the reference's calls in pieces, as a model with tool tokens writes them."""
        calls = [in_order_of_mention(call, example) for call in self._calls(example)]
        known = learned_schemas(example.tools, self.learned)
        return pieces_of(calls, self.syntax, known, self.control_tokens.values(), has_a_token)

    def grammar(self, example: Example, rules: CallRules, named: Iterable[str] = ()) -> Grammar:
        """Return the grammar of the example's turn. A tool that no call fits is left out.

        An argument takes any string if it has a catalogue, or is among the `named`.
        """
        if example.form:
            grammar = form_grammar(example.form, self.bounded_whitespace)
        else:
            names, simples = dict.fromkeys([*example.catalogs, *named], True), {}
            schemas = example.schemas | learned_schemas(example.tools, self.learned)
            for tool, schema in schemas.items():
                if simple := simplified(schema).schema:
                    simples[tool] = with_text_at_names(tool, simple, names)
            grammar = self.syntax.turn_grammar(simples, rules, self.bounded_whitespace)
        return in_any_order(grammar) if self.key_order == "any" else grammar

    def cursor(self, grounding: Grounding) -> Cursor:
        self.check_can_ground()
        return Cursor.start(grounding, self.syntax.before or self.syntax.open_tag)

    def check_can_ground(self) -> None:
        if not self.syntax.writes_json:
            raise InputError(
                f"catalogues and spans need JSON, and this model writes {self.syntax.name}. "
                "Train, compare or serve it with --call_syntax hermes."
            )

    def check_can_write(self, example: Example) -> None:
        """Refuse a reference that would parse back as different calls. That never happens in
        JSON."""
        if self.syntax.writes_json or not example.calls:
            return
        target = self.target_ids(example)[:-1]
        with suppress(ValueError):
            parsed = self.syntax.parse(self.text(target), example.schemas)
            if parsed == self._calls(example) and set(self.hidden_ids).isdisjoint(target):
                return
        raise InputError(
            f"{example.source}: the syntax {self.syntax.name} cannot write this call, since a "
            "string holds one of its tags or looks like another value. Change or remove the "
            "record, or pass --call_syntax hermes."
        )

    def opening(self, example: Example) -> list[int]:
        """Return the tokens that every call, or every JSON object, begins with. There are none
        with tool tokens, since one of those may hold both the opening and the name."""
        if not example.form:
            return [] if self.tool_tokens else self.encode_continuation(self.syntax.opening)
        is_object = (example.form.json_schema or {}).get("type") == "object"
        return self.encode_continuation('{"') if is_object else []

    def text(self, token_ids: list[int]) -> str:
        """Decode the tokens, without a final stop token. Other control tokens are kept."""
        if token_ids and token_ids[-1] in self.stop_ids:
            token_ids = token_ids[:-1]
        return self.tokenizer.decode(token_ids, clean_up_tokenization_spaces=False)

    def encode_continuation(self, text: str, **options: bool) -> list[int]:
        """Encode text that follows other text, without the space that SentencePiece would add."""
        if len(text) > MOST_CHARACTERS:
            raise LimitError(
                f"a reference is past the limit of {MOST_CHARACTERS} characters. Shorten it."
            )
        line_break = self.tokenizer.encode("\n", add_special_tokens=False)
        ids = self.tokenizer.encode("\n" + text, add_special_tokens=False, verbose=False, **options)
        return ids[len(line_break) :]

    def _calls(self, example: Example) -> list[Call]:
        """Return the reference's calls as they are written."""
        learned = with_learned_schemas(replace(example, messages=[]), self.learned)
        return _as_written(replace(learned, messages=example.messages))


def _as_written(example: Example) -> list[Call]:
    """Return the reference's calls with keys in the schema's order, and names in place of ids."""
    schemas = example.schemas
    calls = [
        Call(c.name, canonical_arguments(c.arguments, schemas.get(c.name, {})))
        for c in example.calls
    ]
    return with_names(calls, example)


def rendering_fault(example: Example, error: InputError) -> tuple[str, str]:
    """Return the kind of finding, and its reason, for an error from `CallFormat.prompt`."""
    kind = "too_long" if isinstance(error, LimitError) else "refused_by_template"
    return kind, str(error).removeprefix(f"{example.source}: ")
