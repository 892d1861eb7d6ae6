"""What a decoding step takes from its logits: log Z, both choices, samples and the top tokens.

On a GPU one Triton kernel gives log Z and the choices. Where Triton cannot build, torch takes over,
with a notice. Sampling is a greedy choice among logits with Gumbel noise. The noise depends only
on a job's seed and the step. So neither the batch nor speculation changes a sample, and a free
sample that the grammar allows is also the constrained one. A GPU makes its noise on the device,
so its samples differ from a CPU's.
"""

from collections.abc import Callable
from functools import cache
from itertools import count
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from feasible_mass.core.errors import first_line, notice
from feasible_mass.engine.job import NO_CUTOFF, DecodePath
from feasible_mass.engine.log_z import BITS_PER_WORD, NEGLIGIBLE, allowed_tokens, log_mass

TOP_K = 5
LEAST_LOG_P = torch.finfo(torch.float32).min  # stands in for -inf, which JSON cannot hold
_ROWS_AT_ONCE = 16  # on CPU: few enough to stay in its cache
_LEAST_MASS = 1e-20  # as a share of the top token's. The clamp adds under 1e-28 in all
_BLOCK = 128  # tokens

Seeds = list[list[int]]  # for each row, its job's seed and its step


class Choice(NamedTuple):
    log_z: Tensor
    constrained: Tensor
    free: Tensor
    log_total: Tensor  # the logsumexp of all the logits


def choose(logits: Tensor, bitmask: Tensor) -> Choice:
    """Take `(rows, vocab)` logits and their `(rows, words)` bitmask. The lowest id wins a tie."""
    bitmask = bitmask.to(logits.device, non_blocking=True)
    if logits.is_cpu:
        return choose_on_cpu(logits, bitmask)
    return Choice(*_best_for(logits.device)(logits, bitmask))


@cache
def _best_for(device: torch.device) -> Callable[[Tensor, Tensor], tuple[Tensor, ...]]:
    try:
        from feasible_mass.engine.kernel import choose_fused

        words = torch.ones(1, 1, dtype=torch.int32, device=device)
        choose_fused(torch.zeros(1, 32, device=device), words)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # it needs a C compiler, Python's headers and a recent GPU
        notice(f"Z is computed without Triton, which is slower ({first_line(error)}).")
        return choose_in_torch
    return choose_fused


def choose_in_torch(logits: Tensor, bitmask: Tensor) -> Choice:
    """No branch depends on a value, so nothing waits for the device."""
    logits, allowed = logits.float(), allowed_tokens(bitmask, logits.shape[-1])
    constrained = logits.where(allowed, -torch.inf).argmax(-1)
    return Choice(log_mass(logits, allowed), constrained, logits.argmax(-1), logits.logsumexp(-1))


def choose_on_cpu(logits: Tensor, bitmask: Tensor) -> Choice:
    parts = map(_choose_among_few, logits.split(_ROWS_AT_ONCE), bitmask.split(_ROWS_AT_ONCE))
    return Choice(*map(torch.cat, zip(*parts, strict=True)))


def _choose_among_few(logits: Tensor, bitmask: Tensor) -> Choice:
    """One `exp` gives both masses. A row where one nearly underflows goes to `log_mass`."""
    free = _argmax(logits := logits.float())
    top = logits.gather(-1, free[:, None])
    weights = (logits - top).clamp_(min=NEGLIGIBLE).exp_()
    log_total = weights.sum(-1).log_().add_(top[:, 0])
    if not (is_masked := (bitmask != -1).any(-1)).any():
        return Choice(torch.zeros_like(log_total), free, free, log_total)
    allowed, constrained = allowed_tokens(bitmask, logits.shape[-1]), free.clone()
    kept_weights = allowed.view(torch.uint8).float().mul_(weights)
    kept, lost = kept_weights.sum(-1), weights.sub_(kept_weights).sum(-1)
    log_z = torch.where(is_masked, -(lost / kept).log1p(), 0.0)
    if (is_extreme := is_masked & ~(kept.minimum(lost) > _LEAST_MASS)).any():
        log_z[is_extreme] = log_mass(logits[is_extreme], allowed[is_extreme])
    if (overridden := ~allowed.gather(-1, free[:, None])[:, 0]).any():
        constrained[overridden] = _argmax(logits[overridden].where(allowed[overridden], -torch.inf))
    return Choice(log_z, constrained, free, log_total)


