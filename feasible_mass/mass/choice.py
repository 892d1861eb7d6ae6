"""What a greedy step needs from its logits: log Z, the constrained choice and the free one."""

from importlib.util import find_spec

import torch
from torch import Tensor

from feasible_mass.mass.log_z import allowed_tokens, log_mass

ROWS_AT_ONCE = 16  # few enough to stay in the CPU's cache


def choose(logits: Tensor, bitmask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return log Z and both choices for `(rows, vocab)` logits. The lowest token wins a tie."""
    bitmask = bitmask.to(logits.device, non_blocking=True)
    if logits.is_cuda and find_spec("triton"):
        from feasible_mass.mass.kernel import choose_fused

        return choose_fused(logits, bitmask)
    return choose_in_torch(logits, bitmask)


def choose_in_torch(logits: Tensor, bitmask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Do `choose` in torch. The bitmask must span the vocabulary."""
    free = logits.argmax(-1)
    log_z, constrained = torch.zeros(len(logits), device=logits.device), free.clone()
    for rows in (bitmask != -1).any(-1).nonzero()[:, 0].split(ROWS_AT_ONCE):
        some, allowed = logits[rows], allowed_tokens(bitmask[rows], logits.shape[-1])
        log_z[rows] = log_mass(some, allowed)
        overridden = ~allowed.gather(-1, free[rows, None])[:, 0]
        kept = torch.where(allowed[overridden], some[overridden], -torch.inf)
        constrained[rows[overridden]] = kept.argmax(-1)
    return log_z, constrained, free
