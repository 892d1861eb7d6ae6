"""A gate: one cell held against thresholds, and pair by pair against an earlier run."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import NamedTuple

import numpy as np

from feasible_mass.errors import InputError
from feasible_mass.records import CONSTRAINED, Json, Sample
from feasible_mass.scoring.cells import call_errors
from feasible_mass.scoring.intervals import rate_contrast
from feasible_mass.scoring.results import ScoredSet

UPPER_LIMITS = ("tax", "missed_calls", "false_calls")
_ROUNDING = 1e-12
_DECODING_DEFAULTS = {"max_new_tokens": None, "temperature": 0, "whitespace": "fixed"}


class Cell(NamedTuple):
    model: str
    decoding: str


class Outcome(NamedTuple):
    accuracy: bool
    validity: bool


class Earlier(NamedTuple):
    run: str
    cell: Cell
    outcomes: dict[str, dict[str, Outcome]]  # by data file and id
    settings: dict[str, Json]  # by data file

    def decoded_otherwise(self, scored: ScoredSet) -> Iterator[Json]:
        """`score` does not know how its outputs were decoded, and records no token limit."""
        name = scored.data.name
        then, now = (_DECODING_DEFAULTS | each for each in (self.settings[name], scored.settings))
        for key in _DECODING_DEFAULTS:
            if then["max_new_tokens"] and now["max_new_tokens"] and then[key] != now[key]:
                yield {"data": name, "setting": key, "then": then[key], "now": now[key]}


def gated_cell(cells: list[Cell], model: str | None, decoding: str | None) -> Cell:
    """Unless told otherwise, the last model, and under the grammar if it was decoded so."""
    model = model or cells[-1].model
    own = [cell.decoding for cell in cells if cell.model == model]
    if decoding and decoding not in own and (respelled := decoding.replace("-", "_")) in own:
        decoding = respelled
    cell = Cell(model, decoding or (CONSTRAINED if CONSTRAINED in own or not own else own[-1]))
    if cell not in cells:
        listed = ", ".join(" ".join(each) for each in cells)
        raise InputError(f"there is no cell {' '.join(cell)} to gate. Name one of: {listed}.")
    return cell


def _figures(cell: Json, metric: str) -> dict[str, float | None]:
    """Returns what a limit applies to. Right replies must not make up for wrong calls."""
    if metric in (errors := call_errors(cell)):
        count, most = errors[metric]
        return {metric: count / most} if most else {}
    due = cell["by_kind"]["call"]
    if metric == "accuracy" and 0 < due["n"] < cell["n_referenced"]:
        return {"call_accuracy": due["accuracy"], metric: cell[metric]}
    return {metric: cell[metric]}


@dataclass(frozen=True)
class Gate:
    cell: Cell
    limits: dict[str, float]  # the least accuracy and validity, and the most of `UPPER_LIMITS`
    earlier: Earlier | None
    max_drop: float

    def verdict(self, scored_sets: list[ScoredSet], cells: list[Json]) -> Json:
        """The entry `gate` of results.json."""
        own = {c["data"]: c for c in cells if Cell(c["model"], c["decoding"]) == self.cell}
        checks: list[Json] = []
        for scored in scored_sets:
            name = scored.data.name
            samples = [
                s for s in scored.samples if (s.output.model, s.output.decoding) == self.cell
            ]
            found = [*self._thresholds(own[name]), *self._changes(name, samples)]
            checks += [{"data": name} | check for check in found]
        passed, earlier = all(check["passed"] for check in checks), self._baseline(scored_sets)
        return {"passed": passed, **self.cell._asdict(), "baseline": earlier, "checks": checks}

    def _baseline(self, scored_sets: list[ScoredSet]) -> Json | None:
        if not (earlier := self.earlier):
            return None
        changed = [each for scored in scored_sets for each in earlier.decoded_otherwise(scored)]
        return {"run": earlier.run, **earlier.cell._asdict(), "decoded_otherwise": changed}

    def _thresholds(self, cell: Json) -> Iterator[Json]:
        """A figure that could not be measured fails."""
        for metric, limit in self.limits.items():
            for name, value in _figures(cell, metric).items():
                sign = -1 if metric in UPPER_LIMITS else 1
                passed = value is not None and sign * (value - limit) >= -_ROUNDING
                check = {"metric": name, "kind": "threshold", "value": value, "limit": limit}
                yield check | {"passed": passed}

    def _changes(self, name: str, samples: list[Sample]) -> Iterator[Json]:
        referenced = [sample for sample in samples if sample.example.has_reference]
        due = [sample for sample in referenced if sample.example.kind == "call"]
        for metric, at, paired in (
            ("call_accuracy", 0, due if len(due) < len(referenced) else []),
            ("accuracy", 0, referenced),
            ("validity", 1, samples),
        ):
            if not (self.earlier and paired):
                continue
            before = [self.earlier.outcomes[name][s.example.id][at] for s in paired]
            after = [Outcome(s.judgement.accurate, s.judgement.valid)[at] for s in paired]
            clusters = [sample.example.cluster for sample in paired]
            change = rate_contrast(np.array([after, before], dtype=float), (1, -1), clusters)
            flips = [
                (s, now) for s, then, now in zip(paired, before, after, strict=True) if then != now
            ]
            yield {
                "metric": metric,
                "kind": "change",
                **asdict(change),
                "limit": 0 - self.max_drop,
                "passed": change.estimate >= -self.max_drop - _ROUNDING,
                "broken": {s.example.id: s.judgement.error_kind for s, now in flips if not now},
                "fixed": [sample.example.id for sample, now in flips if now],
            }
