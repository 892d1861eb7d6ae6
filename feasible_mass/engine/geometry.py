"""Fisher-Rao geometry. Under p -> sqrt(p), distributions lie on a sphere."""

import torch
from torch import Tensor


def fisher_rao(p: Tensor, q: Tensor) -> Tensor:
    """Return 2 arccos Σ sqrt(p q) over the last axis. The chord keeps small distances exact."""
    return 4 * torch.asin((p.sqrt() - q.sqrt()).norm(dim=-1) / 2)


def slerp(p: Tensor, q: Tensor, share: float) -> Tensor:
    """Return the point at that share of the geodesic from p to q."""
    turns = fisher_rao(p, q)[..., None] / (2 * torch.pi)
    weights = [part * torch.sinc(part * turns) / torch.sinc(turns) for part in (1 - share, share)]
    return (weights[0] * p.sqrt() + weights[1] * q.sqrt()).square()


def path_length(steps: Tensor) -> Tensor:
    """Return the summed distance from each distribution of `(steps, vocab)` to the next."""
    return fisher_rao(steps[:-1], steps[1:]).sum()


def masked(logits: Tensor, allowed: Tensor) -> Tensor:
    return logits.where(allowed, -torch.inf).softmax(-1)
