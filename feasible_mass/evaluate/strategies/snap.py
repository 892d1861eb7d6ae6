"""The controls of `grounded`: decode under the schema's grammar, then move to the nearest entry."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from feasible_mass.core.records import CONSTRAINED, Example, GroundedValue, Output
from feasible_mass.evaluate.strategies.base import Decode, Strategy
from feasible_mass.evaluate.task import Task
from feasible_mass.grammar.grounding.names import catalogued, snapped
from feasible_mass.grammar.grounding.nearest import nearest
from feasible_mass.grammar.grounding.prompts import with_all_names, with_nearest_names
from feasible_mass.grammar.grounding.values import matches


class Snap(Strategy):
    masked = True

    @staticmethod
    def shown(example: Example) -> Example:
        return example

    def check(self) -> None:
        self.runners[self.model].check_fit(self.model, self._prompted)

    def outputs(self, decode: Decode) -> list[Output]:
        return list(map(_snapped, self.tasks, decode(self._prompted, CONSTRAINED)))

    @cached_property
    def _prompted(self) -> list[Task]:
        return [replace(task, example=self.shown(task.example)) for task in self.tasks]


class Listed(Snap):
    shown = staticmethod(with_all_names)


class Retrieved(Snap):
    shown = staticmethod(with_nearest_names)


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
        values.append(
            GroundedValue(
                str(place), written, "catalog", matches(name, place, example), distance=distance
            )
        )
    if moved == calls:
        return replace(output, values=values)
    # The tax stays, but the tokens no longer spell the output.
    untraced: dict[str, Any] = dict.fromkeys(
        ("tokens", "log_p", "top_tokens", "top_log_p", "top_allowed", "overrides")
    )
    return replace(
        output,
        output=syntax.write(moved),
        earlier_outputs=[output.output],
        values=values,
        **untraced,
    )
