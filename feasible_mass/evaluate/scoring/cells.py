"""One cell's figures: a model and a decoding on a data file."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from math import exp
from statistics import fmean, median
from typing import Any, get_args

import numpy as np

from feasible_mass.core.records import SERVED, SPENT, ErrorKind, Judgement, Kind, Sample
from feasible_mass.evaluate.scoring.absence import absence_scores
from feasible_mass.evaluate.scoring.arguments import argument_scores
from feasible_mass.evaluate.scoring.intervals import wilson
from feasible_mass.evaluate.scoring.judge import CALL_IN_A_REPLY
from feasible_mass.evaluate.scoring.results import CellScores, KindRates, RateName, ToolRates

_RARE = ("bad_reply", "abstained")


def summarise_cell(samples: list[Sample], replies_allowed: bool) -> CellScores:
    first = samples[0].output
    replies_allowed |= first.decoding == SERVED and first.log_z is not None
    referenced = [sample for sample in samples if sample.example.has_reference]
    turns = [sample for sample in referenced if not sample.example.form]
    absent = [_as_no_call(sample) for sample in samples if sample.example.absent]
    missed = [not s.judgement.called for s in turns if s.example.kind == "call"]
    false = [s.judgement.called for s in (*turns, *absent) if s.example.kind != "call"]
    withheld = Counter(s.output.withheld for s in samples if s.output.abstained)
    kinds = [sample.judgement.error_kind for sample in samples]
    taxed = [sample.output for sample in taxed_samples(samples, replies_allowed)]
    paths = [output.log_z for output in taxed if output.log_z]
    taxes = [abs(sum(log_z)) for log_z in paths]
    references = [abs(sum(s.output.reference_log_z)) for s in samples if s.output.reference_log_z]
    spent = [sample.output.spent for sample in samples if sample.output.spent]
    return CellScores(
        **_rates(samples),
        n_referenced=len(referenced),
        **_rate("cut", [sample.output.finish_reason == "length" for sample in samples]),
        **_rate("false_calls", false if replies_allowed or absent else []),
        **_rate("missed_calls", missed if replies_allowed else []),
        tax_n=len(paths),
        tax=_mean(taxes),
        mean_z=exp(-sum(taxes) / sum(map(len, paths))) if paths else None,
        min_z=median(exp(min(log_z)) for log_z in paths) if paths else None,
        overrides=_mean([len(each.overrides) for each in taxed if each.overrides is not None]),
        reference_tax_n=len(references),
        reference_tax=_mean(references),
        spent={key: fmean(each[key] for each in spent) for key in SPENT} if spent else None,
        errors={k: kinds.count(k) for k in get_args(ErrorKind) if k not in _RARE or k in kinds},
        by_kind={
            kind: _of_kind([each for each in (*turns, *absent) if each.example.kind == kind])
            for kind in get_args(Kind)
        },
        by_tool=_by_tool(turns),
        withheld={reason: count for reason, count in withheld.most_common() if reason},
        arguments=argument_scores(turns),
        absence=absence_scores(samples),
        latency=_latency(spent) if spent and samples[0].output.decoding == SERVED else None,
    )


def _as_no_call(sample: Sample) -> Sample:
    """No call is due where the catalogue lacks the entry, so a valid one is a false call."""
    called = sample.judgement.valid and sample.judgement.called
    verdict = Judgement(True, not called, not called, called)
    return Sample(replace(sample.example, has_reference=True), sample.output, verdict)


def _by_tool(samples: list[Sample]) -> dict[str, ToolRates]:
    judgements: dict[str, list[Judgement]] = defaultdict(list)
    for sample in (each for each in samples if each.example.kind == "call"):
        answered = (name for answer in sample.example.answers or () for name in answer)
        for name in {*answered, *(call.name for call in sample.example.calls)}:
            judgements[name].append(sample.judgement)
    return {
        name: ToolRates(
            n=len(own),
            right=sum(each.accurate for each in own),
            errors=dict(Counter(each.error_kind for each in own if each.error_kind).most_common()),
        )
        for name, own in sorted(judgements.items())
    }


def _latency(spent: list[dict[str, float]]) -> dict[str, float]:
    seconds = [each["seconds"] for each in spent]
    return {f"p{rank}": float(np.percentile(seconds, rank)) for rank in (50, 95)}


def _of_kind(samples: list[Sample]) -> KindRates:
    right = sum(sample.judgement.accurate for sample in samples)
    called = sum(sample.judgement.called for sample in samples)
    return KindRates(**_rates(samples), right=right, called=called)


def taxed_samples(samples: list[Sample], replies_allowed: bool) -> list[Sample]:
    return [s for s in samples if not (replies_allowed and _is_reply(s.judgement))]


def _is_reply(judgement: Judgement) -> bool:
    """Say whether the grammar took the output as a reply, which pays no tax and would dilute it."""
    return not judgement.called or judgement.problem == CALL_IN_A_REPLY


def _rates(samples: list[Sample]) -> dict[str, Any]:
    """Return the fields of `Rates`."""
    referenced = [sample.judgement for sample in samples if sample.example.has_reference]
    return {
        "n": len(samples),
        **_rate("validity", [sample.judgement.valid for sample in samples]),
        **_rate("accuracy", [each.accurate for each in referenced]),
        **_rate("lenient_accuracy", [bool(each.lenient_correct) for each in referenced]),
    }


def _rate(name: RateName, outcomes: list[bool]) -> dict[str, Any]:
    interval = wilson(sum(outcomes), len(outcomes)) if outcomes else None
    return {name: _mean(outcomes), f"{name}_interval": interval}


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None
