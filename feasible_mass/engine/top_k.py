"""What the model would have written with no mask: its top-k tokens at a step."""

from collections.abc import Sequence

import torch
from torch import Tensor

from feasible_mass.engine.log_z import BITS_PER_WORD, allowed_tokens

TOP_K = 5
_BLOCK = 128  # tokens
_LEAST = torch.finfo(torch.float32).min  # JSON has no -inf, which a ruled-out token has


def top_k(logits: Tensor, bitmask: Tensor, log_total: Tensor) -> list[Tensor]:
    """Return the top tokens, their log p and their mask bits."""
    top, tokens = _largest(logits, min(TOP_K, logits.shape[-1]))
    words = bitmask.gather(-1, tokens // BITS_PER_WORD)
    top_log_p = (top - log_total[:, None]).clamp(min=_LEAST)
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


def allowed_top_k(
    log_p: Tensor, bitmask: Tensor, counts: Sequence[int], also: Sequence[int | None]
) -> list[dict[int, float]]:
    """Return for each row the log p of its top allowed tokens, and of its token in `also`."""
    log_p, vocab = log_p.clamp(min=_LEAST), log_p.shape[-1]
    allowed = allowed_tokens(bitmask, vocab)
    top, tokens = log_p.where(allowed, -torch.inf).topk(min(max(counts), vocab))
    named = log_p.gather(-1, tokens.new_tensor([[token or 0] for token in also]))[:, 0].tolist()
    rows = []
    for at, pair in enumerate(zip(tokens.tolist(), top.tolist(), strict=True)):
        best = list(zip(*pair, strict=True))[: counts[at]]
        rows.append({token: value for token, value in best if value > -torch.inf})
        if (token := also[at]) is not None:
            rows[-1][token] = named[at]
    return rows
