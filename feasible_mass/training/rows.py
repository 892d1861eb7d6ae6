"""Examples as token ids, labelled by position. Arrow would change the arguments themselves."""

import numpy as np
import torch
from torch import Tensor

from feasible_mass.formats.call_format import CallFormat
from feasible_mass.records import Example, Json

IGNORED = -100


def training_row(example: Example, call_format: CallFormat) -> Json:
    prompt, target = call_format.prompt_ids(example), call_format.target_ids(example)
    row = {"input_ids": prompt + target, "labels": [IGNORED] * len(prompt) + target}
    return {key: np.array(ids, np.int32) for key, ids in row.items()}


def target_logits(model: torch.nn.Module, ids: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """For one unpadded row: the logits that predict its target, and that target."""
    labels = labels[1:]  # position t predicts token t + 1
    positions = (labels != IGNORED).nonzero()[:, 0]
    logits = model(input_ids=ids[None, :-1], use_cache=False, logits_to_keep=positions).logits
    return logits[0], labels[positions]
