"""Whether an output's tax tells a wrong call from a right one, and better than its log p does."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from feasible_mass.core.records import Sample
from feasible_mass.evaluate.scoring.intervals import MIN_COUNT, Estimate, Floats, mean_with_interval


@dataclass(frozen=True)
class Routing:
    n: int
    wrong: int
    tax: Estimate | None = None  # each an AUROC
    log_p: Estimate | None = None
    tax_over_log_p: Estimate | None = None


def routing(taxed: list[Sample]) -> Routing:
    """Return the AUROCs. Cut outputs are left out: they are known to be wrong without any score."""
    samples = [s for s in taxed if s.example.has_reference and s.output.finish_reason == "stop"]
    wrong = np.array([not sample.judgement.accurate for sample in samples], dtype=bool)
    counts, clusters = (len(wrong), int(wrong.sum())), [s.example.cluster for s in samples]
    if min(wrong.sum(), (~wrong).sum()) < MIN_COUNT:
        return Routing(*counts)
    by_tax = auroc_terms(np.array([sample.output.tax for sample in samples]), wrong)
    tax = mean_with_interval(by_tax, clusters, 0, 1)
    if not all(sample.output.log_p for sample in samples):
        return Routing(*counts, tax)
    by_log_p = auroc_terms(np.array([-sum(s.output.log_p or ()) for s in samples]), wrong)
    log_p = mean_with_interval(by_log_p, clusters, 0, 1)
    return Routing(*counts, tax, log_p, mean_with_interval(by_tax - by_log_p, clusters, -1, 1))


def auroc_terms(scores: Floats, wrong: NDArray[np.bool_]) -> Floats:
    """Return a term for each output. Their mean is the AUROC, with DeLong's variance."""
    terms = np.empty(len(scores))
    wins = _share_below(scores[wrong], scores[~wrong])
    losses = 1 - _share_below(scores[~wrong], scores[wrong])
    terms[wrong] = (wins - wins.mean()) / wrong.mean()
    terms[~wrong] = (losses - wins.mean()) / (~wrong).mean()
    return terms + wins.mean()


def _share_below(scores: Floats, others: Floats) -> Floats:
    """Return for each score the share of the others that are lower. A tie counts half."""
    others = np.sort(others)
    return (others.searchsorted(scores) + others.searchsorted(scores, "right")) / 2 / len(others)
