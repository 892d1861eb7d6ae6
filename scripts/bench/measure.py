"""Clocks: whole processes that take turns, and the machine's float32 matmul rate."""

import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import torch

from bench import ROOT

COMPARE = ROOT / "eval" / "compare.py"
# On Linux a child inherits its parent's peak memory, so its parent must be small.
_LAUNCHER = """
import resource, subprocess, sys
code = subprocess.call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(code)
"""


class Timed:
    """A Python process that can import `bench`, and whose clock runs only in its turns."""

    def __init__(
        self,
        *argv: object,
        log: Path,
        turn: float = 1.0,
        root: Path | None = None,
        environment: dict[str, str] | None = None,
    ) -> None:
        """`turn` is in seconds. Give a longer job a longer one, so that all end together.
        `root` is another checkout to run in."""
        self._root, self._environment = root, environment or {}
        self.seconds, self.peak_mib = 0.0, 0.0
        self.printed: list[tuple[float, str]] = []  # each line, after the time at which it came
        self._argv, self._log, self._turn = argv, log, turn
        self._process: subprocess.Popen[bytes] | None = None
        self._unread = b""

    def take_turn(self) -> bool:
        """Run for one turn, and say whether it needs another."""
        start = time.perf_counter()
        process = self._process = self._process or self._launch()
        assert process.stdout
        self.signal(signal.SIGCONT)
        while (left := start + self._turn - time.perf_counter()) > 0:
            if not select.select([process.stdout], [], [], left)[0]:
                break
            if not (chunk := os.read(process.stdout.fileno(), 2**16)):
                self.seconds += time.perf_counter() - start
                self._end(process)
                return False
            *lines, self._unread = (self._unread + chunk).split(b"\n")
            now = self.seconds + time.perf_counter() - start
            self.printed += [(now, line.decode()) for line in lines]
        self.signal(signal.SIGSTOP)
        self.seconds += time.perf_counter() - start
        return True

    def signal(self, number: int) -> None:
        if self._process and self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, number)

    def _launch(self) -> subprocess.Popen[bytes]:
        path = os.pathsep.join(map(str, (ROOT / "scripts", self._root or ROOT)))
        with self._log.open("w") as errors:
            return subprocess.Popen(
                [sys.executable, "-c", _LAUNCHER, sys.executable, "-u", *map(str, self._argv)],
                stdout=subprocess.PIPE,
                stderr=errors,
                env=os.environ | self._environment | {"PYTHONPATH": path},
                cwd=self._root,
                process_group=0,
            )

    def _end(self, process: subprocess.Popen[bytes]) -> None:
        process.communicate()
        if process.returncode:
            raise SystemExit(f"{self._log.stem} failed:\n{self._log.read_text()[-2000:]}")
        self.peak_mib = int(self.printed.pop()[1]) / 1024


def run_in_turns(*processes: Timed) -> None:
    """Run the processes in alternating turns, so that the machine's drift affects all alike."""
    running = list(processes)
    try:
        while running:
            running = [process for process in running if process.take_turn()]
    finally:
        for process in processes:
            process.signal(signal.SIGKILL)


def matmul_gflops(size: int = 2048) -> float:
    """Return the rate of the fastest of twenty products."""
    matrix, seconds = torch.randn(size, size), []
    for _ in range(20):
        start = time.perf_counter()
        matrix @ matrix
        seconds.append(time.perf_counter() - start)
    return 2 * size**3 / min(seconds) / 1e9
