"""Finds out what a chat template does, by rendering small conversations."""

from dataclasses import dataclass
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
_TELLING_CALLS = [Call(CALL.name, {"probe_key": each}) for each in ("a", True, None, ["a", None])]


@dataclass(frozen=True)
class Probe:
    tokenizer: "Tokenizer"
    template: str

    def render(self, *messages: Any, **options: Any) -> str:
        """Return the conversation, or an empty text where the template refuses it."""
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
        """Return the syntax in which it writes calls, in the variant that comes nearest."""
        if not self.shows_tools:
            return None
        prompt, answered = self.prompt(tools=TOOLS), self.answered()
        for syntax in SYNTAXES.values():
            # Without tags of its own, a call must directly follow the prompt, or it has other ones.
            if ("" if syntax.open_tag else prompt) + syntax.write([CALL]) in answered:
                return max(syntax.variants(), key=self._likeness)
        return None

    def _likeness(self, syntax: Syntax) -> int:
        return sum(syntax.write([call]) in self.answered(call) for call in _TELLING_CALLS)

    def marker_after(self, rendered: str, text: str) -> int | None:
        """Return the first added token that follows the text."""
        after = self.tokenizer.encode(rendered.rpartition(text)[2], add_special_tokens=False)
        added = self.tokenizer.added_tokens_decoder
        return next((each for each in after if each in added and added[each].content.strip()), None)
