"""Feasible mass in plain torch, on whichever device holds the logits."""

import numpy as np
import torch
from torch import Tensor

BITS_PER_WORD = 32
NEGLIGIBLE = -80.0  # on CPU, exp is twenty times slower where it underflows


def allowed_tokens(bitmask: Tensor, vocab_size: int) -> Tensor:
    """Unpack `(..., words)` to `(..., vocab_size)` bool: token v is word v // 32, bit v % 32."""
    if bitmask.is_cpu:  # NumPy does it six times as fast
        octets = np.ascontiguousarray(bitmask.numpy(), "<i4").view(np.uint8)
        return torch.from_numpy(np.unpackbits(octets, -1, vocab_size, "little").view(bool))
    return _unpacked(bitmask, vocab_size)


def _unpacked(bitmask: Tensor, vocab_size: int) -> Tensor:
    """Unpack with torch alone, so that `torch.vmap` and `torch.compile` can trace it."""
    shifts = torch.arange(BITS_PER_WORD, dtype=torch.int32, device=bitmask.device)
    allowed = ((bitmask.unsqueeze(-1) >> shifts) & 1).bool().flatten(-2)[..., :vocab_size]
    return torch.nn.functional.pad(allowed, (0, vocab_size - allowed.shape[-1]), value=False)


def log_feasible_mass(logits: Tensor, bitmask: Tensor) -> Tensor:
    """Return log Z, the log of the probability that `logits` leave on the tokens that `bitmask`
    allows.

    `logits` is `(..., vocab)`, and `bitmask` is xgrammar's packed int32 `(..., words)`. The result
    is `(...)`, in float32 or wider, and differentiable. Bits past the vocabulary are ignored,
    logits past the mask's width are forbidden, and an empty mask gives -inf. No input is changed.
    """
    if bitmask.dtype != torch.int32:
        raise TypeError(f"bitmask must be packed into int32, as xgrammar's is, not {bitmask.dtype}")
    return log_mass(logits, _unpacked(bitmask.to(logits.device), logits.shape[-1]))


def log_mass(logits: Tensor, allowed: Tensor) -> Tensor:
    """Return log Z for a boolean mask of the logits' shape."""
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    kept, none_kept = _logsumexp(logits, allowed)
    lost, none_lost = _logsumexp(logits, ~allowed)
    # log Z = -softplus(lost - kept). In float32, kept - lse(all) is 0 from Z = 1 - 1e-6 on.
    log_z = torch.nn.functional.logsigmoid(kept - lost)
    return log_z.masked_fill(none_lost, 0.0).masked_fill(none_kept, -torch.inf)


def _logsumexp(logits: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
    """Return the logsumexp, and which rows are empty. Those stay finite, for the gradient."""
    values = torch.where(chosen, logits, -torch.inf)
    top = values.detach().amax(-1)
    empty = top.isneginf()
    top = top.masked_fill(empty, 0.0)
    weights = values.sub_(top.unsqueeze(-1)).clamp_(min=NEGLIGIBLE).exp_()
    return top + weights.sum(-1).log(), empty
