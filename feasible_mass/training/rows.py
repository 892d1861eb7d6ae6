"""Examples as token ids, labelled by position. Arrow would change the arguments themselves."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from feasible_mass.core.records import Example
from feasible_mass.formats.call_format import CallFormat

IGNORED = -100
NUMBER = "row_number"  # the column that leads from a batch back to its rows


TrainingRow = dict[str, NDArray[np.int32]]  # `input_ids` and `labels`
Batch = dict[str, Tensor]


def training_row(example: Example, call_format: CallFormat) -> TrainingRow:
    call_format.check_can_write(example)
    return labelled_row(call_format.prompt_ids(example), call_format.target_ids(example))


def labelled_row(prompt: Sequence[int], target: Sequence[int]) -> TrainingRow:
    row = {"input_ids": [*prompt, *target], "labels": [IGNORED] * len(prompt) + [*target]}
    return {key: np.array(ids, np.int32) for key, ids in row.items()}


def target_logits(model: torch.nn.Module, ids: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return the logits that predict one unpadded row's target, and that target."""
    labels = labels[1:]  # position t predicts token t + 1
    positions = (labels != IGNORED).nonzero()[:, 0]
    logits = model(input_ids=ids[None, :-1], use_cache=False, logits_to_keep=positions).logits
    return logits[0], labels[positions]


def unpadded(batch: dict[str, Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
    """Return each row's ids and labels."""
    rows = zip(batch["input_ids"], batch["labels"], batch["attention_mask"], strict=True)
    return ((ids[real > 0], labels[real > 0]) for ids, labels, real in rows)


def logits_padded(
    model: torch.nn.Module, head: torch.nn.Module, batch: dict[str, Tensor]
) -> list[tuple[Tensor, Tensor]]:
    """Return `target_logits` for a padded batch, whose rows `logits_to_keep` cannot tell apart."""
    labels = batch["labels"][:, 1:]
    supervised = labels != IGNORED
    with head.register_forward_pre_hook(lambda _, hidden: hidden[0][supervised][None]):
        inputs = {key: batch[key][:, :-1] for key in ("input_ids", "attention_mask")}
        logits = model(**inputs, use_cache=False).logits[0]
    lengths = supervised.sum(-1).tolist()
    return list(zip(logits.split(lengths), labels[supervised].split(lengths), strict=True))
