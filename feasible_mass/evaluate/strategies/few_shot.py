"""Worked examples before the request, with or without the grammar."""

from dataclasses import replace
from functools import cached_property

from feasible_mass.core.records import CONSTRAINED, FREE, Output
from feasible_mass.evaluate.shots import with_shots
from feasible_mass.evaluate.strategies.base import Decode, Strategy
from feasible_mass.evaluate.task import Task


class FewShot(Strategy):
    options = ("shots", "shots_from")

    def check(self) -> None:
        self.runners[self.model].check_fit(self.model, self._prompted)

    def outputs(self, decode: Decode) -> list[Output]:
        return decode(self._prompted, CONSTRAINED if self.masked else FREE)

    @cached_property
    def _prompted(self) -> list[Task]:
        return [replace(task, example=with_shots(task.example, self.shots)) for task in self.tasks]


class FewShotConstrained(FewShot):
    masked = True
