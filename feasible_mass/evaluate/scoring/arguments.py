"""Precision, recall and F1 of a cell's arguments, in all and for each argument."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from feasible_mass.core.records import Example, Sample
from feasible_mass.evaluate.scoring.bfcl_rules import needed_keys
from feasible_mass.evaluate.scoring.matching import pairing
from feasible_mass.evaluate.scoring.results import AllArguments, ArgumentScores
from feasible_mass.formats.lenient import find_calls

_UNPARSED = ("no_parse", "cut", "no_prediction")


def argument_scores(samples: list[Sample]) -> AllArguments:
    """Return the scores, in all and by argument. An argument is right if its tool and its whole
    value are. A wrong value is both spurious and missed. An output that does not parse gives no
    arguments."""
    counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for sample in samples:
        for tool, keys, outcome in _outcomes(sample):
            for key in keys:
                counts[tool, key][outcome] += 1
    each = [_scores(counts[t, key]).replace(tool=t, argument=key) for t, key in sorted(counts)]
    return AllArguments(**dict(_scores(sum(counts.values(), Counter()))), by_argument=each)


def _outcomes(sample: Sample) -> Iterator[tuple[str, set[str], str]]:
    is_void = sample.judgement.error_kind in _UNPARSED or sample.output.abstained
    calls = [] if is_void else find_calls(sample.output.output, sample.example.schemas)
    given = {at: (call.name, set(call.arguments)) for at, call in enumerate(calls)}
    due = dict(enumerate(_due(sample.example)))
    for call, reference, difference in pairing(calls, sample.example):
        if difference.kind != "wrong_tool":
            (tool, keys), (_, needed) = given.pop(call), due.pop(reference)
            yield tool, (keys | needed) - difference.keys, "right"
            yield tool, keys & difference.keys, "spurious"
            yield tool, set(difference.keys - difference.extra), "missed"
    yield from ((tool, keys, "spurious") for tool, keys in given.values())
    yield from ((tool, keys, "missed") for tool, keys in due.values())


def _due(example: Example) -> list[tuple[str, set[str]]]:
    if example.answers:
        return [(t, needed_keys(keys)) for answer in example.answers for t, keys in answer.items()]
    return [(call.name, set(call.arguments)) for call in example.calls]


def _scores(counts: Counter[str]) -> ArgumentScores:
    right, spurious, missed = (counts[key] for key in ("right", "spurious", "missed"))
    wholes = {"precision": right + spurious, "recall": right + missed}
    wholes_and_f1 = wholes | {"f1": sum(wholes.values()) / 2}
    scores = {name: right / whole if whole else None for name, whole in wholes_and_f1.items()}
    return ArgumentScores.model_validate({**counts, **scores})
