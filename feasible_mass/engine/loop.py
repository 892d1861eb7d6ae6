"""The decoding loop, in which all paths of all jobs go through the same forward passes.

A step has three stages. It schedules: each path gets a few speculated tokens. It runs: the engine
gives the logits along them, and the grammars give the masks. It post-processes: each path advances
for as long as its guess holds. Every token is the argmax of logits that were computed for it, and
has its own Z, so speculation changes only the time. A model's own sampling settings and repetition
penalty are not applied.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Decoded
from feasible_mass.engine.choice import choose, top_k, with_noise
from feasible_mass.engine.engines import Engine
from feasible_mass.engine.job import DecodePath, Job, Step
from feasible_mass.engine.output_history import OutputHistory
from feasible_mass.engine.search import Probe, ValueSearch, set_branches
from feasible_mass.engine.speculation import speculated
from feasible_mass.grammar.grammars import Grammars, Walk, accepted_part
from feasible_mass.grammar.matcher import Matcher

_THOUGHTS_AT_ONCE = 128  # an interruption loses the thoughts whose answers are not yet decoded


def decode(
    jobs: Iterable[Job], engine: Engine, grammars: Grammars
) -> Iterator[tuple[Job, Decoded]]:
    """Yield each job as it ends. One that exceeds the engine's budget runs alone."""

    def decode_all(jobs: list[Job]) -> Iterator[tuple[Job, Decoded]]:
        waiting = deque(sorted(jobs, key=lambda job: engine.order(job.prompt)))
        batch = Batch(engine, grammars)
        while waiting or batch.jobs:
            while waiting and batch.has_room(waiting[0]):
                batch.add(waiting.popleft())
            for job, ending in batch.step().items():
                if isinstance(ending, InputError):
                    raise ending
                yield job, ending

    return with_thoughts(list(jobs), decode_all)


def with_thoughts(
    jobs: list[Job], decode: Callable[[list[Job]], Iterable[tuple[Job, Decoded]]]
) -> Iterator[tuple[Job, Decoded]]:
    """Yield each job as it ends. A job that thinks goes to `decode` as two: first the thought, and
    then the job itself with the thought in its prompt."""
    yield from decode([job for job in jobs if not job.thinking])
    thinkers = [(job, job.thinking) for job in jobs if job.thinking]
    for at in range(0, len(thinkers), _THOUGHTS_AT_ONCE):
        thoughts, answers = {}, {}
        for job, thinking in thinkers[at : at + _THOUGHTS_AT_ONCE]:
            thought = Job(
                prompt_ids=job.prompt_ids,
                grammar=None,
                max_new_tokens=thinking.max_tokens,
                stop_ids=job.stop_ids,
                is_closed=thinking.has_ended,
                temperature=job.temperature,
                noise_seed=job.noise_seed + 1,
                cutoff=job.cutoff,
            )
            thoughts[thought] = job, thinking
        for thought, decoded in decode(list(thoughts)):
            job, thinking = thoughts[thought]
            ids = thinking.closed(list(decoded.free.token_ids))
            answer = replace(job, prompt_ids=[*job.prompt_ids, *ids], thinking=None)
            answers[answer] = job, ids, decoded.seconds
        for answer, decoded in decode(list(answers)):
            job, ids, seconds = answers[answer]
            yield job, replace(decoded, thought_ids=ids, seconds=decoded.seconds + seconds)


@dataclass
class JobState:
    """A job in a batch. A free or constrained path that the job does not want starts stopped."""

    free: DecodePath
    constrained: DecodePath
    reference: DecodePath | None = None  # None unless the grammar accepts the reference
    search: ValueSearch | None = None  # while the constrained path is inside a grounded value
    error: InputError | None = None  # it ends this job, and no other
    seconds: float = 0.0

    @property
    def open_paths(self) -> list[DecodePath]:
        return [
            path for path in (self.free, self.constrained, self.reference) if path and path.room
        ]

    def decoded(self) -> Decoded:
        return Decoded(
            free=self.free.trace(),
            constrained=self.constrained.trace(),
            reference_log_z=self.reference.trace().log_z if self.reference else None,
            seconds=round(self.seconds, 6),
            candidates=self.constrained.candidates or None,
        )


