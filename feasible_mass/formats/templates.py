"""Finds out what a chat template does with tools, by rendering probes, and fills what it lacks."""

from dataclasses import dataclass, field, replace
from importlib.resources import files
from typing import TYPE_CHECKING, Any

from jinja2 import TemplateError

from feasible_mass.core.errors import InputError
from feasible_mass.core.notices import notice
from feasible_mass.core.records import Call, Message, Tool
from feasible_mass.data.messages import assistant_turn
from feasible_mass.formats.learned_tools import MARK, Learned, tool_filter
from feasible_mass.formats.syntax import Syntax
from feasible_mass.formats.syntaxes import HERMES, SYNTAXES

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase as Tokenizer

_THINKING_OFF = (
    "{%- if enable_thinking is not defined %}{%- set enable_thinking = false %}{%- endif %}\n"
)
_QUESTION: Message = {"role": "user", "content": "probe question"}
_CALL = Call("probe_tool", {"probe_key": 1})
_PARAMETERS = {"type": "object", "properties": {"probe_key": {"type": "integer"}}}
_TOOLS = [
    {
        "type": "function",
        "function": {"name": _CALL.name, "description": "A probe.", "parameters": _PARAMETERS},
    }
]


@dataclass(frozen=True)
class PromptStyle:
    short: bool = False
    learned: Learned = field(default_factory=dict)  # left out; the other tools are then short
    syntax: Syntax = HERMES  # of a short prompt's calls


FULL = PromptStyle()


def tool_template(tokenizer: "Tokenizer", style: PromptStyle = FULL) -> tuple[str, Syntax]:
    """Return a template that shows the tools, and the syntax in which it writes calls."""
    if style.learned:
        template, syntax = tool_template(tokenizer, replace(style, short=True, learned={}))
        return tool_filter(style.learned) + template, syntax
    if not tokenizer.chat_template:
        raise InputError("its tokenizer has no chat template. Use a chat or instruct model.")
    template = tokenizer.get_chat_template(tools=_TOOLS)
    # A call must open the turn, so thinking is off unless the template's caller asks for it.
    if _prompt(tokenizer, template) != _prompt(tokenizer, template, enable_thinking=False):
        template = _THINKING_OFF + template
    short = style.short and not is_short(template)
    if not short and (own := _syntax_of(tokenizer, template)):
        return template, own
    if not short and _CALL.name in _prompt(tokenizer, template, tools=_TOOLS):
        notice("This model's own form of a call is not supported, so it is asked for Hermes's.")
    system: Message = {"role": "system", "content": "probe system"}
    has_system_role = system["content"] in _render(tokenizer, template, [system, _QUESTION])
    tools = _part("short_tools" if short else "json_tools")
    preamble = _part("tools_preamble").replace("{# the tools #}\n", tools)
    call = "".join(f"{'':16}{{{{- {each} }}}}\n" for each in style.syntax.call_template())
    preamble = preamble.replace("{# a call #}\n", call)
    template = (
        f"{{%- set has_system_role = {str(has_system_role).lower()} %}}\n{preamble}{template}"
    )
    if _syntax_of(tokenizer, template) is None:
        raise InputError("its chat template cannot show plain messages. Use a text chat model.")
    return template, style.syntax


def is_short(template: str) -> bool:
    return _part("short_tools") in template


def tool_prompt_of(template: str) -> str:
    """Return `full`, `short` or `none`."""
    if MARK in template:
        return "none"
    return "short" if is_short(template) else "full"


def lists_tool(tokenizer: "Tokenizer", tool: Tool) -> bool:
    template = tokenizer.chat_template
    return _prompt(tokenizer, template, tools=[tool]) != _prompt(tokenizer, template)


def end_of_turn_id(tokenizer: "Tokenizer") -> int:
    """Return the token with which the template ends a reply. It may differ from `eos`."""
    reply = assistant_turn([], "probe reply")
    rendered = _render(tokenizer, tokenizer.chat_template, [_QUESTION, reply])
    after = tokenizer.encode(rendered.rpartition(reply["content"])[2], add_special_tokens=False)
    added = tokenizer.added_tokens_decoder
    markers = (token for token in after if token in added and added[token].content.strip())
    if (token := next(markers, tokenizer.eos_token_id)) is None:
        raise InputError("its template and tokenizer name no stop token. Use a chat model.")
    return token


def _part(name: str) -> str:
    return (files(__package__) / f"{name}.jinja").read_text(encoding="utf-8")


def _syntax_of(tokenizer: "Tokenizer", template: str) -> Syntax | None:
    prompt = _prompt(tokenizer, template, tools=_TOOLS)
    if _CALL.name not in prompt:
        return None
    answered = _render(tokenizer, template, [_QUESTION, assistant_turn([_CALL])], tools=_TOOLS)
    for syntax in SYNTAXES.values():
        # Without tags of its own, a call must directly follow the prompt, or it has other ones.
        if ("" if syntax.open_tag else prompt) + syntax.write([_CALL]) in answered:
            return syntax
    return None


def _prompt(tokenizer: "Tokenizer", template: str, **options: Any) -> str:
    return _render(tokenizer, template, [_QUESTION], add_generation_prompt=True, **options)


def _render(tokenizer: "Tokenizer", template: str, messages: list[Message], **options: Any) -> str:
    """Return the rendered probe, or an empty text where the template refuses it."""
    try:
        return tokenizer.apply_chat_template(
            messages, chat_template=template, tokenize=False, **options
        )
    except (TemplateError, TypeError):
        return ""
