"""Sampling as a greedy choice among logits with Gumbel noise.

The noise depends only on a job's seed and the step. So neither the batch nor speculation changes a
sample, and a free sample that the grammar allows is also the constrained one.
"""

import numpy as np
import torch
from torch import Tensor

from feasible_mass.engine.job import DecodePath
from feasible_mass.mass.log_z import allowed_tokens


def with_noise(
    logits: Tensor, bitmask: Tensor, paths: list[DecodePath], path_rows: list[list[int]]
) -> Tensor:
    steps = {
        row: (path.job, step)
        for path, rows in zip(paths, path_rows, strict=True)
        for step, row in enumerate(rows, len(path.token_ids))
        if path.job.temperature
    }
    noisy = logits.to(torch.float32, copy=True)
    for row, (job, step) in steps.items():
        if job.top_p < 1:
            _keep_the_nucleus(noisy[row], bitmask[row], job.temperature, job.top_p)
        noise = np.random.default_rng([job.noise_seed, step]).gumbel(size=logits.shape[-1])
        noisy[row] += job.temperature * torch.from_numpy(noise).to(noisy)
    return noisy


def _keep_the_nucleus(logits: Tensor, mask: Tensor, temperature: float, top_p: float) -> None:
    """Rule out all but the likeliest allowed tokens, which hold `top_p` of the allowed mass."""
    allowed = allowed_tokens(mask.to(logits.device), len(logits))
    ranked, tokens = logits.where(allowed, -torch.inf).double().sort(descending=True)
    held = ((ranked - ranked[0]) / temperature).softmax(-1).cumsum(-1)
    logits[tokens[1:][held[:-1] >= top_p]] = -torch.inf
