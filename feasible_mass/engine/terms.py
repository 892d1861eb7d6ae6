"""The choice term and the KL terms of the loss, for each step. The mass term is −log Z."""

import torch
from torch import Tensor


def choice_loss(logits: Tensor, allowed: Tensor, target: Tensor) -> Tensor:
    """Return −log q(target), where q is the distribution over the allowed tokens alone."""
    return -_log_q(logits, allowed).gather(-1, target.unsqueeze(-1)).squeeze(-1)


def choice_drift(logits: Tensor, allowed: Tensor, anchor_logits: Tensor) -> Tensor:
    """Return KL(the anchor's q ‖ q): 0 for as long as only the forbidden tokens move."""
    return drift(_log_q(logits, allowed), _log_q(anchor_logits, allowed))


def drift(log_p: Tensor, anchor_log_p: Tensor) -> Tensor:
    """Return KL(the anchor ‖ p)."""
    return (anchor_log_p.exp() * (anchor_log_p - log_p)).sum(-1)


def decided(logits: Tensor, target: Tensor, call_openers: tuple[int, ...]) -> Tensor:
    """Return log p along the target, given that the model calls just if the target does."""
    opens = torch.zeros(logits.shape[-1], dtype=torch.bool, device=logits.device)
    opens[list(call_openers)] = True
    allowed = torch.ones_like(logits, dtype=torch.bool)
    allowed[:1] = opens == opens[target[:1, None]]
    return _log_q(logits, allowed)


def _log_q(logits: Tensor, allowed: Tensor) -> Tensor:
    """Return log q. A forbidden token gets a finite stand-in, because 0 · ∞ is NaN."""
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    return logits.masked_fill(~allowed, torch.finfo(logits.dtype).min / 2).log_softmax(-1)
