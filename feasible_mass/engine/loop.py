"""The decoding loop: all of a prompt's paths go through the same forward passes."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice, repeat

import torch
from torch import Tensor

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Decoded
from feasible_mass.engine.choice import choose
from feasible_mass.engine.history import OutputHistory
from feasible_mass.engine.interface import Engine
from feasible_mass.engine.job import DecodePath, Job, Step
from feasible_mass.engine.sampling import with_noise
from feasible_mass.engine.search import BRANCHES, Probe, ValueSearch
from feasible_mass.engine.speculation import speculate
from feasible_mass.engine.thinking import with_thoughts
from feasible_mass.engine.top_k import allowed_top_k, top_k
from feasible_mass.grammar.grammars import Grammars, Walk, accepted_part
from feasible_mass.grammar.matcher import Matcher


def decode(
    jobs: Iterable[Job], engine: Engine, grammars: Grammars
) -> Iterator[tuple[Job, Decoded]]:
    """Yield each job as it ends. One that exceeds the engine's budget runs alone."""
    return with_thoughts(list(jobs), partial(_decode, engine, grammars))


def _decode(engine: Engine, grammars: Grammars, jobs: list[Job]) -> Iterator[tuple[Job, Decoded]]:
    waiting = deque(sorted(jobs, key=lambda job: engine.order(job.prompt)))
    batch = Batch(engine, grammars)
    while waiting or batch.paths:
        while waiting and batch.has_room(waiting[0]):
            batch.add(waiting.popleft())
        for job, ending in batch.step():
            if isinstance(ending, InputError):
                raise ending
            yield job, ending


class Batch:
    """The jobs that share forward passes. They join and leave between steps."""

    def __init__(
        self, engine: Engine, grammars: Grammars, history: OutputHistory | None = None
    ) -> None:
        """With a `history`, speculation learns from the outputs that have ended."""
        self._engine, self._grammars, self._history = engine, grammars, history
        self.paths: dict[Job, list[DecodePath]] = {}  # free, constrained, and the reference's
        self._searches: dict[DecodePath, ValueSearch] = {}
        self._seconds: dict[Job, float] = {}

    def has_room(self, job: Job) -> bool:
        live = [each.prompt for each in self.paths]
        return not live or self._engine.has_room(job.prompt, live)

    def add(self, job: Job, matcher: Matcher | None = None) -> None:
        """`matcher` is a new one for the job's grammar, if that was compiled elsewhere."""
        start = time.perf_counter()
        self.paths[job] = _paths(job, self._grammars, matcher)
        self._seconds[job] = time.perf_counter() - start

    def remove(self, job: Job) -> None:
        self._searches.pop(self.paths.pop(job)[1], None)
        del self._seconds[job]

    def step(self, in_pieces: bool = False) -> list[tuple[Job, Decoded | InputError]]:
        """Run one forward pass, and return the jobs that have ended or failed. With `in_pieces`, a
        long prompt is read over several steps, during which the other jobs go on."""
        start = time.perf_counter()
        unread = self._engine.read_ahead([job.prompt for job in self.paths]) if in_pieces else ()
        failed: dict[Job, InputError] = {}
        in_pass = []
        for job, paths in self.paths.items():
            with _failing_alone(job, failed):
                in_pass += [] if job.prompt in unread else self._to_compute(paths)
        if in_pass:
            _step(in_pass, self._engine, self._grammars, failed)
        share = (time.perf_counter() - start) / len(self.paths)
        ended: list[tuple[Job, Decoded | InputError]] = []
        for job, paths in list(self.paths.items()):
            self._seconds[job] += share
            if job in failed or not any(path.room for path in paths):
                ended.append((job, failed.get(job) or self._decoded(job)))
                self.remove(job)
        return ended

    def _to_compute(self, paths: list[DecodePath]) -> list[DecodePath]:
        grammars, lookahead = self._grammars, self._engine.lookahead
        probes = _probes(paths[1], self._searches, grammars, lookahead)
        guess = partial(self._history.guess, jobs=len(self.paths)) if self._history else None
        speculate(paths, grammars, lookahead, guess)
        return [*(p for p in paths if p.room and not (probes and p is paths[1])), *probes]

    def _decoded(self, job: Job) -> Decoded:
        paths = self.paths[job]
        if self._history:
            self._history.learn(job.prompt_ids, paths[1].token_ids)
        free, constrained, *reference = (path.trace() for path in paths)
        reference_log_z = reference[0].log_z if reference else None
        seconds = round(self._seconds[job], 6)
        return Decoded(free, constrained, reference_log_z, seconds, paths[1].candidates or None)


@contextmanager
def _failing_alone(job: Job, failed: dict[Job, InputError]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        failed[job] = error


def _paths(job: Job, grammars: Grammars, matcher: Matcher | None) -> list[DecodePath]:
    path = partial(DecodePath, job.prompt, job=job)
    if not job.grammar:
        return [path(), path(stopped=True)]
    matcher = matcher or grammars.matcher(job.grammar, job.grounding)
    reference = list(job.reference_ids)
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
def _step(
    paths: list[DecodePath], engine: Engine, grammars: Grammars, failed: dict[Job, InputError]
) -> None:
    logits, path_rows = engine.logits(paths)
    # A GPU is still computing the logits: nothing waits for it until `tolist`.
    bitmask, pairs = grammars.full_bitmask(len(logits)), list(zip(paths, path_rows, strict=True))
    walks = [Walk(path.matcher, path.speculated, rows) for path, rows in pairs if path.matcher]
    grammars.fill_all(walks, bitmask)
    bitmask = bitmask.to(logits.device, non_blocking=True)
    log_z, constrained, free, log_total = choose(logits, bitmask)
    overrides = constrained != free
    if any(path.job.temperature for path in paths):
        _, constrained, free, _ = choose(with_noise(logits, bitmask, paths, path_rows), bitmask)
    log_p = logits.gather(-1, torch.stack([free, constrained], 1).long()) - log_total[:, None]
    columns = [log_z, constrained, free, overrides, *log_p.T, *top_k(logits, bitmask, log_total)]
    steps = list(map(Step, *(column.tolist() for column in columns)))
    options = iter(_options(pairs, logits, bitmask, log_total))
    for path, rows in pairs:
        if isinstance(path, Probe):
            path.search.take(path, [steps[row] for row in rows], list(islice(options, len(rows))))
        else:
            with _failing_alone(path.job, failed):
                path.advance(steps[row] for row in rows)


def _options(
    pairs: list[tuple[DecodePath, list[int]]], logits: Tensor, bitmask: Tensor, log_total: Tensor
) -> list[dict[int, float]]:
    """Return the tokens that a search may branch to, for each row of each probe in turn."""
    wanted = [
        (row, max(BRANCHES, 2 * path.job.beams), scripted)
        for path, rows in pairs
        if isinstance(path, Probe)
        for row, scripted in zip(rows, chain(path.script, repeat(None)), strict=False)
    ]
    if not wanted:
        return []
    rows, counts, also = map(list, zip(*wanted, strict=True))
    return allowed_top_k(logits[rows] - log_total[rows, None], bitmask[rows], counts, also)
