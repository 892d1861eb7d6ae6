"""Grounded decoding under its two thresholds on a value's tax."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf

from feasible_mass.core.records import Output
from feasible_mass.evaluate.task import Task, with_history

DecodeTasks = Callable[[list[Task]], list[Output]]


@dataclass(frozen=True)
class Thresholds:
    max_value_tax: float | None = None  # above it, no entry is called
    max_span_tax: float | None = None  # above it, the argument is decoded again without spans

    def outputs(self, tasks: list[Task], decode: DecodeTasks) -> list[Output]:
        tries: list[list[Output]] = [[] for _ in tasks]
        pending = dict(enumerate(tasks))
        while pending:
            outputs = decode(list(pending.values()))
            for (at, task), output in zip(list(pending.items()), outputs, strict=True):
                tries[at].append(output)
                if taxed := _arguments_over(output, "span", self.max_span_tax):
                    assert task.grounding
                    freed = replace(task.grounding, freed=task.grounding.freed | taxed)
                    pending[at] = replace(task, grounding=freed)
                else:
                    del pending[at]
        last = [with_history(own[-1], own[:-1], own) if own[1:] else own[0] for own in tries]
        return list(map(self.abstaining, last))

    def abstaining(self, output: Output) -> Output:
        return replace(
            output, abstained=bool(_arguments_over(output, "catalog", self.max_value_tax))
        )


def _arguments_over(output: Output, source: str, most: float | None) -> set[str]:
    own = (each for each in output.values or () if each.source == source)
    return {each.argument for each in own if (each.tax or 0) > (inf if most is None else most)}
