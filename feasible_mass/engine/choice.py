"""What a greedy step needs from its logits: log Z, the constrained choice and the free one."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from feasible_mass.core.errors import first_line, notice
from feasible_mass.engine.log_z import NEGLIGIBLE, allowed_tokens, log_mass

ROWS_AT_ONCE = 16  # on CPU: few enough to stay in its cache
_LEAST_MASS = 1e-20  # of the top token's. The clamp adds under 1e-28 in all


class Choice(NamedTuple):
    log_z: Tensor
    constrained: Tensor
    free: Tensor
    log_total: Tensor  # the logsumexp of all the logits


def choose(logits: Tensor, bitmask: Tensor) -> Choice:
    """Take `(rows, vocab)` logits, and a bitmask that spans them. The lowest token wins a tie."""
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
    parts = map(_choose_among_few, logits.split(ROWS_AT_ONCE), bitmask.split(ROWS_AT_ONCE))
    return Choice(*map(torch.cat, zip(*parts, strict=True)))


def _choose_among_few(logits: Tensor, bitmask: Tensor) -> Choice:
    """All masses come from one `exp`. A row where one nearly underflows takes the long way."""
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
