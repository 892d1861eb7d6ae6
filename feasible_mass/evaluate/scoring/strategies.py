"""Each of a model's decodings against one of them, paired over examples."""

import numpy as np

from feasible_mass.core.records import Sample, main_decoding
from feasible_mass.evaluate.scoring.cells import taxed_samples
from feasible_mass.evaluate.scoring.intervals import Mean, rate_contrast, unbounded_mean
from feasible_mass.evaluate.scoring.results import DataSummary, StrategyContrast


def strategy_contrasts(cells: dict[str, list[Sample]], data: DataSummary) -> list[StrategyContrast]:
    """Set each of one model's decodings against the grammar's, or else against its first."""
    against = main_decoding(cells) or next(iter(cells))
    return [
        StrategyContrast(
            data=data.name,
            model=cell[0].output.model,
            decoding=decoding,
            against=against,
            accuracy=accuracy_gain(cell, cells[against]),
            tax=tax_change(cell, cells[against], data.tool_choice == "auto"),
        )
        for decoding, cell in cells.items()
        if decoding != against
    ]


def accuracy_gain(cell: list[Sample], other: list[Sample]) -> Mean | None:
    if not (pairs := [p for p in zip(cell, other, strict=True) if p[0].example.has_reference]):
        return None
    outcomes = np.array([[each.judgement.accurate for each in pair] for pair in pairs], float)
    found = rate_contrast(outcomes.T, (1, -1), [sample.example.cluster for sample, _ in pairs])
    return Mean(**dict(found), n=len(pairs))


def tax_change(cell: list[Sample], other: list[Sample], replies_allowed: bool) -> Mean | None:
    """Return the mean change in tax, over the examples that are taxed in both cells."""
    after, before = (
        {s.example.id: s.output.tax for s in taxed_samples(c, replies_allowed)}
        for c in (cell, other)
    )
    changes = [
        (new - old, example.cluster)
        for example in (sample.example for sample in cell)
        if (new := after.get(example.id)) is not None
        and (old := before.get(example.id)) is not None
    ]
    return unbounded_mean([each[0] for each in changes], [each[1] for each in changes], flip_size=1)
