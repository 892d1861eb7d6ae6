"""The gate: checks one cell against thresholds, and example by example against an earlier run.

Where the data has both calls and plain replies, accuracy is also checked on the calls alone, so
that right replies cannot make up for wrong calls.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from feasible_mass.core.errors import InputError
from feasible_mass.core.files import Stored
from feasible_mass.core.records import CONSTRAINED, SERVED, ErrorKind, Sample, main_decoding
from feasible_mass.evaluate.scoring.intervals import Estimate, rate_contrast
from feasible_mass.evaluate.scoring.results import Cell, DataSummary, Scores
from feasible_mass.evaluate.scoring.summary import CellName, ScoredSet, by_cell

UPPER_LIMITS = ("tax", "missed_calls", "false_calls")
_ROUNDING = 1e-12
_DECODING_DEFAULTS = {"max_new_tokens": 0, "temperature": 0, "whitespace": "fixed"}
_DECODING_DEFAULTS |= dict.fromkeys(("beams", "nearness", "max_value_tax", "max_span_tax"), "none")


class ThresholdCheck(Stored):
    data: str
    metric: str
    kind: Literal["threshold"] = "threshold"
    value: float | None
    limit: float
    passed: bool


class ChangeCheck(Estimate):
    data: str
    metric: str
    kind: Literal["change"] = "change"
    limit: float
    passed: bool
    broken: dict[str, ErrorKind | None]
    fixed: list[str]


class ChangedSetting(Stored):
    data: str
    setting: str
    then: int | float | str
    now: int | float | str


class BaselineRecord(Stored):
    run: str
    model: str
    decoding: str
    decoded_otherwise: list[ChangedSetting] = []


class GateResult(Stored):
    passed: bool
    model: str
    decoding: str
    baseline: BaselineRecord | None
    checks: list[ThresholdCheck | ChangeCheck]


class Outcome(NamedTuple):
    accurate: bool
    valid: bool


class Baseline(NamedTuple):
    """One cell of an earlier run."""

    run: str
    cell: CellName
    outcomes: dict[str, dict[str, Outcome]]  # by data file and id
    data: dict[str, DataSummary]  # by the name that each file has now

    def record(self, data: list[DataSummary]) -> BaselineRecord:
        """Describe the baseline, with each decoding setting that has changed since."""
        changed = [
            ChangedSetting(data=new.name, setting=key, then=then, now=now)
            for new in data
            if new.max_new_tokens and (old := self.data[new.name]).max_new_tokens
            for key, default in _DECODING_DEFAULTS.items()
            if (then := getattr(old, key) or default) != (now := getattr(new, key) or default)
        ]
        return BaselineRecord(run=self.run, **self.cell._asdict(), decoded_otherwise=changed)


def gated_cell(cells: list[CellName], model: str | None, decoding: str | None) -> CellName:
    """Return the cell to gate: by default the last model, as served or else under the grammar."""
    model = model or cells[-1].model
    own = [cell.decoding for cell in cells if cell.model == model]
    if decoding and decoding not in own and (respelled := decoding.replace("-", "_")) in own:
        decoding = respelled
    usual = SERVED if SERVED in own else main_decoding(own)
    cell = CellName(model, decoding or usual or [CONSTRAINED, *own][-1])
    if cell not in cells:
        listed = ", ".join(" ".join(each) for each in cells)
        raise InputError(f"the run has no cell {' '.join(cell)} to gate. Name one of: {listed}.")
    return cell


def _figures(cell: Cell, metric: str) -> dict[str, float | None]:
    """Return the figures that a limit on `metric` applies to, by name."""
    if metric in (errors := cell.call_errors()):
        count, most = errors[metric]
        return {metric: count / most} if most else {}
    if metric == "accuracy" and 0 < (due := cell.by_kind["call"]).n < cell.n_referenced:
        return {"call_accuracy": due.accuracy, metric: cell.accuracy}
    return {metric: getattr(cell, metric)}


@dataclass(frozen=True)
class Gate:
    cell: CellName
    limits: dict[str, float]  # by metric: a maximum for `UPPER_LIMITS`, and otherwise a minimum
    baseline: Baseline | None
    max_drop: float

    def judge(self, scored_sets: list[ScoredSet], scores: Scores) -> GateResult:
        checks: list[ThresholdCheck | ChangeCheck] = []
        cells = scores.where(**self.cell._asdict()).cells
        for scored, cell in zip(scored_sets, cells, strict=True):
            checks += self._thresholds(cell)
            if self.baseline:
                earlier = self.baseline.outcomes[cell.data]
                checks += self._changes(cell.data, by_cell(scored.samples)[self.cell], earlier)
        passed = all(check.passed for check in checks)
        baseline = self.baseline.record(scores.data) if self.baseline else None
        return GateResult(passed=passed, **self.cell._asdict(), baseline=baseline, checks=checks)

    def _thresholds(self, cell: Cell) -> Iterator[ThresholdCheck]:
        """Yield a check for each limit. A figure that could not be measured fails."""
        for metric, limit in self.limits.items():
            for name, value in _figures(cell, metric).items():
                sign = -1 if metric in UPPER_LIMITS else 1
                passed = value is not None and sign * (value - limit) >= -_ROUNDING
                yield ThresholdCheck(
                    data=cell.data, metric=name, value=value, limit=limit, passed=passed
                )

    def _changes(
        self, data: str, samples: list[Sample], earlier: dict[str, Outcome]
    ) -> Iterator[ChangeCheck]:
        """Yield a check for each rate. It judges the estimate, whatever its interval."""
        referenced = [sample for sample in samples if sample.example.has_reference]
        due = [sample for sample in referenced if sample.example.kind == "call"]
        for metric, passed, paired in (
            ("call_accuracy", "accurate", due if len(due) < len(referenced) else []),
            ("accuracy", "accurate", referenced),
            ("validity", "valid", samples),
        ):
            if not paired:
                continue
            before = [getattr(earlier[sample.example.id], passed) for sample in paired]
            after = [getattr(sample.judgement, passed) for sample in paired]
            clusters = [sample.example.cluster for sample in paired]
            change = rate_contrast(np.array([after, before], dtype=float), (1, -1), clusters)
            steps = list(zip(paired, before, after, strict=True))
            yield ChangeCheck(
                data=data,
                metric=metric,
                **dict(change),
                limit=0 - self.max_drop,  # plain negation would give -0.0
                passed=change.estimate >= -self.max_drop - _ROUNDING,
                broken={
                    s.example.id: s.judgement.error_kind for s, then, now in steps if then > now
                },
                fixed=[s.example.id for s, then, now in steps if then < now],
            )
