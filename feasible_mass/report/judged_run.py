"""A finished run as the report needs it."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from feasible_mass.formats.syntax import HERMES, SYNTAXES, Syntax
from feasible_mass.records import CONSTRAINED, FREE, Example, Json, Sample
from feasible_mass.report.tables import entries_of
from feasible_mass.scoring.diagnosis import Diagnosis


def syntax_of(results: Json, model: str | None = None) -> Syntax:
    own = next(
        (m.get("call_format") for m in results.get("models", []) if m["name"] == model), None
    )
    settings = own or results.get("call_format") or results.get("settings") or {}
    return SYNTAXES.get(settings.get("syntax", ""), HERMES)


@dataclass(frozen=True)
class JudgedFile:
    """One data file's part of a run."""

    results: Json  # of the whole run
    data: Json  # this file's entry there
    samples: list[Sample]

    def entries(self, key: str, **match: str) -> list[Json]:
        return entries_of(self.results, self.data, key, **match)

    @cached_property
    def cells(self) -> dict[tuple[str, str], list[Sample]]:
        """By model and decoding. Each holds the examples in the same order."""
        cells = defaultdict(list)
        for sample in self.samples:
            cells[sample.output.model, sample.output.decoding].append(sample)
        return dict(cells)

    @property
    def examples(self) -> list[Example]:
        return [sample.example for sample in next(iter(self.cells.values()))]

    @cached_property
    def diagnoses(self) -> list[Diagnosis]:
        """One for each model."""
        found = []
        for model in dict.fromkeys(model for model, _ in self.cells):
            first = next(samples for cell, samples in self.cells.items() if cell[0] == model)
            free = {s.example.id: s.output for s in self.cells.get((model, FREE), [])}
            samples = self.cells.get((model, CONSTRAINED), first)
            replies_allowed = self.data["tool_choice"] == "auto"
            found.append(Diagnosis(samples, free, syntax_of(self.results, model), replies_allowed))
        return found
