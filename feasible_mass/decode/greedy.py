"""Greedy decoding, free and constrained at once: the two share a row until they first differ."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import torch
from torch import Tensor
from xgrammar import GrammarMatcher

from feasible_mass.decode.batch import Batch
from feasible_mass.decode.grammars import Grammars
from feasible_mass.errors import InputError
from feasible_mass.mass.reference import allowed_tokens, log_mass
from feasible_mass.records import Json, Trace


@dataclass(frozen=True)
class Stopping:
    stop_ids: Collection[int]
    max_new_tokens: int
    free_output_is_closed: Callable[[list[int]], bool]


@dataclass
class _Path:
    row: int
    matcher: GrammarMatcher | None  # None on a free path
    token_ids: list[int] = field(default_factory=list)
    log_z: list[float] = field(default_factory=list)
    overrides: list[int] = field(default_factory=list)
    stopped: bool = False

    def trace(self) -> Trace:
        measured = (self.log_z, self.overrides) if self.matcher is not None else ()
        return Trace(self.token_ids, "stop" if self.stopped else "length", *measured)


def decode_both(
    batch: Batch, grammars: Grammars, row_grammars: list[Json], stopping: Stopping
) -> list[tuple[Trace, Trace]]:
    """The free and the constrained trace of each row of a prefilled batch, which is used up."""
    pairs = [
        (_Path(row, None), _Path(row, grammars.matcher(grammar)))
        for row, grammar in enumerate(row_grammars)
    ]
    live = [path for pair in pairs for path in pair]
    batch.reserve(rows=len(live), steps=stopping.max_new_tokens)
    while True:
        wanted = batch.logits.argmax(-1).tolist()
        _step_constrained(live, batch.logits, wanted, grammars)
        for path in live:
            if path.matcher is None:
                path.token_ids.append(wanted[path.row])
                path.stopped = stopping.free_output_is_closed(path.token_ids)
            path.stopped |= path.token_ids[-1] in stopping.stop_ids
        live = [p for p in live if not p.stopped and len(p.token_ids) < stopping.max_new_tokens]
        if not live:
            return [(free.trace(), constrained.trace()) for free, constrained in pairs]
        branches = _regroup(live)
        batch.select([row for row, _ in branches])
        batch.feed([[token] for _, token in branches])


def _step_constrained(
    live: list[_Path], logits: Tensor, wanted: list[int], grammars: Grammars
) -> None:
    """Give each constrained path its best allowed token. The mask goes to the logits' device."""
    paths = [(path, path.matcher) for path in live if path.matcher is not None]
    if not paths:
        return
    logits = logits[[path.row for path, _ in paths]]
    bitmask = grammars.bitmask([matcher for _, matcher in paths])
    allowed = allowed_tokens(bitmask.to(logits.device), logits.shape[-1])
    choices = logits.masked_fill(~allowed, -torch.inf).argmax(-1).tolist()
    log_zs = log_mass(logits, allowed).tolist()
    for (path, matcher), token, log_z in zip(paths, choices, log_zs, strict=True):
        if not (log_z > -torch.inf and matcher.accept_token(token)):
            raise InputError(
                "the model gives no allowed token a probability. Its logits may have "
                "overflowed: check that training converged, and use float32."
            )
        if token != wanted[path.row]:
            path.overrides.append(len(path.token_ids))
        path.token_ids.append(token)
        path.log_z.append(log_z)


def _regroup(paths: list[_Path]) -> list[tuple[int, int]]:
    """Give each distinct (row, last token) a row, its old one if possible: a move costs a copy."""
    branches = list(dict.fromkeys((path.row, path.token_ids[-1]) for path in paths))
    staying = {branch[0]: branch for branch in branches if branch[0] < len(branches)}
    moving = [branch for branch in branches if staying.get(branch[0]) != branch]
    placed = [staying.get(row) or moving.pop() for row in range(len(branches))]
    new_rows = {branch: row for row, branch in enumerate(placed)}
    for path in paths:
        path.row = new_rows[path.row, path.token_ids[-1]]
    return placed
