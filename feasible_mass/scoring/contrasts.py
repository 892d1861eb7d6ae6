"""What the grammar and the tuning each add, and their interaction, paired over examples."""

from collections.abc import Callable
from dataclasses import asdict, dataclass

import numpy as np

from feasible_mass.records import Json, Judgement, Sample
from feasible_mass.scoring.intervals import Estimate, Floats, log_odds_contrast, rate_contrast

BASE_FREE, BASE_CONSTRAINED, TUNED_FREE, TUNED_CONSTRAINED = range(4)
INTERACTION_SIGNS = (1, -1, -1, 1)
GAINS = {  # name: (to, from)
    "grammar_alone": (BASE_CONSTRAINED, BASE_FREE),
    "tuning_alone": (TUNED_FREE, BASE_FREE),
    "both": (TUNED_CONSTRAINED, BASE_FREE),
    "both_over_grammar": (TUNED_CONSTRAINED, BASE_CONSTRAINED),
    "both_over_tuning": (TUNED_CONSTRAINED, TUNED_FREE),
}
_METRICS: dict[str, Callable[[Judgement], bool]] = {
    "accuracy": lambda judgement: judgement.accurate,
    "lenient_accuracy": lambda judgement: bool(judgement.lenient_correct),
    "validity": lambda judgement: judgement.valid,
}


def grammar_effect(free: list[Sample], constrained: list[Sample]) -> Json:
    pairs = [
        (before.judgement.accurate, after.judgement.accurate)
        for before, after in zip(free, constrained, strict=True)
    ]
    return {"rescued": pairs.count((False, True)), "broken": pairs.count((True, False))}


@dataclass(frozen=True)
class TwoByTwo:
    cells: list[list[Sample]]  # in the order of the constants above, on the same examples

    def gains(self) -> list[Json]:
        outcomes = self._outcomes("accuracy")
        return [
            {"gain": name} | asdict(rate_contrast(outcomes[list(pair)], (1, -1), self._clusters))
            for name, pair in GAINS.items()
        ]

    def better_cells(self) -> Json:
        """Returns the second model's more accurate cell against the first's. In a tie, that is
        the constrained one."""
        outcomes = self._outcomes("accuracy")
        first = max(BASE_CONSTRAINED, BASE_FREE, key=lambda at: outcomes[at].sum())
        second = max(TUNED_CONSTRAINED, TUNED_FREE, key=lambda at: outcomes[at].sum())
        found = asdict(rate_contrast(outcomes[[second, first]], (1, -1), self._clusters))
        decoding, against = (self.cells[at][0].output.decoding for at in (second, first))
        return {"gain": "better_cells", "decoding": decoding, "against": against} | found

    def interactions(self) -> list[Json]:
        """The first is the primary test."""
        return [
            {"metric": metric, "scale": scale}
            | _with_verdict(contrast(self._outcomes(metric), INTERACTION_SIGNS, self._clusters))
            for metric in _METRICS
            for scale, contrast in (("difference", rate_contrast), ("log_odds", log_odds_contrast))
        ]

    @property
    def _clusters(self) -> list[str]:
        return [sample.example.cluster for sample in self.cells[0]]

    def _outcomes(self, metric: str) -> Floats:
        passed = _METRICS[metric]
        return np.array([[passed(s.judgement) for s in cell] for cell in self.cells], dtype=float)


def _with_verdict(interaction: Estimate | None) -> Json:
    if interaction is None:
        return {"estimate": None, "low": None, "high": None, "verdict": "not estimable"}
    verdict = "inconclusive"
    if interaction.low > 0:
        verdict = "super-additive"
    elif interaction.high < 0:
        verdict = "sub-additive"
    return asdict(interaction) | {"verdict": verdict}
