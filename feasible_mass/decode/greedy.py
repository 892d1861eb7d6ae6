"""Greedy decoding, free and constrained at once: the two share a row until they first differ."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import torch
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
    free_output_is_closed: Callable[[list[int]], bool] = lambda token_ids: False


@dataclass
class _Path:
    row: int
    matcher: GrammarMatcher | None  # None on a free path
    token_ids: list[int] = field(default_factory=list)
    log_z: list[float] = field(default_factory=list)
    overrides: list[int] = field(default_factory=list)
    stopped: bool = False

    def step(self, free_choice: int, allowed_choice: int, log_z: float, stopping: Stopping) -> None:
        if self.matcher is None:
            self.token_ids.append(free_choice)
            self.stopped = stopping.free_output_is_closed(self.token_ids)
        else:
            if not (log_z > -torch.inf and self.matcher.accept_token(allowed_choice)):
                raise InputError(
                    "the model gives no allowed token a probability. Its logits may have "
                    "overflowed: check that training converged, and use float32."
                )
            if allowed_choice != free_choice:
                self.overrides.append(len(self.token_ids))
            self.token_ids.append(allowed_choice)
            self.log_z.append(log_z)
        self.stopped |= self.token_ids[-1] in stopping.stop_ids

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
        logits = batch.logits
        matchers = {path.row: path.matcher for path in live if path.matcher is not None}
        bitmask = grammars.bitmask([matchers.get(row) for row in range(len(logits))])
        allowed = allowed_tokens(bitmask.to(logits.device), logits.shape[-1])
        free_choice = logits.argmax(-1).tolist()
        allowed_choice = logits.masked_fill(~allowed, -torch.inf).argmax(-1).tolist()
        log_z = log_mass(logits, allowed).tolist()
        for path in live:
            path.step(free_choice[path.row], allowed_choice[path.row], log_z[path.row], stopping)
        live = [p for p in live if not p.stopped and len(p.token_ids) < stopping.max_new_tokens]
        if not live:
            return [(free.trace(), constrained.trace()) for free, constrained in pairs]
        branches = _regroup(live)
        batch.select([row for row, _ in branches])
        batch.feed([[token] for _, token in branches])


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
