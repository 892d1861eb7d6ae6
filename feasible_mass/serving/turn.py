"""A request as the decoder's task: which calls and replies its grammar allows."""

from dataclasses import dataclass, field
from typing import Any

from feasible_mass.core.call_rules import CallRules, RequestedRules
from feasible_mass.core.errors import InputError, abridged
from feasible_mass.core.records import AnswerForm, Tool
from feasible_mass.data.parts import kind_of
from feasible_mass.data.request_settings import choosable_tools
from feasible_mass.evaluate.task import Choices, Task
from feasible_mass.serving.reply import new_turn_id


def read_choices(
    choice: Any, parallel: bool | None, own: CallRules, tools: list[Tool], form: AnswerForm | None
) -> tuple[Choices, CallRules]:
    """Read a request's `tool_choice` and `parallel_tool_calls`. `own` are the server's rules."""
    kind = choice if choice is None or isinstance(choice, str) else kind_of(choice)
    if kind not in (None, "none", "auto", "required") and not (
        isinstance(choice, dict) and kind in ("function", "allowed_tools")
    ):
        raise InputError(
            f"tool_choice is {abridged(repr(choice), 80)}. Give 'required' or 'auto', 'none', or "
            '{"type": "function", "function": {"name": ...}}.'
        )
    if not tools and kind not in (None, "none", "auto"):
        raise InputError("no tools are offered, and `tool_choice` asks for a call. Pass some.")
    if kind == "none" or not tools:
        return Choices([], form or (None if tools else AnswerForm())), CallRules("auto")
    if isinstance(choice, dict):
        tools = choosable_tools({"tool_choice": choice}, tools)
        allowed = choice.get("allowed_tools")
        mode = (allowed if isinstance(allowed, dict) else choice).get("mode", "auto")
        choice, parallel = ("required", False) if kind == "function" else (mode, parallel)
    if form and choice is None:  # whoever gives a reply's form expects that one may come
        choice = "auto"
    rules = RequestedRules(choice, parallel, own).resolve()
    return Choices(tools, form if rules.tool_choice == "auto" else None), rules


@dataclass(frozen=True)
class Turn:
    task: Task
    choices: Choices
    streams_text: bool  # as it is decoded, since nothing can replace it later
    streams_calls: bool
    id: str = field(default_factory=new_turn_id)

    @property
    def heads(self) -> dict[str, str]:
        """The text with which each possible call begins, and its tool's name."""
        names = (tool["function"]["name"] for tool in self.choices.tools)
        return {self.task.call_format.syntax.head(name): name for name in names}
