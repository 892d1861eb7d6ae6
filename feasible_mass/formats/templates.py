"""Extends a chat template so that it shows tools and calls.

A template with a known call syntax keeps it. If it drops calls from the history, takes tools from
the system message, or wants each result named, a few lines of Jinja are put in front of it. Any
other template gets a preamble that lists the tools and shows a Hermes call. So does the short
prompt, which lists the tools as an outline. The result is saved with the adapter.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from importlib.resources import files
from typing import TYPE_CHECKING

from feasible_mass.core.errors import InputError, notice
from feasible_mass.core.records import Message
from feasible_mass.data.messages import assistant_turn
from feasible_mass.formats.learned_tools import MARK, Learned, tool_filter
from feasible_mass.formats.probes import CALL, QUESTION, TOOLS, Probe, with_thinking_off
from feasible_mass.formats.syntax import Syntax
from feasible_mass.formats.syntaxes import HERMES, SYNTAXES

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase as Tokenizer

UNSUPPORTED = "unsupported"  # in place of a syntax's name
_SYSTEM: Message = {"role": "system", "content": "probe system"}


@dataclass(frozen=True)
class PromptStyle:
    short: bool = False
    learned: Learned = field(default_factory=dict)  # not listed; other tools get the short form
    syntax: Syntax = HERMES  # used if the model does not keep its own
    keeps: Callable[[Syntax], bool] = lambda _: True  # whether it may keep this one
    is_bare: bool = False  # a specialist's prompt, without the model's stock system text
    is_trained: bool = False  # an adapter was trained on this template, so it must not change


FULL = PromptStyle()


def tool_template(tokenizer: "Tokenizer", style: PromptStyle = FULL) -> tuple[str, Syntax]:
    """Return a template that shows the tools, and the syntax in which it writes calls."""
    if style.learned:
        template, syntax = tool_template(tokenizer, replace(style, short=True, learned={}))
        template = tool_filter(style.learned) + template
        if style.is_bare:
            template = _without_stock_text(Probe(tokenizer, template))
        return template, syntax
    if not tokenizer.chat_template:
        raise InputError("its tokenizer has no chat template. Use a chat or instruct model.")
    probe = Probe(tokenizer, tokenizer.get_chat_template(tools=TOOLS))
    probe = replace(probe, template=with_thinking_off(probe, closes=not style.is_trained))
    if not (short := style.short and not is_short(probe.template)):
        own = (completed := _completed(probe)).syntax()
        if own and (style.is_trained or style.keeps(own)):
            return completed.template, own
        if not own and probe.shows_tools:
            notice("This model's own call syntax is not supported, so it is asked to use Hermes's.")
    has_system_role = _SYSTEM["content"] in probe.render(_SYSTEM, QUESTION)
    tools = _part("short_tools" if short else "json_tools")
    preamble = _with_calls("tools_preamble", style.syntax).replace("{# the tools #}\n", tools)
    switch = f"{{%- set has_system_role = {str(has_system_role).lower()} %}}\n"
    if (probe := _prefixed(switch + preamble, probe)).syntax() is None:
        raise InputError("its chat template cannot show plain messages. Use a text chat model.")
    return probe.template, style.syntax


def _without_stock_text(probe: Probe) -> str:
    """Return the template without the system turn that it writes where the messages have none."""
    reply, later = assistant_turn([], "probe reply"), {"role": "user", "content": "probe later"}
    rendered = probe.render(QUESTION, reply, later)
    end = probe.marker_after(rendered, reply["content"])
    if end is None or "strftime_now" in probe.template:  # the text would change with the date
        return probe.template
    between = rendered.partition(reply["content"])[2].partition(later["content"])[0]
    header = between.partition(probe.tokenizer.convert_ids_to_tokens(end))[2].lstrip()
    before = rendered.partition(QUESTION["content"])[0]
    bos = probe.tokenizer.bos_token or ""
    kept = bos if before.startswith(bos) and not header.startswith(bos) else ""
    if not header or not before.endswith(header) or before == kept + header:
        return probe.template
    front, last_line, own = probe.template.partition(_last_line_of_preamble())
    own = own.removesuffix("\n")  # as Jinja does at the end of a template
    stock, bare = (json.dumps(each, ensure_ascii=False) for each in (before, kept + header))
    return (
        f"{front}{last_line}{{%- set whole_prompt %}}\n{own}{{% endset %}}\n"
        f"{{%- set stock_text = {stock} %}}\n"
        f"{{{{- {bare} + whole_prompt[stock_text | length:] "
        "if whole_prompt.startswith(stock_text) else whole_prompt }}"
    )


def _last_line_of_preamble() -> str:
    return _part("tools_preamble").splitlines(keepends=True)[-1]


def _completed(probe: Probe) -> Probe:
    """Return the template with the additions that its own syntax needs, if that syntax is known."""
    completed = probe
    if not probe.shows_tools and CALL.name in probe.render(_SYSTEM | {"tools": CALL.name}):
        completed = _prefixed(_part("tools_in_system"), probe)
    if completed.shows_tools and completed.drops_calls and (meant := _meant_syntax(completed)):
        completed = _prefixed(_with_calls("calls_as_text", meant), completed)
    if not (syntax := completed.syntax()):
        return probe
    if syntax.results_join_the_turn and _part("named_results") not in probe.template:
        return _prefixed(_part("named_results"), completed)
    return completed


def _meant_syntax(probe: Probe) -> Syntax | None:
    """Return the syntax whose tag the prompt shows, or else the vocabulary has."""
    known = [each for each in SYNTAXES.values() if each.open_tag and each.call_template()]
    places = probe.prompt(tools=TOOLS), probe.tokenizer.get_added_vocab()
    return next((each for place in places for each in known if each.open_tag in place), None)


def displaced_syntax(tokenizer: "Tokenizer", used: Syntax) -> str | None:
    """Return the name of the model's own syntax, if its prompt asks for a different one."""
    if not (template := tokenizer.chat_template.partition(_last_line_of_preamble())[2]):
        return None
    probe = _completed(Probe(tokenizer, template))
    if own := probe.syntax():
        return None if own.name == used.name else own.name
    return UNSUPPORTED if probe.shows_tools else None


