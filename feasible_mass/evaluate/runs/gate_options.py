"""What a user asks of a gate, checked against the data before any model loads."""

from dataclasses import dataclass
from pathlib import Path

from feasible_mass.core.errors import InputError
from feasible_mass.core.notices import notice
from feasible_mass.core.records import SERVED
from feasible_mass.data.evaluation_set import EvaluationSet
from feasible_mass.evaluate.runs.baseline import read_baseline
from feasible_mass.evaluate.runs.read import read_results, run_folder_of
from feasible_mass.evaluate.scoring.gate import Gate, gated_cell
from feasible_mass.evaluate.scoring.summary import CellName


@dataclass(frozen=True)
class GateOptions:
    limits: dict[str, float]  # by metric
    baseline: Path | None
    max_drop: float | None
    model: str | None
    decoding: str | None

    def gate(
        self, sets: list[EvaluationSet], has_tax: dict[CellName, bool], out: Path | None
    ) -> Gate | None:
        """Return None where nothing is to be checked. `has_tax` lists the run's cells."""
        if self.max_drop is not None and not self.baseline:
            raise InputError("--max_drop has nothing to compare with. Pass --baseline.")
        if not self.limits and not self.baseline:
            if self.model or self.decoding:
                raise InputError("the gate has nothing to check. Pass a threshold, or --baseline.")
            return None
        cell = gated_cell(list(has_tax), self.model, self.decoding)
        if self.baseline and not self.decoding and cell.decoding == SERVED:
            cell = self._cell_of_both(cell, list(has_tax), self.baseline)
        if "tax" in self.limits and not has_tax[cell]:
            raise InputError(
                f"{' '.join(cell)} has no `log_z`, and so no tax. Leave --max_tax out."
            )
        for data in sets:
            if "accuracy" in self.limits and not any(each.has_reference for each in data.examples):
                raise InputError(f"{data.source} has no references. Leave --min_accuracy out.")
        turns = (
            e
            for data in sets
            for e in data.examples
            if (e.has_reference or e.absent) and not e.form
        )
        due = {"a call" if each.kind == "call" else "a reply" for each in turns}
        for metric, kind in (("missed_calls", "a call"), ("false_calls", "a reply")):
            if metric in self.limits and kind not in due:
                raise InputError(
                    f"no example that is scored is due {kind}. Leave --max_{metric} out."
                )
        baseline = read_baseline(self.baseline, sets, cell, out) if self.baseline else None
        return Gate(cell, self.limits, baseline, self.max_drop or 0.0)

    def _cell_of_both(self, served: CellName, cells: list[CellName], baseline: Path) -> CellName:
        """A cell with guards cannot be held against one without."""
        others = [each for each in cells if each.model == served.model and each != served]
        earlier = read_results(run_folder_of(baseline)).cells
        if not others or any(each.decoding == SERVED for each in earlier):
            return served
        cell = gated_cell(others, served.model, None)
        notice(f"The baseline has no served cell, so the gate judges {' '.join(cell)}.")
        return cell
