"""The order of the rows. It depends on the seed and the epoch, not on processes or restarts."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from feasible_mass.training.rows import IGNORED

# Where the rows do not divide among the processes, accelerate would train on some of them twice.
FILLER = {"input_ids": np.zeros(2, np.int32), "labels": np.full(2, IGNORED, np.int32)}


class EpochOrder(torch.utils.data.Sampler[int]):
    """The rows as `sampler` draws them, then the filler, which follows them in the data set, up to
    a multiple of `round_size`."""

    def __init__(self, sampler: Any, seed: int, epoch: Callable[[], int], round_size: int) -> None:
        self._sampler, self._seed, self._epoch = sampler, seed, epoch
        self._fillers = -len(sampler) % round_size

    def __len__(self) -> int:
        return len(self._sampler) + self._fillers

    def __iter__(self) -> Iterator[int]:
        self._sampler.generator = torch.Generator().manual_seed(self._seed + self._epoch())
        yield from self._sampler
        yield from [len(self._sampler)] * self._fillers
