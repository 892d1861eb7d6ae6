"""Finds out how a chat template writes calls and thoughts, by rendering small conversations."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from jinja2 import TemplateError

from feasible_mass.core.records import Call, Message
from feasible_mass.data.messages import assistant_turn
from feasible_mass.formats.syntax import Syntax
from feasible_mass.formats.syntaxes import SYNTAXES

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase as Tokenizer

QUESTION: Message = {"role": "user", "content": "probe question"}
CALL = Call("probe_tool", {"probe_key": 1})
_PARAMETERS = {"type": "object", "properties": {"probe_key": {"type": "integer"}}}
TOOLS = [
    {
        "type": "function",
        "function": {"name": CALL.name, "description": "A probe.", "parameters": _PARAMETERS},
    }
]
_VARIANT_CALLS = [Call(CALL.name, {"probe_key": each}) for each in ("a", True, None, ["a", None])]
_THINKING_OFF = (
    "{%- if enable_thinking is not defined %}{%- set enable_thinking = false %}{%- endif %}\n"
)
_ALWAYS_THINKS = "{#- The template above always opens a thought. This leaves it empty. #}"


@dataclass(frozen=True)
class Probe:
    tokenizer: "Tokenizer"
    template: str

    def render(self, *messages: Any, **options: Any) -> str:
        """Return the rendered conversation, or an empty string if the template refuses it."""
        try:
            return self.tokenizer.apply_chat_template(
                list(messages), chat_template=self.template, tokenize=False, **options
            )
        except (TemplateError, TypeError):
            return ""

    def prompt(self, **options: Any) -> str:
        return self.render(QUESTION, add_generation_prompt=True, **options)

    def answered(self, call: Call = CALL) -> str:
        return self.render(QUESTION, assistant_turn([call]), tools=TOOLS)

    @property
    def shows_tools(self) -> bool:
        return CALL.name in self.prompt(tools=TOOLS)

    @property
    def drops_calls(self) -> bool:
        _, question, answer = self.answered().partition(QUESTION["content"])
        return bool(question) and CALL.name not in answer

    def syntax(self) -> Syntax | None:
        """Return the closest variant of the template's call syntax, or None if it is unknown."""
        if not self.shows_tools:
            return None
        prompt, answered = self.prompt(tools=TOOLS), self.answered()
        for syntax in SYNTAXES.values():
            # A call without tags must directly follow the prompt, or it may be inside unknown tags.
            if ("" if syntax.open_tag else prompt) + syntax.write([CALL]) in answered:
                return max(syntax.variants(), key=self._likeness)
        return None

    def _likeness(self, syntax: Syntax) -> int:
        return sum(syntax.write([call]) in self.answered(call) for call in _VARIANT_CALLS)

    def marker_after(self, rendered: str, text: str) -> int | None:
        """Return the first added token that follows the text."""
        after = self.tokenizer.encode(rendered.rpartition(text)[2], add_special_tokens=False)
        added = self.tokenizer.added_tokens_decoder
        return next((each for each in after if each in added and added[each].content.strip()), None)


@dataclass(frozen=True)
class Thought:
    """How a reasoning model marks the thought before its answer.

    A thought is decoded once without a grammar, and then becomes part of the prompt.
    """

    opening: str
    close_tag: str
    joint: str  # between the tag and the answer
    switch: tuple[tuple[str, object], ...] = (("enable_thinking", True),)  # template arguments
    max_tokens: int = 0

    def is_open_in(self, prompt: str) -> bool:
        return prompt.rstrip().endswith(self.opening.strip())


_THOUGHTS = (
    Thought("<think>\n", "</think>", "\n\n"),
    Thought("<|channel>thought\n", "<channel|>", ""),
    Thought("[THINK]", "[/THINK]", "", (("reasoning_effort", "high"),)),
)


def thought_of(probe: Probe) -> Thought | None:
    """Return how the model marks a thought, if its template or its vocabulary shows that."""
    reply = assistant_turn([], "probe reply")
    answered = probe.render(QUESTION, reply | {"reasoning_content": "-"}, enable_thinking=True)
    texts = probe.prompt(enable_thinking=False), answered.rpartition(reply["content"])[0]
    for thought in _THOUGHTS:
        tag = thought.close_tag
        if tag in probe.template or tag in probe.tokenizer.get_added_vocab():
            joints = (text.rpartition(tag)[2] for text in texts if text.rstrip().endswith(tag))
            return replace(thought, joint=next(joints, thought.joint))
    return None


def with_thinking_off(probe: Probe, closes: bool) -> str:
    """Return a template whose prompt opens no thought unless `enable_thinking` is passed.

    If the template always opens one and `closes` is set, Jinja is appended that closes it.
    """
    template, prompt = probe.template, probe.prompt(enable_thinking=False)
    if probe.prompt() != prompt:
        template = _THINKING_OFF + template
    if closes and any(each.is_open_in(prompt) for each in _THOUGHTS):
        thought = thought_of(probe) or _THOUGHTS[0]
        closing = ("\n" if prompt.endswith("\n") else "") + thought.close_tag + thought.joint
        template += (
            f"\n{_ALWAYS_THINKS}\n{{%- if add_generation_prompt and not enable_thinking %}}"
            f"{{{{- {closing!r} }}}}{{%- endif %}}"
        )
    return template


def always_thinks(template: str) -> bool:
    return _ALWAYS_THINKS in template


def split_thought(text: str) -> tuple[str | None, str]:
    """Split another program's output into its thought, if any, and the rest. The opening tag may be
    missing, because the prompt can contain it."""
    for each in _THOUGHTS:
        thought, tag, rest = text.partition(each.close_tag)
        opening = each.opening.strip()
        if tag and (thought.lstrip().startswith(opening) or not _may_quote_the_tag(thought)):
            return thought.strip().removeprefix(opening).strip(), rest.lstrip()
    return None, text


def _may_quote_the_tag(before: str) -> bool:
    """Return whether the text starts like a call or like JSON, so the tag may be inside a value."""
    tags = (each.open_tag for each in SYNTAXES.values() if each.open_tag)
    return before.lstrip().startswith(("{", "[{", *tags))
