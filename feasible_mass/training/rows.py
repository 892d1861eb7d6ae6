"""Examples as token ids, labelled by position. Arrow would change the arguments themselves."""

import numpy as np

from feasible_mass.formats.call_format import CallFormat
from feasible_mass.records import Example, Json

IGNORED = -100


def training_row(example: Example, call_format: CallFormat) -> Json:
    prompt, target = call_format.prompt_ids(example), call_format.target_ids(example)
    row = {"input_ids": prompt + target, "labels": [IGNORED] * len(prompt) + target}
    return {key: np.array(ids, np.int32) for key, ids in row.items()}
