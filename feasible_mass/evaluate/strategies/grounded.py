"""The grammar with catalogues and spans."""

from dataclasses import replace
from functools import partial

from feasible_mass.core.config import GROUNDED_OPTIONS
from feasible_mass.core.records import CONSTRAINED, Output
from feasible_mass.evaluate.strategies.base import Decode, Strategy
from feasible_mass.evaluate.task import Task
from feasible_mass.evaluate.tax_thresholds import span_threshold, value_threshold
from feasible_mass.evaluate.thresholds import Thresholds


class Grounded(Strategy):
    masked = True
    options = GROUNDED_OPTIONS

    def outputs(self, decode: Decode) -> list[Output]:
        def grounded(tasks: list[Task]) -> list[Output]:
            return decode([replace(task, beams=self.plan.beams) for task in tasks], CONSTRAINED)

        value, span = self.plan.max_value_tax, self.plan.max_span_tax
        if span == "auto":
            span = self.chosen["max_span_tax"] = span_threshold(self.development, grounded)
        if value == "auto":
            gated = partial(Thresholds(None, span).outputs, decode=grounded)
            value = self.chosen["max_value_tax"] = value_threshold(self.development, gated)
        return Thresholds(value, span).outputs(self.tasks, grounded)
