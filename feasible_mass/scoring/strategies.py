"""Each of a model's decodings against one of them, paired over examples."""

from dataclasses import asdict

import numpy as np

from feasible_mass.records import CONSTRAINED, Json, Sample
from feasible_mass.scoring.cells import taxed_samples
from feasible_mass.scoring.intervals import mean_with_interval, rate_contrast


def strategy_contrasts(cells: dict[str, list[Sample]], replies_allowed: bool) -> list[Json]:
    """`cells` are by decoding. The others are set against the constrained one, or the first."""
    against = CONSTRAINED if CONSTRAINED in cells else next(iter(cells))
    return [
        {"decoding": decoding, "against": against}
        | {"accuracy": accuracy_gain(cell, cells[against])}
        | {"tax": tax_change(cell, cells[against], replies_allowed)}
        for decoding, cell in cells.items()
        if decoding != against
    ]


def accuracy_gain(cell: list[Sample], other: list[Sample]) -> Json | None:
    if not (pairs := [p for p in zip(cell, other, strict=True) if p[0].example.has_reference]):
        return None
    outcomes = np.array([[each.judgement.accurate for each in pair] for pair in pairs], float)
    found = rate_contrast(outcomes.T, (1, -1), [sample.example.cluster for sample, _ in pairs])
    return asdict(found) | {"n": len(pairs)}


def tax_change(cell: list[Sample], other: list[Sample], replies_allowed: bool) -> Json | None:
    """Over the examples that are taxed in both."""
    after, before = (
        {
            s.example.id: s.output.tax or 0.0
            for s in taxed_samples(c, replies_allowed)
            if s.output.log_z
        }
        for c in (cell, other)
    )
    examples = [s.example for s in cell if s.example.id in after and s.example.id in before]
    if len(examples) < 2:
        return None
    changes = np.array([after[example.id] - before[example.id] for example in examples])
    found = mean_with_interval(changes, [each.cluster for each in examples], -np.inf, np.inf)
    return asdict(found) | {"n": len(examples)}
