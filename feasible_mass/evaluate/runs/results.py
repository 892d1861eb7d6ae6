"""`results.json`: a run's scores, and where they came from."""

from datetime import UTC, datetime
from importlib.metadata import version
from typing import Self

from pydantic import model_serializer

from feasible_mass.core.stored import IfAny, Omitted, Stored
from feasible_mass.evaluate.scoring.gate import Gate, GateResult
from feasible_mass.evaluate.scoring.results import ModelRecord, Scores
from feasible_mass.evaluate.scoring.summary import ScoredSet, summarise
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
        """Score a run, and hold it against its gate."""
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