def _argmax(logits: Tensor) -> Tensor:
    """NumPy does this six times as fast as torch."""
    return torch.from_numpy(np.argmax(logits.detach().numpy(), -1))


def top_k(logits: Tensor, bitmask: Tensor, log_total: Tensor) -> list[Tensor]:
    """Return the likeliest tokens before the mask, their log p, and whether each is allowed."""
    top, tokens = _largest(logits, min(TOP_K, logits.shape[-1]))
    words = bitmask.gather(-1, tokens // BITS_PER_WORD)
    top_log_p = (top - log_total[:, None]).clamp(min=LEAST_LOG_P)
    return [tokens, top_log_p, words >> (tokens % BITS_PER_WORD) & 1]


def _largest(logits: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Do `topk` among the blocks with the largest maxima, which are far cheaper to find."""
    blocks, vocab = logits.shape[-1] // _BLOCK, logits.shape[-1]
    if blocks <= count:
        return logits.topk(count)
    maxima = logits[:, : blocks * _BLOCK].unflatten(1, (blocks, _BLOCK)).amax(-1)
    tokens = maxima.topk(count).indices[:, :, None] * _BLOCK
    tokens = (tokens + torch.arange(_BLOCK, device=logits.device)).flatten(1)
    rest = torch.arange(blocks * _BLOCK, vocab, device=logits.device).expand(len(logits), -1)
    tokens = torch.cat([tokens, rest], 1)
    top, at = logits.gather(-1, tokens).topk(count)
    return top, tokens.gather(-1, at)


def with_noise(
    logits: Tensor, bitmask: Tensor, paths: list[tuple[DecodePath, list[int]]]
) -> Tensor:
    """Return the logits with noise on the sampled rows. `paths` gives each path with its rows."""
    steps = {
        row: (row, path.job, step)
        for path, rows in paths
        for row, step in zip(rows, count(len(path.token_ids)))
        if path.job.temperature
    }
    noisy, sampled = logits.to(torch.float32, copy=True), list(steps.values())
    size, noise = (_ROWS_AT_ONCE, drawn_noise) if logits.is_cpu else (len(sampled), hashed_noise)
    for part in (sampled[at : at + size] for at in range(0, len(sampled), size)):
        rows, jobs = [row for row, _, _ in part], [job for _, job, _ in part]
        some, temperatures = noisy[rows], noisy.new_tensor([[job.temperature] for job in jobs])
        if any(job.cutoff != NO_CUTOFF for job in jobs):
            cutoffs = noisy.new_tensor([job.cutoff for job in jobs], dtype=torch.float64)
            _cut_off(some, bitmask[rows], temperatures, cutoffs)
        seeds = [[job.noise_seed, step] for _, job, step in part]
        noisy[rows] = some.add_(temperatures * noise(seeds, some))
    return noisy


def drawn_noise(seeds: Seeds, like: Tensor) -> Tensor:
    rows = [np.random.default_rng(seed).gumbel(size=like.shape[-1]) for seed in seeds]
    return torch.from_numpy(np.stack(rows)).to(like)


def hashed_noise(seeds: Seeds, like: Tensor) -> Tensor:
    """Hash each token with its row's seed, on the device. A torch generator has only one seed."""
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


def _cut_off(logits: Tensor, bitmask: Tensor, temperatures: Tensor, cutoffs: Tensor) -> None:
    """In place, rule out allowed tokens by each row's `Cutoff`: top-k, then top-p, then min-p."""
    top_p, top_k, min_p = cutoffs.split(1, -1)
    allowed = allowed_tokens(bitmask, logits.shape[-1])
    ranked, tokens = logits.where(allowed, -torch.inf).double().sort(descending=True)
    is_out = (torch.arange(ranked.shape[-1], device=logits.device) >= top_k) & (top_k > 0)
    p = ((ranked - ranked[:, :1]) / temperatures).masked_fill(is_out, -torch.inf).softmax(-1)
    is_out[:, 1:] |= (p.cumsum(-1)[:, :-1] >= top_p) & (top_p < 1)
    is_out |= p < min_p * p[:, :1]
    logits.masked_fill_(torch.zeros_like(allowed).scatter(1, tokens, is_out), -torch.inf)
