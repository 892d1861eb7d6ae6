"""A request as the decoder's task: which calls and replies its grammar allows."""

from dataclasses import dataclass, field, replace
from typing import Any

from feasible_mass.core.call_rules import CallRules, RequestedRules
from feasible_mass.core.errors import InputError, abridged
from feasible_mass.core.records import AnswerForm, Example, Output, Tool
from feasible_mass.data.parts import kind_of
from feasible_mass.data.request_settings import choosable_tools
from feasible_mass.evaluate.task import Task
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.grammar.tags import Grammar, in_any_order, one_of
from feasible_mass.serving.reply import new_turn_id


@dataclass(frozen=True)
class Choices:
    """What the turn may be. The prompt shows all the tools, whichever may be called."""

    tools: list[Tool]
    rules: CallRules
    form: AnswerForm | None  # of a reply. Without one, it is any text that is no call

    @classmethod
    def of(
        cls,
        choice: Any,
        parallel: bool | None,
        own: CallRules,
        tools: list[Tool],
        form: AnswerForm | None,
    ) -> "Choices":
        kind = choice if choice is None or isinstance(choice, str) else kind_of(choice)
        if kind not in (None, "none", "auto", "required") and not (
            isinstance(choice, dict) and kind in ("function", "allowed_tools")
        ):
            raise InputError(
                f"tool_choice is {abridged(repr(choice), 80)}. Give 'required' or 'auto', "
                "'none', or "
                '{"type": "function", "function": {"name": ...}}.'
            )
        if not tools and kind not in (None, "none", "auto"):
            raise InputError("no tools are offered, and `tool_choice` asks for a call. Pass some.")
        if kind == "none" or not tools:
            return cls([], CallRules("auto"), form or (None if tools else AnswerForm()))
        if isinstance(choice, dict):
            tools = choosable_tools({"tool_choice": choice}, tools)
            allowed = choice.get("allowed_tools")
            mode = (allowed if isinstance(allowed, dict) else choice).get("mode", "auto")
            choice, parallel = ("required", False) if kind == "function" else (mode, parallel)
        if form and choice is None:  # whoever gives a reply's form expects that one may come
            choice = "auto"
        rules = RequestedRules(choice, parallel, own).resolve()
        return cls(tools, rules, form if rules.tool_choice == "auto" else None)

    def grammar(self, example: Example, call_format: CallFormat) -> Grammar:
        example = replace(example, tools=self.tools)
        if not (self.tools and self.form):
            return call_format.grammar(replace(example, form=self.form), self.rules)
        ordered = replace(call_format, key_order="schema")
        either = one_of(
            ordered.grammar(example, replace(self.rules, tool_choice="required")),
            ordered.grammar(replace(example, form=self.form), self.rules),
        )
        return in_any_order(either) if call_format.key_order == "any" else either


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

    @property
    def openings(self) -> tuple[str, ...]:
        """The same for the turn's first call."""
        return tuple(self.task.call_format.syntax.before + head for head in self.heads)

    def example_for(self, output: Output) -> Example:
        """Return the example by which the output is judged: as a call, or by its form."""
        is_call = output.output.startswith(self.openings)
        return replace(self.task.example, form=None if is_call else self.choices.form)
