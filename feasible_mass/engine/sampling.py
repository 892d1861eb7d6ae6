"""Sampling as a greedy choice among logits with Gumbel noise.

The noise depends only on a job's seed and the step. So neither the batch nor speculation changes a
sample, and a free sample that the grammar allows is also the constrained one.
"""

import numpy as np
import torch
from torch import Tensor

from feasible_mass.engine.job import DecodePath


def with_noise(logits: Tensor, paths: list[DecodePath], path_rows: list[list[int]]) -> Tensor:
    steps = {
        row: (path.job, step)
        for path, rows in zip(paths, path_rows, strict=True)
        for step, row in enumerate(rows, len(path.token_ids))
        if path.job.temperature
    }
    noisy = logits.to(torch.float32, copy=True)
    for row, (job, step) in steps.items():
        noise = np.random.default_rng([job.noise_seed, step]).gumbel(size=logits.shape[-1])
        noisy[row] += job.temperature * torch.from_numpy(noise).to(noisy)
    return noisy
