"""Draft-conditioned constrained decoding: a free draft, then a constrained pass that sees it."""

from dataclasses import replace
from functools import cached_property

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import CONSTRAINED, FREE, Output
from feasible_mass.evaluate.strategies.base import (
    Decode,
    Strategy,
    follow_up,
    reseeded,
)
from feasible_mass.evaluate.task import Task, with_history

DRAFT_TEMPERATURE = 0.8  # of the drafts after the first, which would otherwise equal it
_MOST_FRAME_TOKENS = 64  # around a draft in the prompt


class DraftConditioned(Strategy):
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
        """Of several drafts, keep the one whose formatting pays the lowest tax."""
        temperature, rounds = self.plan.temperature or DRAFT_TEMPERATURE, [self.tasks]
        for number in range(1, self.plan.drafts):
            rounds.append([reseeded(task, f"draft {number}", temperature) for task in self.tasks])
        drafts = list(zip(*(decode(tasks, FREE) for tasks in rounds), strict=True))
        requests = [
            reseeded(_with_draft(task, draft.output), "format", task.temperature)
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


def _with_draft(task: Task, draft: str) -> Task:
    wanted = "answer in the required form" if task.example.form else "reply, calling tools as shown"
    return follow_up(task, draft, f"Use that draft to write your final {wanted}.")
