"""A finished run: `results.json`, with its scores and how they were made, and its samples."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from importlib.metadata import version
from typing import Self

from pydantic import model_serializer

from feasible_mass.core.files import IfAny, Omitted, Stored
from feasible_mass.core.records import FREE, Example, Sample, main_decoding
from feasible_mass.evaluate.scoring.diagnosis import Diagnosis
from feasible_mass.evaluate.scoring.gate import Gate, GateResult
from feasible_mass.evaluate.scoring.results import DataSummary, ModelRecord, Scores
from feasible_mass.evaluate.scoring.summary import CellName, ScoredSet, by_cell, summarise
from feasible_mass.formats.call_format import CallFormatRecord
from feasible_mass.formats.syntax import Syntax
from feasible_mass.formats.syntaxes import HERMES, SYNTAXES

FORMAT_VERSION = 1


class CommandSettings(Stored):
    """`compare` sets the first four, and `score` the others."""

    limit: int | None = None
    seed: int | None = None
    decode_batch_size: int | None = None
    decode_batch_tokens: int | None = None
    predictions: str | None = None
    syntax: str | None = None

    @model_serializer
    def _those_set(self) -> dict[str, object]:
        return {key: value for key, value in self if key in self.model_fields_set}


class Provenance(Stored):
    format_version: int = FORMAT_VERSION
    created: str = ""
    versions: dict[str, str]
    command: str
    models: IfAny[list[ModelRecord]] = []
    call_format: Omitted[CallFormatRecord] = None
    device: Omitted[str] = None
    dtype: Omitted[str] = None
    processes: Omitted[int] = None
    formatter: Omitted[ModelRecord] = None
    settings: CommandSettings


class Results(Scores, Provenance):
    gate: Omitted[GateResult] = None

    @classmethod
    def of(cls, provenance: Provenance, scored_sets: list[ScoredSet], gate: Gate | None) -> Self:
        """Score a run, and check it against its gate."""
        scores = summarise(scored_sets, provenance.models)
        provenance = provenance.replace(created=datetime.now(UTC).isoformat(timespec="seconds"))
        return cls(
            **dict(provenance), **dict(scores), gate=gate and gate.judge(scored_sets, scores)
        )

    def syntax_of(self, model: str | None = None) -> Syntax:
        own = next((each.call_format for each in self.models if each.name == model), None)
        name = (own or self.call_format or self.settings).syntax
        return SYNTAXES.get(name or "", HERMES)


def versions_of(*libraries: str) -> dict[str, str]:
    return {name: version(name) for name in libraries}


@dataclass(frozen=True)
class JudgedFile:
    """One data file's part of a run, as the report needs it."""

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
        """For each model, that of its grounded or constrained cell, or else of its first."""
        found = []
        for model in dict.fromkeys(model for model, _ in self.cells):
            decodings = [cell.decoding for cell in self.cells if cell.model == model]
            found.append(self.by_cell[CellName(model, main_decoding(decodings) or decodings[0])])
        return found

    @cached_property
    def by_cell(self) -> dict[CellName, Diagnosis]:
        found, replies_allowed = {}, self.data.tool_choice == "auto"
        for cell, samples in self.cells.items():
            free = {s.example.id: s.output for s in self.cells.get(CellName(cell.model, FREE), [])}
            syntax = self.results.syntax_of(cell.model)
            found[cell] = Diagnosis(samples, free, syntax, replies_allowed)
        return found
