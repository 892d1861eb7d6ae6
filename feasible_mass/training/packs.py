"""Lays a step's rows out as forward passes, so that what rows share is computed once.

A pack is several rows in one unpadded sequence. Rows that begin alike share those tokens, and a
mask lets each token see only its own row. A long prefix, such as a list of tools, gets a pass of
its own, and any number of packs attend to its keys and values.
"""

from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise
from math import ceil

import torch
from torch import Tensor

from feasible_mass.formats.token_text import shared_length
from feasible_mass.training.rows import IGNORED, NUMBER, unpadded

PACK_TOKENS = 320  # enough for matmuls at full rate. Attention is computed for every pair
_LONG_PREFIX = 96  # tokens. A shorter one is cheaper to repeat in each pack than to run alone


@dataclass(frozen=True)
class Row:
    index: int  # its place in the step
    inputs: list[int]
    labels: list[int]  # the token that follows each input, where it is trained on
    number: int = -1  # its place in the data set, where the batch says it

    @property
    def supervised(self) -> list[int]:
        return [at for at, label in enumerate(self.labels) if label != IGNORED]

    @property
    def target(self) -> Tensor:
        return torch.tensor([label for label in self.labels if label != IGNORED], dtype=torch.long)


def rows_of(batches: list[dict[str, Tensor]]) -> list[Row]:
    rows: list[Row] = []
    for batch in batches:
        for at, (ids, labels) in enumerate(unpadded(batch)):
            number = int(batch[NUMBER][at]) if NUMBER in batch else -1
            rows.append(Row(len(rows), ids[:-1].tolist(), labels[1:].tolist(), number))
    return rows


class Pack:
    def __init__(self, rows: list[Row], start: int) -> None:
        """`rows` are sorted by their inputs. Their first `start` tokens are the group's prefix."""
        self.rows, self._start = rows, start
        self.token_ids: list[int] = []
        self._positions: list[int] = []
        self._slots: list[list[int]] = []  # for each row, where its tokens lie
        for before, row in zip([None, *rows], rows, strict=False):
            kept = self._slots[-1][: _shared(before, row) - start] if before else []
            first, end = start + len(kept), len(self.token_ids)
            self.token_ids += row.inputs[first:]
            self._positions += range(first, len(row.inputs))
            self._slots.append([*kept, *range(end, len(self.token_ids))])

    def model_inputs(self) -> dict[str, Tensor]:
        """Return the inputs that give the logits of each row's target, one row after another."""
        read = [
            slots[at - self._start]
            for row, slots in zip(self.rows, self._slots, strict=True)
            for at in row.supervised
        ]
        inputs = {
            "input_ids": torch.tensor([self.token_ids]),
            "position_ids": torch.tensor([self._positions]),
            "logits_to_keep": torch.tensor(read, dtype=torch.long),
        }
        if len(self.rows) == 1 and not self._start:
            return inputs  # with no mask, attention skips the half that is hidden
        size = len(self.token_ids)
        own = torch.zeros(size, size, dtype=torch.bool)
        for slots in map(torch.tensor, self._slots):
            own[slots[:, None], slots] = True
        visible = torch.cat([own.new_ones(size, self._start), own.tril()], dim=1)
        return inputs | {"attention_mask": torch.where(visible, 0.0, -torch.inf)[None, None]}


@dataclass(frozen=True)
class Group:
    prefix: list[int]  # empty where the rows share no long one
    packs: list[Pack]


def plan_groups(rows: list[Row], lanes: int, prefixes_alone: bool = True) -> list[Group]:
    """Return the step's groups. A group's packs are about equally long, and a multiple of `lanes`
    where the rows allow. Without `prefixes_alone`, the rows that share a long prefix are one pack
    with it."""
    groups, loose = [], []
    for members, length in _by_prefix(sorted(rows, key=lambda row: row.inputs)):
        if len(members) == 1:
            loose += members
        elif prefixes_alone:
            groups.append(Group(members[0].inputs[:length], _packs(members, length, lanes)))
        else:
            groups.append(Group([], [Pack(members, 0)]))
    return [*groups, Group([], _packs(loose, 0, lanes))] if loose else groups


def _shared(first: Row, second: Row) -> int:
    return shared_length(first.inputs, second.inputs)


def _by_prefix(rows: list[Row]) -> list[tuple[list[Row], int]]:
    """Return runs of rows, each with the length of the unsupervised prefix that they share."""
    runs: list[tuple[list[Row], int]] = []
    for row in rows:
        unsupervised = row.supervised[0]
        if runs:
            members, length = runs[-1]
            shared = min(length, unsupervised, _shared(members[-1], row))
            saves_more = shared * len(members) >= length * (len(members) - 1)
            if shared >= _LONG_PREFIX and saves_more:
                runs[-1] = [*members, row], shared
                continue
        runs.append(([row], unsupervised))
    return runs


def _packs(rows: list[Row], start: int, lanes: int) -> list[Pack]:
    shared = [_shared(*pair) for pair in pairwise(rows)]
    # The first row's share of what all begin with is paid by every pack.
    costs = [
        max(1, len(row.inputs) - length)
        for row, length in zip(rows, [min(shared, default=start), *shared], strict=True)
    ]
    ends, total = list(accumulate(costs)), sum(costs)
    count = lanes * ceil(total / (lanes * PACK_TOKENS))
    parts = groupby(range(len(rows)), lambda at: (2 * ends[at] - costs[at]) * count // (2 * total))
    return [Pack([rows[at] for at in part], start) for _, part in parts]
