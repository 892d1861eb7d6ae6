"""What the grammar and the tuning each add, and their interaction, paired over examples."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from feasible_mass.core.records import Judgement, Sample
from feasible_mass.evaluate.scoring.intervals import (
    Estimate,
    Floats,
    log_odds_contrast,
    rate_contrast,
)
from feasible_mass.evaluate.scoring.results import Gain, Interaction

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


def grammar_effect(free: list[Sample], constrained: list[Sample]) -> tuple[int, int]:
    """Return how many examples the grammar rescued, and how many it broke."""
    pairs = [
        (before.judgement.accurate, after.judgement.accurate)
        for before, after in zip(free, constrained, strict=True)
    ]
    return pairs.count((False, True)), pairs.count((True, False))


@dataclass(frozen=True)
class TwoByTwo:
    cells: list[list[Sample]]  # in the order of the constants above, on the same examples
    labels: dict[str, Any]  # `data`, `model` and `baseline`

    def gains(self, with_better_cells: bool) -> list[Gain]:
        """Return each gain. `better_cells` sets each model's more accurate cell against the
        other's. In a tie, that is the constrained one."""
        outcomes = self._outcomes("accuracy")

        def gain(name: str, pair: tuple[int, int], **decodings: str) -> Gain:
            found = rate_contrast(outcomes[list(pair)], (1, -1), self._clusters)
            return Gain(**self.labels, **dict(found), gain=name, **decodings)

        gains = [gain(name, pair) for name, pair in GAINS.items()]
        if with_better_cells:
            first = max(BASE_CONSTRAINED, BASE_FREE, key=lambda at: outcomes[at].sum())
            second = max(TUNED_CONSTRAINED, TUNED_FREE, key=lambda at: outcomes[at].sum())
            decoding, against = (self.cells[at][0].output.decoding for at in (second, first))
            gains.append(gain("better_cells", (second, first), decoding=decoding, against=against))
        return gains

    def interactions(self) -> list[Interaction]:
        """Return the interaction for each metric and scale. The first is the primary test."""
        return [
            Interaction(
                **self.labels, metric=metric, scale=scale, **dict(found or {}), verdict=_sign(found)
            )
            for metric in _METRICS
            for scale, contrast in (("difference", rate_contrast), ("log_odds", log_odds_contrast))
            for found in [contrast(self._outcomes(metric), INTERACTION_SIGNS, self._clusters)]
        ]

    @property
    def _clusters(self) -> list[str]:
        return [sample.example.cluster for sample in self.cells[0]]

    def _outcomes(self, metric: str) -> Floats:
        passed = _METRICS[metric]
        return np.array([[passed(s.judgement) for s in cell] for cell in self.cells], dtype=float)


def _sign(interaction: Estimate | None) -> str:
    if interaction is None:
        return "not estimable"
    if interaction.low > 0:
        return "super-additive"
    return "sub-additive" if interaction.high < 0 else "inconclusive"
