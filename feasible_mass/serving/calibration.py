"""Decides on development examples whether a model is served in int8, and fits its confidence and
thresholds to them, as it is served."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from feasible_mass.core.config import GROUNDED_OPTIONS
from feasible_mass.core.errors import notice
from feasible_mass.core.records import Example, Json, Output, Sample
from feasible_mass.engine.sources import ModelSource
from feasible_mass.evaluate.scoring.confidence import (
    CAUTIOUS_THRESHOLD,
    FEWEST_EXAMPLES,
    Calibration,
    ScopeClassifier,
    is_right,
    lowest_threshold,
)
from feasible_mass.evaluate.task import Task
from feasible_mass.evaluate.thresholds import (
    DecodeTasks,
    span_threshold,
    value_cut,
    value_threshold,
    with_absent_entries,
)
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.serving.guards import is_unsure
from feasible_mass.serving.policy import ServingPolicy, StoredCalibration

_MOST_FALSE = 0.06  # the share of development requests without a due call that may get one
_HIGHEST = 0.65  # the threshold rises no further, since above it many right calls are lost
_MOST_CHANGED = 0.01  # the share of development answers that int8 may change

DecodeIn = Callable[[bool, list[Task]], list[Output]]  # in int8 or not


def calibrate(
    source: ModelSource,
    call_format: CallFormat,
    decode_in: DecodeIn,
    examples: list[Example],
    *,
    keys: Json,
    tries_int8: bool,
    max_new_tokens: int,
    files: list[str],
    scope: ScopeClassifier | None,
    precision: float | None,
) -> StoredCalibration:
    """The config `keys` override the model's own. `files` are where the examples came from, and
    are empty if those were held out of the training data."""
    policy = ServingPolicy.of(source, None, keys)
    examples = [e for e in examples if (e.has_reference or e.absent) and not e.form]
    tasks = [policy.task(each, call_format, max_new_tokens) for each in examples]
    is_grounded = any(task.is_grounded for task in tasks) or keys.keys() & {*GROUNDED_OPTIONS}

    if (int8 := source.int8) is None:
        int8 = (
            tries_int8 and len(tasks) >= FEWEST_EXAMPLES and _int8_agrees(policy, tasks, decode_in)
        )
    decode = partial(decode_in, int8)
    policy, chosen = _with_tax_thresholds(policy, keys, tasks, decode)
    tasks = with_absent_entries(tasks)
    outputs = policy.decoded(tasks, decode)
    unsure = [
        task.judged(output)
        for task, output in zip(tasks, outputs, strict=True)
        if any(map(is_unsure, output.values or ()))
    ]
    found = Calibration.blank(scope).replace(
        max_unsure_tax=_rewording_limit(unsure),
        forgives_spans=isinstance(policy.config.max_span_tax, float),
    )

    def samples(calibration: Calibration) -> list[Sample]:
        trial = replace(policy, calibration=calibration, min_confidence=0)
        answers = trial.with_second_tries(tasks, trial.guarded(tasks, outputs), decode)
        return [task.judged(each.output) for task, each in zip(tasks, answers, strict=True)]

    # Rows that were held out of training repeat its phrasings, so their calls are all easy. A fit
    # to those and the bank would take every new phrasing for an unserved request.
    if files or not scope:
        found = found.fit(samples(found), call_format.syntax)
    fitted = found.replace(
        threshold=_threshold(samples(found), precision),
        precision=precision,
        n=len(examples),
        development=files,
        settings=policy.config.model_dump(include={*GROUNDED_OPTIONS}) if is_grounded else {},
        chosen=chosen,
        int8=int8,
    )
    return StoredCalibration(**dict(fitted), adapter_sha256=source.adapter_sha256)


def _int8_agrees(policy: ServingPolicy, tasks: list[Task], decode_in: DecodeIn) -> bool:
    """Return whether int8 makes float32's calls. Any rounding can tip a near tie, so an output
    counts only if one of the two holds it more likely than not."""
    full, fast = (
        policy.guarded(tasks, policy.decoded(tasks, partial(decode_in, int8)))
        for int8 in (False, True)
    )
    changed = sum(
        a.calls != b.calls
        and max(a.output.confidence or 0, b.output.confidence or 0) > CAUTIOUS_THRESHOLD
        for a, b in zip(full, fast, strict=True)
    )
    agrees = changed <= _MOST_CHANGED * len(tasks)
    notice(
        f"int8 changes {changed} confident answers of {len(tasks)}, so it is served in "
        f"{'int8' if agrees else 'float32'}."
    )
    return agrees


def _with_tax_thresholds(
    policy: ServingPolicy, keys: Json, tasks: list[Task], decode: DecodeTasks
) -> tuple[ServingPolicy, list[str]]:
    """Replace each `auto` by a number, and return the keys that got one."""
    chosen: Json = {}
    if policy.config.max_span_tax == "auto":
        chosen["max_span_tax"] = span_threshold(tasks, decode)
    if policy.config.max_value_tax == "auto":
        so_far = ServingPolicy.of(policy.source, None, keys | chosen)
        chosen["max_value_tax"] = value_threshold(tasks, partial(so_far.decoded, decode=decode))
    # The tax includes the penalty that it was measured under, so that must not change.
    nearness = {"nearness": policy.config.grounded_options["nearness"]} if chosen else {}
    return ServingPolicy.of(policy.source, None, keys | nearness | chosen), list(chosen)


def _threshold(samples: list[Sample], precision: float | None) -> float | None:
    """Return the cautious threshold, or a higher one: the one that reaches `precision`, or without
    that aim the one that keeps false calls rare. None says that nothing reaches the aim."""
    if precision is not None and len(samples) >= FEWEST_EXAMPLES:
        scores = [each.output.confidence or 0 for each in samples]
        lowest = lowest_threshold(scores, list(map(is_right, samples)), precision)
        return lowest and max(lowest, CAUTIOUS_THRESHOLD)
    undue = [each for each in samples if each.example.kind != "call"]
    false = sorted((s.output.confidence or 0 for s in undue if s.judgement.called), reverse=True)
    needed = false[int(_MOST_FALSE * len(undue)) :][:1] if len(undue) >= FEWEST_EXAMPLES else []
    return round(min(_HIGHEST, max([CAUTIOUS_THRESHOLD, *(each + 1e-6 for each in needed)])), 6)


def _rewording_limit(unsure: list[Sample]) -> float | None:
    """Return the tax up to which a name that the catalogue chose is worth calling, if any is."""
    is_ever_right = any(each.example.calls and each.judgement.accurate for each in unsure)
    return value_cut(unsure) if is_ever_right else None
