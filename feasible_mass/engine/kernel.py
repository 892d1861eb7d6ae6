# mypy: disable-error-code="no-untyped-def"
"""`choose` as one Triton kernel, which reads each logit and each mask word once.

A batch has fewer rows than a GPU has multiprocessors, so a row is split into blocks, one program
each. The program that finishes a row last merges its blocks.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCK = 4096
WARPS = 8
_FIELDS = tl.constexpr(6)  # top, total and token, of a block's allowed and forbidden logits


def choose_fused(logits: Tensor, bitmask: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    logits, bitmask = logits.contiguous(), bitmask.contiguous()
    rows, vocab = logits.shape
    blocks = triton.cdiv(vocab, BLOCK)
    padded_blocks = triton.next_power_of_2(blocks)
    log_z, log_total = logits.new_empty(2, rows, dtype=torch.float32)
    partials = logits.new_empty(rows, _FIELDS.value * padded_blocks, dtype=torch.float32)
    constrained, free, finished = bitmask.new_zeros(3, rows)
    choose_kernel[rows, blocks](
        *(logits, bitmask, partials, finished, log_z, log_total, constrained, free),
        *(vocab, bitmask.shape[1]),
        BLOCK=BLOCK,
        BLOCKS=padded_blocks,
        num_warps=WARPS,
    )
    return log_z, constrained, free, log_total


@triton.jit(do_not_specialize_on_alignment=["finished", "log_total", "constrained", "free"])
def choose_kernel(
    logits,
    bitmask,
    partials,
    finished,
    log_z,
    log_total,
    constrained,
    free,
    vocab,
    words,
    BLOCK: tl.constexpr,
    BLOCKS: tl.constexpr,
):
    row, block, blocks = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.num_programs(1)
    tokens = block * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(logits + row * vocab + tokens, tokens < vocab, -float("inf")).to(tl.float32)
    packed = tl.load(bitmask + row * words + tokens // 32, tokens // 32 < words, 0)
    allowed = (packed >> (tokens % 32)) & 1 != 0
    kept_part = partials + row * _FIELDS * BLOCKS
    lost_part = kept_part + 3 * BLOCKS
    _store_block(kept_part + block, tl.where(allowed, values, -float("inf")), tokens, BLOCKS)
    _store_block(lost_part + block, tl.where(allowed, -float("inf"), values), tokens, BLOCKS)

    tl.debug_barrier()  # the stores above must precede the count
    if tl.atomic_add(finished + row, 1, sem="acq_rel") == blocks - 1:
        kept_top, kept, kept_token = _merge_blocks(kept_part, blocks, BLOCKS)
        lost_top, lost, lost_token = _merge_blocks(lost_part, blocks, BLOCKS)
        gap = (lost_top - kept_top) + tl.log(lost / kept)
        tl.store(log_z + row, tl.where(kept == 0, -float("inf"), -_softplus(gap)))
        top = tl.maximum(kept_top, lost_top)
        total = kept * tl.exp(kept_top - top) + lost * tl.exp(lost_top - top)
        tl.store(log_total + row, top + tl.log(total))
        tl.store(constrained + row, kept_token)
        lost_wins = (lost_top > kept_top) | ((lost_top == kept_top) & (lost_token < kept_token))
        tl.store(free + row, tl.where(lost_wins, lost_token, kept_token))


@triton.jit
def _fold(tops, totals, tokens):
    """Return the top logit, the sum of exp(logit - top), and the lowest token at the top."""
    top = tl.max(tops, 0)
    total = tl.sum(totals * tl.exp(tops - tl.where(top == -float("inf"), 0.0, top)), 0)
    return top, total, tl.min(tl.where(tops == top, tokens, 2**31 - 1), 0)


@triton.jit
def _store_block(place, values, tokens, BLOCKS: tl.constexpr):
    top, total, token = _fold(values, 1.0, tokens)
    tl.store(place, top)
    tl.store(place + BLOCKS, total)
    tl.store(place + 2 * BLOCKS, token.to(tl.float32))  # exact below 2**24


@triton.jit
def _merge_blocks(place, blocks, BLOCKS: tl.constexpr):
    each = tl.arange(0, BLOCKS)
    tops = tl.load(place + each, each < blocks, -float("inf"), volatile=True)
    totals = tl.load(place + BLOCKS + each, each < blocks, 0.0, volatile=True)
    tokens = tl.load(place + 2 * BLOCKS + each, each < blocks, 2.0**24, volatile=True)
    return _fold(tops, totals, tokens.to(tl.int32))


@triton.jit
def _softplus(x):
    """log(1 + small) would round to 0 where tuned models sit, and the interpreter has no log1p."""
    small = tl.exp(-tl.abs(x))
    series = small * (1 - small * (0.5 - small / 3))
    return tl.maximum(x, 0.0) + tl.where(small < 0.02, series, tl.log(1 + small))
