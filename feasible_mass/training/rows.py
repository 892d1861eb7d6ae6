"""Training rows: one for a turn, joined into one for a conversation, and with swapped values.

A row is token ids with labels. Labels are masked by position, because a pad token can also be the
stop token. Each unbroken stretch of labels is a target, such as one assistant turn.
"""

import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import inf

import numpy as np
from numpy.typing import NDArray

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Example
from feasible_mass.data.swaps import Swaps
from feasible_mass.formats.call_format import CallFormat

IGNORED = -100

TrainingRow = dict[str, NDArray[np.int32]]  # `input_ids` and `labels`, as TRL takes them


def training_row(example: Example, call_format: CallFormat) -> TrainingRow:
    call_format.check_can_write(example)
    return labelled_row(call_format.prompt_ids(example), call_format.target_ids(example))


def labelled_row(prompt: Sequence[int], target: Sequence[int]) -> TrainingRow:
    row = {"input_ids": [*prompt, *target], "labels": [IGNORED] * len(prompt) + [*target]}
    return {key: np.array(ids, np.int32) for key, ids in row.items()}


def joined(rows: Sequence[TrainingRow]) -> Iterator[tuple[TrainingRow, int]]:
    """Join a conversation's rows wherever a row begins with the one before it. Yield each joined
    row with the number of its turns. Attention is causal, so no turn's gradient changes."""
    row, turns = rows[0], 1
    for later in rows[1:]:
        length = len(row["input_ids"])
        is_prompt = (later["labels"][: length + 1] == IGNORED).all()
        if is_prompt and np.array_equal(later["input_ids"][:length], row["input_ids"]):
            labels = np.concatenate([row["labels"], later["labels"][length:]])
            row, turns = later | {"labels": labels}, turns + 1
        else:
            yield row, turns
            row, turns = later, 1
    yield row, turns


def conversation_rows(
    rows: list[TrainingRow], conversations: list[list[int]]
) -> tuple[list[TrainingRow], list[list[int]]]:
    """Return the conversations' joined rows, and the indices of each one's turns."""
    found, turns = [], []
    for own in conversations:
        for row, count in joined([rows[at] for at in own]):
            found.append(row)
            turns.append(own[:count])
            own = own[count:]
    return found, turns


def swapped_rows(
    rows: list[TrainingRow],
    conversations: list[list[Example]],
    rounds: int,
    call_format: CallFormat,
    max_length: int | None,
) -> Iterator[TrainingRow]:
    """Yield each conversation's row `rounds` times, with other values where that is possible."""

    def as_one_row(turns: list[Example]) -> TrainingRow | None:
        with suppress(InputError):
            (row, _), *more = joined([training_row(each, call_format) for each in turns])
            if not more and len(row["input_ids"]) <= (max_length or inf):
                return row
        return None

    swaps, rng = Swaps(conversations), random.Random(0)
    for _ in range(rounds):
        for number, row in enumerate(rows):
            turns = swaps.draw(number, rng)
            yield (turns and as_one_row(turns)) or row
