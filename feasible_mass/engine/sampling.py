"""Sampling as a greedy choice among logits with Gumbel noise.

The noise depends only on a job's seed and the step. So neither the batch nor speculation changes a
sample, and a free sample that the grammar allows is also the constrained one. A GPU makes its own
noise, so its samples differ from a CPU's.
"""

from itertools import count

import numpy as np
import torch
from torch import Tensor

from feasible_mass.engine.choice import ROWS_AT_ONCE
from feasible_mass.engine.job import DecodePath
from feasible_mass.engine.log_z import allowed_tokens

Seeds = list[list[int]]  # for each row, its job's seed and its step


def with_noise(
    logits: Tensor, bitmask: Tensor, paths: list[DecodePath], path_rows: list[list[int]]
) -> Tensor:
    steps = {
        row: (row, path.job, step)
        for path, rows in zip(paths, path_rows, strict=True)
        for row, step in zip(rows, count(len(path.token_ids)))
        if path.job.temperature
    }
    noisy, sampled = logits.to(torch.float32, copy=True), list(steps.values())
    size, noise = (ROWS_AT_ONCE, drawn_noise) if logits.is_cpu else (len(sampled), hashed_noise)
    for part in (sampled[at : at + size] for at in range(0, len(sampled), size)):
        rows, jobs = [row for row, _, _ in part], [job for _, job, _ in part]
        some, temperatures = noisy[rows], noisy.new_tensor([[job.temperature] for job in jobs])
        if any(job.top_p < 1 for job in jobs):
            top_p = noisy.new_tensor([[job.top_p] for job in jobs], dtype=torch.float64)
            _keep_the_nucleus(some, bitmask[rows], temperatures, top_p)
        seeds = [[job.noise_seed, step] for _, job, step in part]
        noisy[rows] = some.add_(temperatures * noise(seeds, some))
    return noisy


def drawn_noise(seeds: Seeds, like: Tensor) -> Tensor:
    rows = [np.random.default_rng(seed).gumbel(size=like.shape[-1]) for seed in seeds]
    return torch.from_numpy(np.stack(rows)).to(like)


def hashed_noise(seeds: Seeds, like: Tensor) -> Tensor:
    """Hash each token with its row's seed, on the device. torch's generators take one seed."""
    words = np.stack([np.random.SeedSequence(seed).generate_state(2) for seed in seeds])
    keys = torch.from_numpy(words.view(np.int32)).to(like.device)
    tokens = torch.arange(like.shape[-1], dtype=torch.int32, device=like.device)
    bits = _mixed(_mixed(tokens ^ keys[:, :1]) ^ keys[:, 1:]) & (2**31 - 1)
    # The large noise that decides a sample comes from small values, where float32 is finest.
    uniform = bits.float().add_(0.5).mul_(2**-31).clamp_(max=1 - 2**-24)
    return uniform.neg_().log1p_().neg_().log_().neg_()


def _mixed(words: Tensor) -> Tensor:
    """MurmurHash3's finaliser, on signed words."""
    for shift, factor in ((16, 0x85EBCA6B - 2**32), (13, 0xC2B2AE35 - 2**32), (16, 1)):
        words = (words ^ (words >> shift & 2 ** (32 - shift) - 1)) * factor
    return words


def _keep_the_nucleus(logits: Tensor, bitmask: Tensor, temperatures: Tensor, top_p: Tensor) -> None:
    """Rule out all but the likeliest allowed tokens, which hold `top_p` of the allowed mass."""
    allowed = allowed_tokens(bitmask, logits.shape[-1])
    ranked, tokens = logits.where(allowed, -torch.inf).double().sort(descending=True)
    held = ((ranked - ranked[:, :1]) / temperatures).softmax(-1).cumsum(-1)
    is_out = (held[:, :-1] >= top_p) & (top_p < 1)
    logits.masked_fill_(torch.zeros_like(allowed).scatter(1, tokens[:, 1:], is_out), -torch.inf)
