"""The figures of one cell, which is one model with one decoding on one data file.

Validity and the tax cover every example. Accuracy, false calls and missed calls cover those with a
reference. `results.py` defines each figure beside its field.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import ceil, exp
from statistics import fmean, median
from typing import Any, get_args

import numpy as np

from feasible_mass.core.records import (
    SERVED,
    SPENT,
    ErrorKind,
    Example,
    Judgement,
    Kind,
    Output,
    Sample,
)
from feasible_mass.evaluate.scoring.confidence import Calibration
from feasible_mass.evaluate.scoring.intervals import Estimate, auroc, proportion
from feasible_mass.evaluate.scoring.judge import CALL_IN_A_REPLY
from feasible_mass.evaluate.scoring.matching import needed_keys, pairing
from feasible_mass.evaluate.scoring.results import (
    Absence,
    AllArguments,
    ArgumentScores,
    CellScores,
    Coverage,
    KindRates,
    RateName,
    ToolRates,
)
from feasible_mass.formats.syntaxes import find_calls

_LISTED_ONLY_IF_SEEN = (
    "bad_reply",
    "false_statement",
    "wrong_reply",
    "wrong_question",
    "abstained",
)
_UNPARSED = ("no_parse", "cut", "no_prediction")
_CURVE_POINTS, _BINS = 20, 10


def summarise_cell(samples: list[Sample], replies_allowed: bool) -> CellScores:
    is_served = samples[0].output.decoding == SERVED
    replies_allowed |= is_served and samples[0].output.log_z is not None  # a guard may reply
    referenced = [sample for sample in samples if sample.example.has_reference]
    turns = [sample for sample in referenced if not sample.example.form]
    absent = [_as_no_call(sample) for sample in samples if sample.example.absent]
    missed = [not s.judgement.called for s in turns if s.example.kind == "call"]
    false = [s.judgement.called for s in turns + absent if s.example.kind != "call"]
    withheld = Counter(s.output.withheld for s in samples if s.output.abstained)
    errors = Counter(sample.judgement.error_kind for sample in samples)
    taxed = [sample.output for sample in taxed_samples(samples, replies_allowed)]
    paths = [output.log_z for output in taxed if output.log_z]
    references = [abs(sum(s.output.reference_log_z)) for s in samples if s.output.reference_log_z]
    spent = [sample.output.spent for sample in samples if sample.output.spent]
    return CellScores(
        **_rates(samples),
        n_referenced=len(referenced),
        **_rate("cut", [sample.output.finish_reason == "length" for sample in samples]),
        **_rate("false_calls", false if replies_allowed or absent else []),
        **_rate("missed_calls", missed if replies_allowed else []),
        **tax_figures(taxed),
        min_z=median(exp(min(log_z)) for log_z in paths) if paths else None,
        overrides=_mean([len(each.overrides) for each in taxed if each.overrides is not None]),
        reference_tax_n=len(references),
        reference_tax=_mean(references),
        spent={key: fmean(each[key] for each in spent) for key in SPENT} if spent else None,
        errors={
            k: errors[k] for k in get_args(ErrorKind) if errors[k] or k not in _LISTED_ONLY_IF_SEEN
        },
        by_kind={kind: _of_kind(turns + absent, kind) for kind in get_args(Kind)},
        by_tool=_by_tool(turns),
        withheld={reason: count for reason, count in withheld.most_common() if reason},
        arguments=argument_scores(turns),
        absence=_absence([sample for sample in samples if sample.example.catalogs]),
        latency=_latency(spent) if spent and is_served else None,
    )


def tax_figures(outputs: list[Output]) -> dict[str, Any]:
    """Return `tax_n`, `tax` and `mean_z`, over the outputs that have a Z."""
    paths = [output.log_z for output in outputs if output.log_z]
    taxes = [abs(sum(log_z)) for log_z in paths]
    mean_z = exp(-sum(taxes) / sum(map(len, paths))) if paths else None
    return {"tax_n": len(paths), "tax": _mean(taxes), "mean_z": mean_z}


def taxed_samples(samples: list[Sample], replies_allowed: bool) -> list[Sample]:
    """Leave out what the grammar took for a plain reply. It pays no tax, and would dilute it."""
    if not replies_allowed:
        return samples
    return [s for s in samples if s.judgement.called and s.judgement.problem != CALL_IN_A_REPLY]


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
    found = proportion(outcomes)
    return {name: found and found.estimate, f"{name}_interval": found and (found.low, found.high)}


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None


def _latency(spent: list[dict[str, float]]) -> dict[str, float]:
    seconds = [each["seconds"] for each in spent]
    return {f"p{rank}": float(np.percentile(seconds, rank)) for rank in (50, 95)}


def _of_kind(turns: list[Sample], kind: Kind) -> KindRates:
    samples = [sample for sample in turns if sample.example.kind == kind]
    right = sum(sample.judgement.accurate for sample in samples)
    called = sum(sample.judgement.called for sample in samples)
    return KindRates(**_rates(samples), right=right, called=called)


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


def argument_scores(samples: list[Sample]) -> AllArguments:
    """Return precision, recall and F1 of the top-level arguments, overall and for each one.

    An argument is right if its tool and its whole value are. A wrong value is both spurious and
    missed. An output that does not parse gives no arguments.
    """
    counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for sample in samples:
        for tool, keys, outcome in _argument_outcomes(sample):
            for key in keys:
                counts[tool, key][outcome] += 1
    each = [_f1(counts[t, key]).replace(tool=t, argument=key) for t, key in sorted(counts)]
    return AllArguments(**dict(_f1(sum(counts.values(), Counter()))), by_argument=each)


def _argument_outcomes(sample: Sample) -> Iterator[tuple[str, set[str], str]]:
    example, output = sample.example, sample.output
    has_no_calls = sample.judgement.error_kind in _UNPARSED or output.abstained
    calls = [] if has_no_calls else find_calls(output.output, example.schemas)
    expected = [(call.name, set(call.arguments)) for call in example.calls]
    if example.answers:
        expected = [(t, needed_keys(keys)) for each in example.answers for t, keys in each.items()]
    given = {at: (call.name, set(call.arguments)) for at, call in enumerate(calls)}
    due = dict(enumerate(expected))
    for call, reference, difference in pairing(calls, example):
        if difference.kind != "wrong_tool":
            (tool, keys), (_, needed) = given.pop(call), due.pop(reference)
            yield tool, (keys | needed) - difference.keys, "right"
            yield tool, keys & difference.keys, "spurious"
            yield tool, set(difference.keys - difference.extra), "missed"
    yield from ((tool, keys, "spurious") for tool, keys in given.values())
    yield from ((tool, keys, "missed") for tool, keys in due.values())


def _f1(counts: Counter[str]) -> ArgumentScores:
    right = counts["right"]
    given, due = right + counts["spurious"], right + counts["missed"]
    totals = {"precision": given, "recall": due, "f1": (given + due) / 2}
    scores = {name: right / total if total else None for name, total in totals.items()}
    return ArgumentScores.model_validate({**counts, **scores})


def should_abstain(example: Example) -> bool:
    """Return whether no call is due: the reference is a reply, or is not in its catalogue."""
    return bool(example.absent) or (example.has_reference and example.kind != "call")


def outcomes_of(sample: Sample) -> list[str]:
    """Return each way in which the output is wrong, the most telling first."""
    example, judgement = (
        sample.example,
        (_as_no_call(sample) if sample.example.absent else sample).judgement,
    )
    found: list[str] = [kind] if (kind := sample.judgement.error_kind) else []
    if example.form or not (example.has_reference or example.absent):
        return found
    if judgement.called == should_abstain(example):
        mistake = "false_call" if judgement.called else "missed_call"
        found.insert(len(found) if kind in (*_UNPARSED, "abstained") else 0, mistake)
    return found


def highest(output: Output, signal: str, source: str = "catalog") -> float | None:
    """Return the largest `tax`, `distance` or negated `log_p` of the output's grounded values."""
    found = (getattr(each, signal) for each in output.values or () if each.source == source)
    return max((abs(each) for each in found if each is not None), default=None)


