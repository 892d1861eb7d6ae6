"""The decoding loop: all of a prompt's paths go through the same forward passes."""

import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

import torch
from torch import Tensor

from feasible_mass.decode.drafts import set_drafts
from feasible_mass.decode.grammars import Grammars, accepted_part
from feasible_mass.decode.paths import Job, Path, Step
from feasible_mass.decode.sampling import with_noise
from feasible_mass.mass.choice import choose
from feasible_mass.mass.likeliest import likeliest
from feasible_mass.records import Decoded


class Engine(Protocol):
    """Runs a model, and keeps the KV cache of the paths that it was last given."""

    lookahead: int  # the longest draft that it can check

    def order(self, job: Job) -> Any:
        """A key that sorts the jobs into the order that suits it."""

    def has_room(self, job: Job, live: list[Job]) -> bool:
        """Whether `job` can join the next pass."""

    def logits(self, paths: list[Path]) -> tuple[Tensor, list[list[int]]]:
        """`(rows, vocab)`, and for each path the rows after its tokens and each drafted one.

        Paths of one job share their rows for as long as they agree.
        """


def decode(
    jobs: Iterable[Job], engine: Engine, grammars: Grammars
) -> Iterator[tuple[Job, Decoded]]:
    """Yields each job as it ends. One that exceeds the engine's budget runs alone."""
    waiting = deque(sorted(jobs, key=engine.order))
    live: dict[Job, list[Path]] = {}
    seconds: dict[Job, float] = defaultdict(float)
    while waiting or live:
        start = time.perf_counter()
        while waiting and (not live or engine.has_room(waiting[0], list(live))):
            job = waiting.popleft()
            live[job] = _paths(job, grammars)
        for paths in live.values():
            set_drafts(paths, grammars, engine.lookahead)
        _step([path for paths in live.values() for path in paths if path.room], engine, grammars)
        share = (time.perf_counter() - start) / len(live)
        for job in live:
            seconds[job] += share
        for job in [job for job, paths in live.items() if not any(path.room for path in paths)]:
            free, constrained, *reference = (path.trace() for path in live.pop(job))
            reference_log_z = reference[0].log_z if reference else None
            yield job, Decoded(free, constrained, reference_log_z, round(seconds.pop(job), 6))


def _paths(job: Job, grammars: Grammars) -> list[Path]:
    if not job.grammar:
        return [Path(job), Path(job, stopped=True)]
    matcher, reference = grammars.matcher(job.grammar), list(job.reference)
    paths = [Path(job, stopped=not job.with_free_path), Path(job, matcher)]
    if reference and accepted_part(matcher, reference) == reference:
        paths.append(Path(job, matcher.fork(), on_reference=True))
    return paths


@torch.inference_mode()
def _step(paths: list[Path], engine: Engine, grammars: Grammars) -> None:
    logits, path_rows = engine.logits(paths)
    # A GPU is still computing the logits: nothing waits for it until `tolist`.
    bitmask = grammars.full_bitmask(len(logits))
    for path, rows in zip(paths, path_rows, strict=True):
        if path.matcher is not None:
            grammars.fill_along(path.matcher, path.draft, bitmask, rows)
    log_z, constrained, free = choose(logits, bitmask)
    overrides, below_top = constrained != free, torch.zeros_like(log_z)
    if any(path.job.temperature for path in paths):
        _, constrained, free = choose(with_noise(logits, paths, path_rows), bitmask)
        below_top = logits.amax(-1).float() - logits.gather(-1, free[:, None].long())[:, 0]
    log_p, top_ids, top_log_p, top_allowed = likeliest(logits, bitmask, constrained)
    columns = [log_z, constrained, free, overrides, top_log_p[:, 0] - below_top, log_p]
    columns += [top_ids, top_log_p, top_allowed]
    steps = list(map(Step, *(column.tolist() for column in columns)))
    for path, rows in zip(paths, path_rows, strict=True):
        path.advance(steps[row] for row in rows)
