"""Where one model goes wrong on one data file, and where in its outputs it pays the tax."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple, get_args

import numpy as np

from feasible_mass.core.records import FREE, Output, Sample
from feasible_mass.evaluate.scoring.blame import (
    WrongField,
    placed_overrides,
    token_starts,
    wrong_fields,
)
from feasible_mass.evaluate.scoring.cells import taxed_samples
from feasible_mass.evaluate.scoring.intervals import (
    Estimate,
    auroc,
    auroc_terms,
    mean_with_interval,
)
from feasible_mass.formats.outline import Part
from feasible_mass.formats.syntax import Syntax

PARTS: tuple[Part, ...] = get_args(Part)
_PRECEDENCE: tuple[Part, ...] = ("values", "tool name", "keys", "opening", "structure")


class TokenTax(NamedTuple):
    tax: float
    part: Part
    field: tuple[str, str] | None  # the tool and its top-level argument


class Routing(NamedTuple):
    """How well the tax and log p rank wrong outputs above right ones, each as an AUROC."""

    n: int
    wrong: int
    tax: Estimate | None
    log_p: Estimate | None = None
    tax_over_log_p: Estimate | None = None


@dataclass(frozen=True)
class Diagnosis:
    samples: list[Sample]  # of one cell
    free: dict[str, Output]  # the model's free outputs, by the example's id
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
        """Each output's tax by token. Empty if any taxed call lacks the text of its tokens."""
        taxes = [token_taxes(s.output, self.syntax) for s in self.taxed if not s.example.form]
        return taxes if all(taxes) else []

    @cached_property
    def wrong_fields(self) -> dict[str, list[WrongField]]:
        """Each example's wrong fields, by its id."""
        free = {} if self.decoding == FREE else self.free
        return {
            sample.example.id: wrong_fields(sample, free.get(sample.example.id), self.syntax)
            for sample in self.samples
        }

    @cached_property
    def routing(self) -> Routing:
        """Cut outputs are left out, since they are known to be wrong without any score."""
        referenced = (sample for sample in self.taxed if sample.example.has_reference)
        samples = [sample for sample in referenced if sample.output.finish_reason == "stop"]
        wrong = np.array([not sample.judgement.accurate for sample in samples], dtype=bool)
        clusters = [sample.example.cluster for sample in samples]
        taxes = np.array([sample.output.tax for sample in samples])
        found = Routing(len(wrong), int(wrong.sum()), auroc(taxes, wrong, clusters))
        if not (found.tax and all(sample.output.log_p for sample in samples)):
            return found
        surprisals = np.array([-sum(sample.output.log_p or ()) for sample in samples])
        differences = auroc_terms(taxes, wrong) - auroc_terms(surprisals, wrong)
        return found._replace(
            log_p=auroc(surprisals, wrong, clusters),
            tax_over_log_p=mean_with_interval(differences, clusters, -1, 1),
        )


def token_taxes(output: Output, syntax: Syntax) -> list[TokenTax]:
    """Return each token's tax, part and field, or nothing if the tokens' text was not stored.

    A token that spans several parts counts for the first of them in `_PRECEDENCE`. It belongs to a
    field if it begins, or is overridden, in the field's comma, key or value.
    """
    starts, text = token_starts(output), output.output
    if not (starts and output.log_z and len(output.log_z) == len(starts) - 1):
        return []
    outline = syntax.outline(text)
    fields: list[tuple[str, str] | None] = [None] * len(text)
    for values in outline.calls:
        name = next((text[v.start : v.end].strip('"') for v in values if v.path == ("name",)), "")
        for value in values:
            if len(value.path) == 2:
                own = name, str(value.path[1])
                fields[value.lead : value.end] = [own] * (value.end - value.lead)
    taxes, overrides = [], placed_overrides(output) or {}
    for step, log_z in enumerate(output.log_z):
        start, end = starts[step], max(starts[step + 1], starts[step] + 1)
        spanned = outline.parts[start:end]
        part: Part = min(spanned, key=_PRECEDENCE.index) if spanned else "stop"
        at = min(overrides[step].at, end - 1) if step in overrides else start
        field = fields[at] or fields[start] if end <= len(text) else None
        taxes.append(TokenTax(-log_z, part if step else "opening", field))
    return taxes


def tax_by_part(taxes: list[list[TokenTax]]) -> list[float]:
    """Return the mean tax per output in each of `PARTS`, in nats."""
    sums = dict.fromkeys(PARTS, 0.0)
    for token in chain.from_iterable(taxes):
        sums[token.part] += token.tax
    return [total / len(taxes) for total in sums.values()]


def tax_by_field(taxes: list[list[TokenTax]]) -> dict[tuple[str, str], tuple[int, float]]:
    """Return for each field the number of outputs that write it, and its total tax."""
    counts = Counter(field for each in taxes for field in {token.field for token in each} if field)
    sums = dict.fromkeys(counts, 0.0)
    for token in chain.from_iterable(taxes):
        if token.field:
            sums[token.field] += token.tax
    return {field: (counts[field], sums[field]) for field in counts}
