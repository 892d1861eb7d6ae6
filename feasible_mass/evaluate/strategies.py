"""The strategies of `compare --decoding`.

Each is decoded apart from the others and never sees a reference, so that it can be timed.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from feasible_mass.core.config import GROUNDED_OPTIONS
from feasible_mass.core.errors import InputError, notice_once
from feasible_mass.core.records import CONSTRAINED, FREE, Example, GroundedValue, Message, Output
from feasible_mass.evaluate.shots import with_shots
from feasible_mass.evaluate.thresholds import (
    decode_grounded,
    span_threshold,
    value_threshold,
    with_history,
)
from feasible_mass.grammar.grounding.cursor import matches
from feasible_mass.grammar.grounding.names import (
    catalogued,
    snapped,
    with_all_names,
    with_nearest_names,
)
from feasible_mass.grammar.grounding.nearest import nearest

if TYPE_CHECKING:  # these load torch, and the command's help lists the strategies
    from feasible_mass.evaluate.plan import DecodingPlan
    from feasible_mass.evaluate.runner import Runner
    from feasible_mass.evaluate.task import Task

DRAFT_TEMPERATURE = 0.8  # of the drafts after the first, which would otherwise repeat it
_MOST_FRAME_TOKENS = 64  # that surround a draft in the prompt
_MOST_PROBLEM_CHARACTERS = 300  # a validator's message quotes the whole value


class Decode(Protocol):
    def __call__(self, tasks: list[Task], path: str, model: str = ...) -> list[Output]:
        """Decode the tasks along one path, `FREE` or `CONSTRAINED`, or reuse cached outputs."""


@dataclass
class Strategy:
    """One way to get outputs from one model on one data file. This one decodes once, freely."""

    masked: ClassVar[bool] = False  # its outputs follow the grammar, and so have a tax
    options: ClassVar[tuple[str, ...]] = ()  # the settings that only this strategy reads

    model: str
    tasks: list[Task]
    shots: list[Example]
    plan: DecodingPlan
    runners: dict[str, Runner]  # by the name of a model, or of the formatter
    development: list[Task]  # to choose thresholds on
    chosen: dict[str, float | None] = field(default_factory=dict)  # the thresholds that it chose

    def shown(self, example: Example) -> Example:
        """Return the example as the prompt shows it."""
        return example

    def check(self) -> None:
        """Refuse what cannot work. This runs before any weights load."""
        self.runners[self.model].check_fit(self.model, self._prompted)

    def outputs(self, decode: Decode) -> list[Output]:
        """Return an output for each task."""
        return decode(self._prompted, CONSTRAINED if self.masked else FREE)

    @cached_property
    def _prompted(self) -> list[Task]:
        return [
            task if (shown := self.shown(task.example)) is task.example else task.showing(shown)
            for task in self.tasks
        ]


class Constrained(Strategy):
    masked = True


class Prefill(Strategy):
    """Starts the output with a call's opening, and goes on freely."""

    def outputs(self, decode: Decode) -> list[Output]:
        if any(task.call_format.tool_tokens for task in self.tasks):
            notice_once(
                f"{self.model} opens a call with a tool token, so `prefill` writes "
                "nothing for it and equals `free`."
            )
        return decode([replace(task, prefilled=True) for task in self.tasks], FREE)


class FewShot(Strategy):
    """The prompt of `MODEL:Nshot`, as one cell beside the model's others."""

    options = ("shots", "shots_from")

    def shown(self, example: Example) -> Example:
        return with_shots(example, self.shots)


class FewShotConstrained(FewShot):
    masked = True


class Retry(Strategy):
    """Asks again with the validator's message, until the output is valid or the context is full."""

    options = ("retries",)

    def outputs(self, decode: Decode) -> list[Output]:
        attempts: list[list[Output]] = [[] for _ in self.tasks]
        pending = dict(enumerate(self.tasks))
        for number in range(1, self.plan.retries + 2):
            outputs = decode(list(pending.values()), FREE) if pending else []
            for (at, task), output in zip(list(pending.items()), outputs, strict=True):
                attempts[at].append(output)
                del pending[at]
                judgement = task.judged(output).judgement
                if not judgement.valid and (problem := judgement.problem):
                    again = _with_error(task, output.output, problem[:_MOST_PROBLEM_CHARACTERS])
                    if self.runners[self.model].fits(self.model, again):
                        pending[at] = _reseeded(again, f"retry {number}", task.temperature)
        return [with_history(own[-1], own[:-1], own) for own in attempts]


