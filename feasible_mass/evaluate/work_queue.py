"""Shares the tasks of `compare` among processes. The first deals them out, and stores the results.

They exchange JSON through the launcher's key-value store. Unlike a collective, that needs no GPU
and no shared disk, and lets each example be stored as it ends.
"""

import json
import os
import time
from collections.abc import Iterator
from typing import Any

import torch.distributed

from feasible_mass.core import processes
from feasible_mass.core.errors import InputError

_PATIENCE, _PAUSE = 3600, 0.05  # in seconds


class WorkQueue:
    def __init__(self) -> None:
        self._size = processes.count()
        self._awaited = 0
        if self._size > 1:
            store, _, _ = next(torch.distributed.rendezvous("env://"))
            attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
            self._store = torch.distributed.PrefixStore(f"compare/{attempt}", store)

    def scatter(self, tasks: list[int], work: str) -> list[int]:
        """Send the others their shares, and return the first's. `work` is a digest of the tasks."""
        for rank in range(1, self._size):
            self._store.queue_push(f"share/{rank}", json.dumps([work, tasks[rank :: self._size]]))
        own = tasks[:: self._size]
        self._awaited = len(tasks) - len(own)
        return own

    def receive(self, work: str) -> list[int]:
        dealt_for, tasks = self._next_share()
        if dealt_for != work:
            raise InputError(
                f"process {processes.rank()} has other data, weights or library versions than "
                "the first. Give every machine the same."
            )
        return tasks

    def agreed(self, value: Any) -> Any:
        """Return the first process's JSON value, in every process."""
        if processes.rank() == 0:
            for rank in range(1, self._size):
                self._store.queue_push(f"share/{rank}", json.dumps(value))
            return value
        return self._next_share()

    def _next_share(self) -> Any:
        while not self._store.queue_len(queue := f"share/{processes.rank()}"):
            time.sleep(_PAUSE)
        return json.loads(self._store.queue_pop(queue))

    def submit(self, result: Any) -> None:
        self._store.queue_push("decoded", json.dumps(result))

    def with_others(self, own: Iterator[Any]) -> Iterator[Any]:
        """Yield the first process's own results, and those of the others as they arrive."""
        for result in own:
            yield result
            yield from self._arrived()
        heard = time.monotonic()
        while self._awaited:
            for result in self._arrived():
                heard = time.monotonic()
                yield result
            if time.monotonic() - heard > _PATIENCE:
                raise InputError(
                    "the other processes have been silent for an hour. See their logs."
                )
            time.sleep(_PAUSE)

    def _arrived(self) -> Iterator[Any]:
        while self._awaited and self._store.queue_len("decoded"):
            self._awaited -= 1
            yield json.loads(self._store.queue_pop("decoded"))
