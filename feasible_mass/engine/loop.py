"""The decoding loop: all of a prompt's paths go through the same forward passes."""

import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from functools import partial

import torch

from feasible_mass.core.records import Decoded
from feasible_mass.engine.grammars import Grammars, accepted_part
from feasible_mass.engine.interface import Engine
from feasible_mass.engine.job import DecodePath, Job, Step
from feasible_mass.engine.sampling import with_noise
from feasible_mass.engine.search import BRANCHES, Probe, ValueSearch
from feasible_mass.engine.speculation import speculate
from feasible_mass.mass.choice import choose
from feasible_mass.mass.top_k import allowed_top_k, top_k


def decode(
    jobs: Iterable[Job], engine: Engine, grammars: Grammars
) -> Iterator[tuple[Job, Decoded]]:
    """Yield each job as it ends. One that exceeds the engine's budget runs alone."""
    waiting = deque(sorted(jobs, key=lambda job: engine.order(job.prompt)))
    live: dict[Job, list[DecodePath]] = {}
    searches: dict[DecodePath, ValueSearch] = {}
    seconds: dict[Job, float] = defaultdict(float)
    while waiting or live:
        start = time.perf_counter()
        while waiting and (
            not live or engine.has_room(waiting[0].prompt, [j.prompt for j in live])
        ):
            job = waiting.popleft()
            live[job] = _paths(job, grammars)
        in_pass = []
        for paths in live.values():
            probes = _probes(paths[1], searches, grammars, engine.lookahead)
            own = [path for path in paths if path.room and not (probes and path is paths[1])]
            speculate(paths, grammars, engine.lookahead)
            in_pass += [*own, *probes]
        if in_pass:
            _step(in_pass, engine, grammars)
        share = (time.perf_counter() - start) / len(live)
        for job in live:
            seconds[job] += share
        for job in [job for job, paths in live.items() if not any(path.room for path in paths)]:
            candidates = live[job][1].candidates or None
            free, constrained, *reference = (path.trace() for path in live.pop(job))
            reference_log_z = reference[0].log_z if reference else None
            yield (
                job,
                Decoded(free, constrained, reference_log_z, round(seconds.pop(job), 6), candidates),
            )


def _paths(job: Job, grammars: Grammars) -> list[DecodePath]:
    path = partial(DecodePath, job.prompt, job=job)
    if not job.grammar:
        return [path(), path(stopped=True)]
    matcher, reference = grammars.matcher(job.grammar, job.grounding), list(job.reference_ids)
    paths = [path(stopped=not job.with_free_path), path(matcher=matcher)]
    if reference and accepted_part(matcher, reference) == reference:
        paths.append(path(matcher=matcher.fork(), on_reference=True))
    return paths


def _probes(
    path: DecodePath, searches: dict[DecodePath, ValueSearch], grammars: Grammars, lookahead: int
) -> list[Probe]:
    """Return what stands in for the path in this pass, while it is inside a grounded value."""
    while path.awaits_a_search:
        if path not in searches:
            searches[path] = ValueSearch(path, grammars, lookahead)
        if probes := searches[path].probes():
            return probes
        del searches[path]
    return []


@torch.inference_mode()
def _step(paths: list[DecodePath], engine: Engine, grammars: Grammars) -> None:
    logits, path_rows = engine.logits(paths)
    # A GPU is still computing the logits: nothing waits for it until `tolist`.
    bitmask = grammars.full_bitmask(len(logits))
    for path, rows in zip(paths, path_rows, strict=True):
        if path.matcher is not None:
            grammars.fill_along(path.matcher, path.speculated, bitmask, rows)
    log_z, constrained, free = choose(logits, bitmask)
    overrides, below_top = constrained != free, torch.zeros_like(log_z)
    if any(path.job.temperature for path in paths):
        _, constrained, free = choose(with_noise(logits, paths, path_rows), bitmask)
        below_top = logits.amax(-1).float() - logits.gather(-1, free[:, None].long())[:, 0]
    log_p, top_ids, top_log_p, top_allowed = top_k(logits, bitmask, constrained)
    columns = [log_z, constrained, free, overrides, top_log_p[:, 0] - below_top, log_p]
    columns += [top_ids, top_log_p, top_allowed]
    steps = list(map(Step, *(column.tolist() for column in columns)))
    for path, rows in zip(paths, path_rows, strict=True):
        if isinstance(path, Probe):
            count = max(BRANCHES, 2 * path.job.beams)
            options = allowed_top_k(logits[rows], bitmask[rows], count, path.script)
            path.search.take(path, [steps[row] for row in rows], options)
        else:
            path.advance(steps[row] for row in rows)