class DraftConditioned(Strategy):
    """Writes a free draft, and then a constrained output that sees it. Of several drafts it keeps
    the one whose constrained output pays the lowest tax."""

    masked, options = True, ("drafts", "formatter")

    def check(self) -> None:
        first, room = self.tasks[0], self.tasks[0].max_new_tokens + _MOST_FRAME_TOKENS
        self.runners[self._formatter].check_fit(self._formatter, self._to_format, room)
        own = self._to_format[0].call_format
        if own.syntax.name != first.call_format.syntax.name and not first.example.form:
            raise InputError(
                f"{self._formatter} writes calls in another syntax than the models that draft. "
                "Choose another --formatter."
            )

    def outputs(self, decode: Decode) -> list[Output]:
        temperature, rounds = self.plan.temperature or DRAFT_TEMPERATURE, [self.tasks]
        for number in range(1, self.plan.drafts):
            rounds.append([_reseeded(task, f"draft {number}", temperature) for task in self.tasks])
        drafts = list(zip(*(decode(tasks, FREE) for tasks in rounds), strict=True))
        requests = [
            _reseeded(_with_draft(task, draft.output), "format", task.temperature)
            for task, own in zip(self._to_format, drafts, strict=True)
            for draft in own
        ]
        formatted, outputs = iter(decode(requests, CONSTRAINED, model=self._formatter)), []
        for own in drafts:
            pairs = [(draft, next(formatted)) for draft in own]
            draft, best = min(pairs, key=lambda pair: pair[1].tax or 0.0)
            outputs.append(with_history(best, [draft], [each for pair in pairs for each in pair]))
        return outputs

    @property
    def _formatter(self) -> str:
        return self.plan.formatter or self.model

    @cached_property
    def _to_format(self) -> list[Task]:
        call_format = self.runners[self._formatter].formats[self._formatter]
        call_format = replace(call_format, bounded_whitespace=self.plan.whitespace == "bounded")
        return [replace(task, call_format=call_format) for task in self.tasks]


class Grounded(Strategy):
    """Holds values to catalogues and spans."""

    masked, options = True, GROUNDED_OPTIONS

    def outputs(self, decode: Decode) -> list[Output]:
        def grounded(tasks: list[Task]) -> list[Output]:
            return decode([replace(task, is_grounded=True) for task in tasks], CONSTRAINED)

        value, span = self.plan.config.max_value_tax, self.plan.config.max_span_tax
        if span == "auto":
            span = self.chosen["max_span_tax"] = span_threshold(self.development, grounded)
        within_spans = partial(decode_grounded, decode=grounded, max_span_tax=span)
        if value == "auto":
            value = self.chosen["max_value_tax"] = value_threshold(self.development, within_spans)
        return within_spans(self.tasks, max_value_tax=value)


class Snap(Constrained):
    """The control for `grounded`: decodes under the schema's grammar alone, and then moves each
    value to the nearest entry of its catalogue."""

    def outputs(self, decode: Decode) -> list[Output]:
        return list(map(_snapped, self.tasks, super().outputs(decode)))


class Listed(Snap):
    def shown(self, example: Example) -> Example:
        return with_all_names(example)


class Retrieved(Snap):
    def shown(self, example: Example) -> Example:
        return with_nearest_names(example)


STRATEGIES: dict[str, type[Strategy]] = {
    "free": Strategy,
    "constrained": Constrained,
    "dccd": DraftConditioned,
    "retry": Retry,
    "few_shot": FewShot,
    "few_shot_constrained": FewShotConstrained,
    "prefill": Prefill,
    "grounded": Grounded,
    "snap": Snap,
    "listed": Listed,
    "retrieved": Retrieved,
}


def _with_error(task: Task, output: str, problem: str) -> Task:
    wanted = "answer in the required form" if task.example.form else "tool call, and nothing else"
    return _follow_up(task, output, f"That is not valid: {problem}. Write the corrected {wanted}.")


def _with_draft(task: Task, draft: str) -> Task:
    wanted = "answer in the required form" if task.example.form else "reply, calling tools as shown"
    return _follow_up(task, draft, f"Use that draft to write your final {wanted}.")


def _follow_up(task: Task, said: str, request: str) -> Task:
    turns = [Message(role="assistant", content=said), Message(role="user", content=request)]
    return task.showing(replace(task.example, messages=task.example.messages + turns))


def _reseeded(task: Task, name: str, temperature: float) -> Task:
    return replace(task, temperature=temperature, seed=f"{task.seed} {name}")


def _snapped(task: Task, output: Output) -> Output:
    example, syntax = task.example, task.call_format.syntax
    try:
        calls = syntax.parse(output.output, example.schemas) if example.catalogs else []
    except ValueError:
        return output
    moved, values = snapped(calls, example), []
    for (place, written, catalog), (_, name, _) in zip(
        catalogued(calls, example), catalogued(moved, example), strict=True
    ):
        distance = 0.0 if name == written else nearest(catalog, written)[0].distance
        meant = matches(name, place, example)
        values.append(GroundedValue(str(place), written, "catalog", meant, distance=distance))
    if moved == calls:
        return replace(output, values=values)
    # The tax stays, but the tokens no longer spell the output.
    untraced: dict[str, Any] = dict.fromkeys(
        ("tokens", "log_p", "top_tokens", "top_log_p", "top_allowed", "overrides")
    )
    text = syntax.write(moved)
    return replace(output, output=text, earlier_outputs=[output.output], values=values, **untraced)
