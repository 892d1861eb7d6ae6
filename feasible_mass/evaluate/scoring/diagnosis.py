"""Where one model goes wrong on one data file, and where it pays its tax."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from feasible_mass.core.records import FREE, Example, Output, Sample
from feasible_mass.evaluate.scoring.blame import WrongField, wrong_fields
from feasible_mass.evaluate.scoring.cells import taxed_samples
from feasible_mass.evaluate.scoring.routing import Routing, routing
from feasible_mass.evaluate.scoring.tax_profile import TokenTax, tax_by_field, token_taxes
from feasible_mass.formats.syntax import Syntax

NO_TOOL = "(no call)"


def tools_of(example: Example) -> list[str]:
    """Return the tools that the reference calls, or without a reference those offered."""
    names = [call.name for call in example.calls] if example.has_reference else example.schemas
    return list(dict.fromkeys(names)) or [NO_TOOL]


@dataclass(frozen=True)
class ToolTally:
    tool: str
    n: int
    wrong: int
    tax: float | None


@dataclass(frozen=True)
class FieldTally:
    tool: str
    key: str
    by_cause: Counter[bool | None]  # of its errors, by `WrongField.forced`
    tax: float | None  # in an output that writes it


@dataclass(frozen=True)
class Diagnosis:
    samples: list[Sample]  # of the model's constrained cell, or else of its first
    free: dict[str, Output]  # by the example's id
    syntax: Syntax
    replies_allowed: bool

    @property
    def model(self) -> str:
        return self.samples[0].output.model

    @property
    def decoding(self) -> str:
        return self.samples[0].output.decoding

    @cached_property
    def taxed(self) -> list[Sample]:
        return [s for s in taxed_samples(self.samples, self.replies_allowed) if s.output.log_z]

    @cached_property
    def token_taxes(self) -> list[list[TokenTax]]:
        """Each output's tax by token. Empty unless all taxed outputs are calls with tokens."""
        taxes = [token_taxes(s.output, self.syntax) for s in self.taxed if not s.example.form]
        return [each for each in taxes if each] if all(taxes) else []

    @cached_property
    def wrong_fields(self) -> dict[str, list[WrongField]]:
        """Each example's wrong fields, by its id."""
        free = {} if self.decoding == FREE else self.free
        return {
            sample.example.id: wrong_fields(sample, free.get(sample.example.id), self.syntax)
            for sample in self.samples
        }

    def routing(self) -> Routing:
        return routing(self.taxed)

    def tools(self) -> list[ToolTally]:
        """Return each tool's tally: the most errors first, and among equals the highest tax."""
        taxed = {sample.example.id for sample in self.taxed}
        by_tool = defaultdict(list)
        for sample in self.samples:
            for tool in tools_of(sample.example):
                by_tool[tool].append(sample)
        tallies = []
        for tool, samples in by_tool.items():
            wrong = sum(sample.judgement.error_kind is not None for sample in samples)
            taxes = [s.output.tax or 0.0 for s in samples if s.example.id in taxed]
            tallies.append(ToolTally(tool, len(samples), wrong, fmean(taxes) if taxes else None))
        return sorted(tallies, key=lambda each: (-each.wrong, -(each.tax or 0), each.tool))

    def fields(self) -> list[FieldTally]:
        """Return each field's tally, in the same order as `tools`."""
        taxes = {f: total / n for f, (n, total) in tax_by_field(self.token_taxes).items()}
        causes: dict[tuple[str, str], Counter[bool | None]] = {field: Counter() for field in taxes}
        for found in self.wrong_fields.values():
            for wrong in found:
                causes.setdefault((wrong.tool, wrong.key), Counter())[wrong.forced] += 1
        tallies = (FieldTally(*f, causes[f], taxes.get(f)) for f in sorted(causes))
        return sorted(tallies, key=lambda each: (-each.by_cause.total(), -(each.tax or 0)))

    def forced(self) -> list[tuple[WrongField, int]]:
        """Return each forced field with how often it occurs, the commonest first."""
        found = (wrong for each in self.wrong_fields.values() for wrong in each if wrong.forced)
        return Counter(found).most_common()