def is_short(template: str) -> bool:
    return _part("short_tools") in template


def tool_prompt_of(template: str) -> str:
    """Return `full`, `short` or `none`."""
    if MARK in template:
        return "none"
    return "short" if is_short(template) else "full"


def end_of_turn_id(tokenizer: "Tokenizer") -> int:
    """Return the token with which the template ends a reply. It may differ from `eos`."""
    probe, reply = Probe(tokenizer, tokenizer.chat_template), assistant_turn([], "probe reply")
    token = probe.marker_after(probe.render(QUESTION, reply), reply["content"])
    if (token := tokenizer.eos_token_id if token is None else token) is None:
        raise InputError("its template and tokenizer name no stop token. Use a chat model.")
    return token


def end_of_calls_id(tokenizer: "Tokenizer", syntax: Syntax) -> int | None:
    """Return the token that follows calls that are not JSON. In Gemma it opens their results."""
    if syntax.writes_json:
        return None
    probe = Probe(tokenizer, tokenizer.chat_template)
    return probe.marker_after(probe.answered(), syntax.write([CALL]))


def _part(name: str) -> str:
    return (files(__package__) / f"{name}.jinja").read_text(encoding="utf-8")


def _with_calls(part: str, syntax: Syntax) -> str:
    lines = (
        each if each.startswith("{%") else f"{{{{- {each} }}}}" for each in syntax.call_template()
    )
    return _part(part).replace("{# a call #}\n", "".join(f"{'':16}{each}\n" for each in lines))


def _prefixed(front: str, probe: Probe) -> Probe:
    return replace(probe, template=front + probe.template)
