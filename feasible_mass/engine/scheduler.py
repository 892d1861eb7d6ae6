"""Continuous batching for a server: many threads submit jobs, and one thread steps their batch."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from queue import SimpleQueue
from threading import Lock, Thread

import torch

from feasible_mass.core.records import Decoded
from feasible_mass.engine.engines import Engine
from feasible_mass.engine.hardware import use_threads
from feasible_mass.engine.job import Job
from feasible_mass.engine.loop import Batch
from feasible_mass.engine.output_history import OutputHistory
from feasible_mass.grammar.grammars import Grammars
from feasible_mass.grammar.matcher import Matcher


class Cancelled(Exception):
    """The request was cancelled before its output was complete."""


@dataclass(eq=False)
class Ticket:
    """Streams a request's tokens to its thread. Any thread may cancel the request through it."""

    on_tokens: Callable[[list[int]], None] | None = None  # gets the output so far, as it grows
    is_cancelled: bool = False
    deadline: float | None = None  # on the clock of `time.monotonic`
    events: SimpleQueue[list[int] | Decoded | BaseException] = field(default_factory=SimpleQueue)

    def cancel(self) -> None:
        self.is_cancelled = True
        self.events.put(Cancelled())


class Scheduler:
    def __init__(self, new_engine: Callable[[], Engine], grammars: Grammars) -> None:
        self._new_engine, self._grammars = new_engine, grammars
        self._history = OutputHistory(grammars)
        self._batch = Batch(new_engine(), grammars, self._history)
        self._waiting: deque[tuple[Job, Matcher | None, Ticket]] = deque()
        self._running: dict[Job, Ticket] = {}
        self._threads, self._lock, self._is_running = torch.get_num_threads(), Lock(), False
        self.passes = 0

    def decode(self, job: Job, ticket: Ticket) -> Decoded:
        """Wait for the job's constrained path. Its grammar is compiled in the calling thread."""
        matcher = self._grammars.matcher(job.grammar, job.grounding) if job.grammar else None
        with self._lock:
            self._waiting.append((job, matcher, ticket))
            if not self._is_running:
                Thread(target=self._run).start()
                self._is_running = True
        try:
            while not isinstance(event := ticket.events.get(), Decoded):
                if isinstance(event, BaseException):
                    raise event
                if ticket.on_tokens:
                    ticket.on_tokens(event)
        except BaseException:
            ticket.cancel()
            raise
        return event

    def _run(self) -> None:
        """Step until no job is left. An idle scheduler has no thread, so a process may fork."""
        use_threads(self._threads)
        is_busy = True
        while is_busy:
            try:
                endings = self._step()
            except BaseException as error:  # the engine's cache is half written
                endings = dict.fromkeys(self._running, error)
                self._batch = Batch(self._new_engine(), self._grammars, self._history)
            tickets = list(map(self._running.pop, endings))
            with self._lock:
                is_busy = self._is_running = bool(self._waiting or self._running)
            for ticket, ending in zip(tickets, endings.values(), strict=True):
                ticket.events.put(ending)

    def _step(self) -> Mapping[Job, Decoded | BaseException]:
        """Let jobs leave and join, run one pass, and return the jobs that have ended."""
        batch, waiting = self._batch, self._waiting
        for job in [job for job, ticket in self._running.items() if ticket.is_cancelled]:
            batch.remove(job)
            del self._running[job]
        while waiting and (waiting[0][2].is_cancelled or batch.has_room(waiting[0][0])):
            job, matcher, ticket = waiting.popleft()
            if not ticket.is_cancelled:
                self._running[job] = ticket
                batch.add(job, matcher)
        if not self._running:
            return {}
        self.passes += 1
        endings = batch.step(in_pieces=True)
        for job, state in batch.jobs.items():
            if (ticket := self._running[job]).on_tokens:
                ticket.events.put(list(state.constrained.token_ids))
        return endings
