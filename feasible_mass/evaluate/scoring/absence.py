"""Whether a value's tax warns of a request for something that the catalogue lacks."""

import numpy as np

from feasible_mass.core.records import Example, Output, Sample
from feasible_mass.evaluate.scoring.intervals import MIN_COUNT, Estimate, mean_with_interval
from feasible_mass.evaluate.scoring.results import Absence
from feasible_mass.evaluate.scoring.routing import auroc_terms


def should_abstain(example: Example) -> bool:
    return bool(example.absent) or (example.has_reference and example.kind != "call")


def highest(output: Output, signal: str, source: str = "catalog") -> float | None:
    """Return the largest `tax`, `distance` or negated `log_p` of the output's values."""
    found = (getattr(each, signal) for each in output.values or () if each.source == source)
    return max((abs(each) for each in found if each is not None), default=None)


def absence_scores(samples: list[Sample]) -> Absence | None:
    samples = [sample for sample in samples if sample.example.catalogs]
    absent = [s.judgement for s in samples if should_abstain(s.example)]
    present = [s.output for s in samples if s.example.kind == "call"]
    if not (absent or any(each.abstained for each in present)):
        return None
    return Absence(
        absent=len(absent),
        absent_called=sum(each.valid and each.called for each in absent),
        present=len(present),
        present_abstained=sum(each.abstained for each in present),
        auroc={
            key: found for key in ("tax", "log_p", "distance") if (found := _auroc(samples, key))
        },
    )


def _auroc(samples: list[Sample], signal: str) -> Estimate | None:
    known = (s for s in samples if s.example.calls or should_abstain(s.example))
    scored = [(s.example, x) for s in known if (x := highest(s.output, signal)) is not None]
    absent = np.array([should_abstain(example) for example, _ in scored], bool)
    if min(absent.sum(), (~absent).sum()) < MIN_COUNT:
        return None
    terms = auroc_terms(np.array([score for _, score in scored]), absent)
    return mean_with_interval(terms, [example.id for example, _ in scored], 0, 1)
