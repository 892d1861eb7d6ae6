"""Decodes the jobs of many threads in one batch, which a thread of its own steps."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from queue import SimpleQueue

from feasible_mass.core.records import Decoded
from feasible_mass.engine.grammars import Grammars
from feasible_mass.engine.history import OutputHistory
from feasible_mass.engine.interface import Engine
from feasible_mass.engine.job import Job
from feasible_mass.engine.loop import Batch
from feasible_mass.engine.matcher import Matcher
from feasible_mass.models.hardware import lane_pool


class Cancelled(Exception):
    """Nobody waits for this output any longer."""


@dataclass(eq=False)
class Ticket:
    """A request's line to the scheduler. Any thread may cancel it."""

    on_tokens: Callable[[list[int]], None] | None = None  # gets the output so far, as it grows
    is_cancelled: bool = False
    events: SimpleQueue[list[int] | Decoded | BaseException] = field(default_factory=SimpleQueue)

    def cancel(self) -> None:
        self.is_cancelled = True
        self.events.put(Cancelled())


class Scheduler:
    def __init__(self, new_engine: Callable[[], Engine], grammars: Grammars) -> None:
        self._new_engine, self._grammars = new_engine, grammars
        self._history = OutputHistory(grammars)
        self._batch = Batch(new_engine(), grammars, self._history)
        self._waiting: deque[tuple[Job, Matcher, Ticket]] = deque()
        self._running: dict[Job, Ticket] = {}
        self._thread = lane_pool(1)
        self.passes = 0

    def decode(self, job: Job, ticket: Ticket) -> Decoded:
        """Wait for the job's constrained path. Its grammar is compiled in the calling thread."""
        assert job.grammar
        self._waiting.append((job, self._grammars.matcher(job.grammar, job.grounding), ticket))
        self._thread.submit(self._run)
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
        while self._waiting or self._running:
            try:
                self._step()
            except BaseException as error:  # the engine's cache is half written
                for ticket in self._running.values():
                    ticket.events.put(error)
                self._running.clear()
                self._batch = Batch(self._new_engine(), self._grammars, self._history)

    def _step(self) -> None:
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
            return
        self.passes += 1
        for job, ending in batch.step():
            self._running.pop(job).events.put(ending)
        for job, ticket in self._running.items():
            if ticket.on_tokens:
                ticket.events.put(list(batch.paths[job][1].token_ids))
