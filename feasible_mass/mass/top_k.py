"""What the model would have written with no mask: its top-k tokens at a step."""

from collections.abc import Sequence

import torch
from torch import Tensor

from feasible_mass.mass.choice import ROWS_AT_ONCE
from feasible_mass.mass.log_z import BITS_PER_WORD, allowed_tokens

TOP_K = 5


def top_k(logits: Tensor, bitmask: Tensor, chosen: Tensor) -> list[Tensor]:
    """Return log p of `chosen`, then the top tokens, their log p and their mask bits."""
    size = len(logits) if logits.is_cuda else ROWS_AT_ONCE
    totals = torch.cat([rows.float().logsumexp(-1, keepdim=True) for rows in logits.split(size)])
    top, tokens = logits.topk(min(TOP_K, logits.shape[-1]))
    words = bitmask.to(logits.device, non_blocking=True).gather(-1, tokens // BITS_PER_WORD)
    log_p = logits.gather(-1, chosen[:, None].long()) - totals
    # JSON has no -inf, which a model gives to a token that it rules out.
    top_log_p = (top - totals).clamp(min=torch.finfo(torch.float32).min)
    return [log_p[:, 0], tokens, top_log_p, words >> (tokens % BITS_PER_WORD) & 1]


def allowed_top_k(
    logits: Tensor, bitmask: Tensor, count: int, also: Sequence[int] = ()
) -> list[dict[int, float]]:
    """Return for each row the log p of its top allowed tokens, and of its token in `also`."""
    log_p = logits.float().log_softmax(-1).clamp(min=torch.finfo(torch.float32).min)
    allowed = allowed_tokens(bitmask.to(logits.device), logits.shape[-1])
    top, tokens = log_p.where(allowed, -torch.inf).topk(min(count, logits.shape[-1]))
    rows = [
        {token: value for token, value in zip(*pair, strict=True) if value > -torch.inf}
        for pair in zip(tokens.tolist(), top.tolist(), strict=True)
    ]
    for row, own, token in zip(rows, log_p, also, strict=False):
        row[token] = float(own[token])
    return rows
