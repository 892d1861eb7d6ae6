"""log Z along given tokens, for the reference tax."""

from torch import Tensor

from feasible_mass.decode.batch import Batch
from feasible_mass.mass.reference import log_feasible_mass

CHUNK = 16  # steps a forward pass: bounds the logits held at once, and the padding


def log_z_along(
    batch: Batch, targets: dict[int, tuple[list[int], Tensor]]
) -> dict[int, list[float]]:
    """`targets` gives rows their tokens and `(steps, words)` masks. The batch is used up."""
    log_z = {
        row: [log_feasible_mass(batch.logits[row], masks[0]).item()]
        for row, (_, masks) in targets.items()
    }
    rows, start = list(range(len(batch.logits))), 0
    while unfinished := [row for row, (tokens, _) in targets.items() if len(tokens) > start + 1]:
        batch.select([rows.index(row) for row in unfinished])
        rows = unfinished
        chunks = [targets[row][0][:-1][start : start + CHUNK] for row in rows]
        width = max(map(len, chunks))
        logits = batch.feed([chunk + [0] * (width - len(chunk)) for chunk in chunks])
        for row, row_logits in zip(rows, logits, strict=True):
            masks = targets[row][1][start + 1 : start + 1 + CHUNK]
            log_z[row] += log_feasible_mass(row_logits[: len(masks)], masks).tolist()
        start += CHUNK
    return log_z
