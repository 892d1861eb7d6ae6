"""One cell's figures: a model and a decoding on a data file."""

from math import exp
from statistics import fmean, median
from typing import get_args

from feasible_mass.records import SPENT, ErrorKind, Json, Judgement, Kind, Sample
from feasible_mass.scoring.arguments import argument_scores
from feasible_mass.scoring.intervals import wilson
from feasible_mass.scoring.judge import CALL_IN_A_REPLY


def summarise_cell(samples: list[Sample], replies_allowed: bool) -> Json:
    judged = [sample.judgement for sample in samples]
    referenced = [sample for sample in samples if sample.example.has_reference]
    should_call = [s.judgement.called for s in referenced if s.example.calls]
    should_not = [s.judgement.called for s in referenced if not s.example.calls]
    turns = [sample for sample in referenced if not sample.example.form]
    kinds = [judgement.error_kind for judgement in judged]
    return {
        "n": len(samples),
        "n_referenced": len(referenced),
        **_rate("validity", [j.valid for j in judged]),
        **_rate("accuracy", [s.judgement.accurate for s in referenced]),
        **_rate("lenient_accuracy", [bool(s.judgement.lenient_correct) for s in referenced]),
        **_rate("cut", [sample.output.finish_reason == "length" for sample in samples]),
        **_rate("false_calls", should_not if replies_allowed else []),
        **_rate("missed_calls", [not c for c in should_call] if replies_allowed else []),
        **_mass(taxed_samples(samples, replies_allowed)),
        **_reference_tax(samples),
        **_spent(samples),
        "errors": {
            k: kinds.count(k) for k in get_args(ErrorKind) if k != "bad_reply" or k in kinds
        },
        "by_kind": {k: _of_kind([s for s in turns if s.example.kind == k]) for k in get_args(Kind)},
        "arguments": argument_scores(turns),
    }


def _of_kind(samples: list[Sample]) -> Json:
    judged = [sample.judgement for sample in samples]
    return {
        "n": len(samples),
        "right": sum(j.accurate for j in judged),
        "called": sum(j.called for j in judged),
        **_rate("accuracy", [j.accurate for j in judged]),
        **_rate("validity", [j.valid for j in judged]),
        **_rate("lenient_accuracy", [bool(j.lenient_correct) for j in judged]),
    }


def call_errors(cell: Json) -> dict[str, tuple[int, int]]:
    """Returns the missed and the false calls, each as a count and the most that it could be."""
    due = cell["by_kind"]["call"]
    replies = [each for kind, each in cell["by_kind"].items() if kind != "call"]
    return {
        "missed_calls": (due["n"] - due["called"], due["n"]),
        "false_calls": (sum(each["called"] for each in replies), sum(e["n"] for e in replies)),
    }


def taxed_samples(samples: list[Sample], replies_allowed: bool) -> list[Sample]:
    return [s for s in samples if not (replies_allowed and _is_reply(s.judgement))]


def _is_reply(judgement: Judgement) -> bool:
    """To the grammar, that is. A reply pays no tax, and would only dilute it."""
    return not judgement.called or judgement.problem == CALL_IN_A_REPLY


def _rate(name: str, outcomes: list[bool]) -> Json:
    if not outcomes:
        return {name: None, f"{name}_interval": None}
    return {name: fmean(outcomes), f"{name}_interval": list(wilson(sum(outcomes), len(outcomes)))}


def _mass(samples: list[Sample]) -> Json:
    paths = [sample.output.log_z for sample in samples if sample.output.log_z]
    overrides = [len(s.output.overrides) for s in samples if s.output.overrides is not None]
    taxes = [tax for sample in samples if (tax := sample.output.tax) is not None]
    return {
        "tax_n": len(paths),
        "tax": fmean(taxes) if paths else None,
        "mean_z": exp(-sum(taxes) / sum(map(len, paths))) if paths else None,
        "min_z": median(exp(min(log_z)) for log_z in paths) if paths else None,
        "overrides": fmean(overrides) if overrides else None,
    }


def _spent(samples: list[Sample]) -> Json:
    if not (spent := [sample.output.spent for sample in samples if sample.output.spent]):
        return {}
    return {"spent": {key: fmean(each[key] for each in spent) for key in SPENT}}


def _reference_tax(samples: list[Sample]) -> Json:
    taxes = [abs(sum(s.output.reference_log_z)) for s in samples if s.output.reference_log_z]
    return {"reference_tax_n": len(taxes), "reference_tax": fmean(taxes) if taxes else None}
