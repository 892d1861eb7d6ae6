"""A finished run as the report needs it."""

from dataclasses import dataclass
from functools import cached_property

from feasible_mass.core.records import FREE, Example, Sample, main_decoding
from feasible_mass.evaluate.runs.results import Results
from feasible_mass.evaluate.scoring.diagnosis import Diagnosis
from feasible_mass.evaluate.scoring.results import DataSummary, Scores
from feasible_mass.evaluate.scoring.summary import CellName, by_cell


@dataclass(frozen=True)
class JudgedFile:
    """One data file's part of a run."""

    results: Results  # of the whole run
    data: DataSummary
    samples: list[Sample]

    @cached_property
    def scores(self) -> Scores:
        return self.results.where(data=self.data.name)

    @cached_property
    def cells(self) -> dict[CellName, list[Sample]]:
        """Each cell's samples, with the examples in the same order."""
        return by_cell(self.samples)

    @property
    def examples(self) -> list[Example]:
        return [sample.example for sample in next(iter(self.cells.values()))]

    @cached_property
    def diagnoses(self) -> list[Diagnosis]:
        """A diagnosis for each model."""
        found = []
        for model in dict.fromkeys(model for model, _ in self.cells):
            first = next(samples for cell, samples in self.cells.items() if cell[0] == model)
            free = {s.example.id: s.output for s in self.cells.get(CellName(model, FREE), [])}
            main = main_decoding([cell.decoding for cell in self.cells if cell.model == model])
            samples = self.cells[CellName(model, main)] if main else first
            replies_allowed = self.data.tool_choice == "auto"
            found.append(Diagnosis(samples, free, self.results.syntax_of(model), replies_allowed))
        return found