def _as_no_call(sample: Sample) -> Sample:
    """Judge a request for an entry that the catalogue lacks: any valid call is a false call."""
    called = sample.judgement.valid and sample.judgement.called
    judgement = Judgement(valid=True, correct=not called, lenient_correct=not called, called=called)
    return Sample(replace(sample.example, has_reference=True), sample.output, judgement)


def _absence(samples: list[Sample]) -> Absence | None:
    absent = [s.judgement for s in samples if should_abstain(s.example)]
    present = [s.output for s in samples if s.example.kind == "call"]
    if not (absent or any(each.abstained for each in present)):
        return None
    aurocs = {signal: _absence_auroc(samples, signal) for signal in ("tax", "log_p", "distance")}
    return Absence(
        absent=len(absent),
        absent_called=sum(each.valid and each.called for each in absent),
        present=len(present),
        present_abstained=sum(each.abstained for each in present),
        auroc={signal: found for signal, found in aurocs.items() if found},
    )


def _absence_auroc(samples: list[Sample], signal: str) -> Estimate | None:
    known = (s for s in samples if s.example.calls or should_abstain(s.example))
    scored = [s for s in known if highest(s.output, signal) is not None]
    scores = np.array([highest(s.output, signal) for s in scored])
    absent = np.array([should_abstain(s.example) for s in scored], bool)
    return auroc(scores, absent, [s.example.id for s in scored])


def coverage_of(cell: list[Sample], calibration: Calibration, data: str) -> Coverage | None:
    """Measure the cell's confidences, or return None if it has none, or no references."""
    samples = [s for s in cell if s.example.has_reference and s.output.confidence is not None]
    if not samples:
        return None
    scores = np.array([sample.output.confidence for sample in samples], float)
    right = np.array([sample.judgement.accurate for sample in samples])
    answered = scores >= calibration.least_confidence
    order = np.argsort(-scores, kind="stable")
    counts = (ceil(len(order) * point / _CURVE_POINTS) for point in range(1, _CURVE_POINTS + 1))
    gaps = [abs((scores - right)[own].sum()) for own in np.array_split(order, _BINS)]
    return Coverage(
        data=data,
        model=samples[0].output.model,
        decoding=samples[0].output.decoding,
        n=len(samples),
        coverage=proportion(answered.tolist()),
        precision=proportion(right[answered].tolist()),
        calibration_error=float(sum(gaps) / len(samples)),
        auroc=auroc(-scores, ~right, [sample.example.cluster for sample in samples]),
        risks=[float((~right)[scores >= scores[order[count - 1]]].mean()) for count in counts],
    )
