"""What a greedy step needs from its logits: log Z, the constrained choice and the free one."""

from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor

from feasible_mass.mass.log_z import NEGLIGIBLE, allowed_tokens, log_mass

ROWS_AT_ONCE = 16  # few enough to stay in the CPU's cache
_LEAST_MASS = 1e-20  # of the top token's. The clamp adds under 1e-28 in all


def choose(logits: Tensor, bitmask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return log Z and both choices for `(rows, vocab)` logits. The lowest token wins a tie."""
    bitmask = bitmask.to(logits.device, non_blocking=True)
    if logits.is_cuda and find_spec("triton"):
        from feasible_mass.mass.kernel import choose_fused

        return choose_fused(logits, bitmask)
    return choose_in_torch(logits, bitmask)


def choose_in_torch(logits: Tensor, bitmask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Do `choose` in torch. The bitmask must span the vocabulary."""
    free = _argmax(logits)
    log_z, constrained = torch.zeros(len(logits), device=logits.device), free.clone()
    for rows in (bitmask != -1).any(-1).nonzero()[:, 0].split(ROWS_AT_ONCE):
        some, allowed = logits.index_select(0, rows), _allowed(bitmask[rows], logits.shape[-1])
        log_z[rows] = _log_z(some, allowed, free[rows])
        overridden = ~allowed.gather(-1, free[rows, None])[:, 0]
        if overridden.any():
            kept = torch.where(allowed[overridden], some[overridden], -torch.inf)
            constrained[rows[overridden]] = _argmax(kept)
    return log_z, constrained, free


def _log_z(logits: Tensor, allowed: Tensor, top: Tensor) -> Tensor:
    """Both masses come from one `exp`. A row where either nearly underflows takes the long way."""
    weights = (logits.float() - logits.gather(-1, top[:, None])).clamp_(min=NEGLIGIBLE).exp_()
    kept_weights = allowed.view(torch.uint8).float().mul_(weights)
    kept, lost = kept_weights.sum(-1), weights.sub_(kept_weights).sum(-1)
    log_z = -(lost / kept).log1p()
    if (is_extreme := ~(kept.minimum(lost) > _LEAST_MASS)).any():
        log_z[is_extreme] = log_mass(logits[is_extreme], allowed[is_extreme]).float()
    return log_z


# On CPU, NumPy does these two six times as fast as torch.
def _argmax(logits: Tensor) -> Tensor:
    if not logits.is_cpu:
        return logits.argmax(-1)
    return torch.from_numpy(logits.detach().float().numpy().argmax(-1))


def _allowed(bitmask: Tensor, vocab_size: int) -> Tensor:
    if not bitmask.is_cpu:
        return allowed_tokens(bitmask, vocab_size)
    octets = bitmask.numpy().astype("<i4", copy=False).view(np.uint8)
    return torch.from_numpy(np.unpackbits(octets, -1, vocab_size, "little").view(bool))
