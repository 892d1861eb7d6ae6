"""The strategies that decode each example once, from its own prompt."""

from dataclasses import replace

from feasible_mass.core.records import CONSTRAINED, FREE, Output
from feasible_mass.evaluate.strategies.base import Decode, Strategy


class Free(Strategy):
    def outputs(self, decode: Decode) -> list[Output]:
        return decode(self.tasks, FREE)


class Constrained(Strategy):
    masked = True

    def outputs(self, decode: Decode) -> list[Output]:
        return decode(self.tasks, CONSTRAINED)


class Prefill(Strategy):
    def outputs(self, decode: Decode) -> list[Output]:
        return decode([replace(task, prefilled=True) for task in self.tasks], FREE)