class Batch:
    """The jobs that share forward passes. They join and leave between steps."""

    def __init__(
        self, engine: Engine, grammars: Grammars, history: OutputHistory | None = None
    ) -> None:
        """With a `history`, speculation learns from the outputs that have ended."""
        self._engine, self._grammars, self._history = engine, grammars, history
        self.jobs: dict[Job, JobState] = {}

    def has_room(self, job: Job) -> bool:
        live = [each.prompt for each in self.jobs]
        return not live or self._engine.has_room(job.prompt, live)

    def add(self, job: Job, matcher: Matcher | None = None) -> None:
        """Pass a fresh `matcher` if the job's grammar was compiled in another thread."""
        start, path = time.perf_counter(), partial(DecodePath, job.prompt, job=job)
        if job.grammar:
            matcher = matcher or self._grammars.matcher(job.grammar, job.grounding)
            state = JobState(path(stopped=not job.with_free_path), path(matcher=matcher))
            reference = list(job.reference_ids)
            if reference and accepted_part(matcher, reference) == reference:
                state.reference = path(matcher=matcher.fork(), on_reference=True)
        else:
            state = JobState(free=path(), constrained=path(stopped=True))
        state.seconds = time.perf_counter() - start
        self.jobs[job] = state

    def remove(self, job: Job) -> None:
        del self.jobs[job]
        self._engine.finish(job.prompt)

    def step(self, in_pieces: bool = False) -> dict[Job, Decoded | InputError]:
        """Advance the jobs by one forward pass, and return those that have ended or failed. With
        `in_pieces`, a long prompt is read over several steps, while the other jobs go on."""
        start = time.perf_counter()
        paths = self._schedule(in_pieces)
        steps = self._run(paths) if paths else []
        return self._post_process(paths, steps, start)

    def _schedule(self, in_pieces: bool) -> list[DecodePath]:
        """Return the paths of this pass, with their speculated tokens set."""
        reading = self._engine.read_ahead([job.prompt for job in self.jobs]) if in_pieces else []
        scheduled: list[DecodePath] = []
        for job, state in self.jobs.items():
            if job.prompt in reading:
                continue
            try:
                scheduled += self._paths_of(state)
            except InputError as error:
                state.error = error
        return scheduled

    def _paths_of(self, state: JobState) -> list[DecodePath]:
        probes = self._probes(state)
        free, constrained, paths = state.free, state.constrained, state.open_paths
        guess = partial(self._history.guess, jobs=len(self.jobs)) if self._history else None
        for path in paths:
            path.speculated = speculated(path, self._grammars, self._engine.lookahead, guess)
        if free.token_ids == constrained.token_ids and constrained.room:
            free.speculated = constrained.speculated  # so that they go on sharing their rows
        if probes:
            paths.remove(constrained)
        return [*paths, *probes]

    def _probes(self, state: JobState) -> list[Probe]:
        """Return the probes that replace the constrained path while a value is searched for."""
        while state.constrained.awaits_a_search:
            if not state.search:
                state.search = ValueSearch(
                    state.constrained, self._grammars, self._engine.lookahead
                )
            if probes := state.search.probes():
                return probes
            state.search = None
        return []

    @torch.inference_mode()
    def _run(self, paths: list[DecodePath]) -> list[list[Step]]:
        """Return each path's steps: one after its own tokens, and one after each speculated."""
        logits, path_rows = self._engine.logits(paths)
        # A GPU computes the logits while the masks are filled: nothing waits for it until `tolist`.
        pairs = list(zip(paths, path_rows, strict=True))
        bitmask = self._grammars.full_bitmask(len(logits))
        walks = [Walk(path.matcher, path.speculated, rows) for path, rows in pairs if path.matcher]
        self._grammars.fill_all(walks, bitmask)
        bitmask = bitmask.to(logits.device, non_blocking=True)
        log_z, constrained, free, log_total = choose(logits, bitmask)
        overrides = constrained != free
        if any(path.job.temperature for path in paths):
            _, constrained, free, _ = choose(with_noise(logits, bitmask, pairs), bitmask)
        log_p = logits.gather(-1, torch.stack([free, constrained], 1).long()) - log_total[:, None]
        top = top_k(logits, bitmask, log_total)
        columns = [log_z, constrained, free, overrides, *log_p.T, *top]
        steps = list(map(Step, *(column.tolist() for column in columns)))
        if probes := [(path, rows) for path, rows in pairs if isinstance(path, Probe)]:
            set_branches(probes, logits, bitmask, log_total)
        return [[steps[row] for row in rows] for rows in path_rows]

    def _post_process(
        self, paths: list[DecodePath], steps: list[list[Step]], start: float
    ) -> dict[Job, Decoded | InputError]:
        """Advance the paths, share out the time since `start`, and remove the jobs that ended."""
        for path, own in zip(paths, steps, strict=True):
            try:
                path.advance(own)
            except InputError as error:
                self.jobs[path.job].error = error
        share = (time.perf_counter() - start) / len(self.jobs)
        ended: dict[Job, Decoded | InputError] = {}
        for job, state in list(self.jobs.items()):
            state.seconds += share
            if state.error or not state.open_paths:
                ended[job] = state.error or state.decoded()
                if self._history and not state.error:
                    self._history.learn(job.prompt_ids, state.constrained.token_ids)
                self.remove(job)
        return ended
