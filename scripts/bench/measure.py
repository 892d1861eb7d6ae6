"""Clocks: a whole process, and the machine's float32 matmul rate."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import torch

from bench import ROOT

COMPARE = (ROOT / "eval" / "compare.py",)
# On Linux a child inherits its parent's peak memory, so its parent must be small.
_LAUNCHER = """
import resource, subprocess, sys
code = subprocess.call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(code)
"""


class Usage(NamedTuple):
    seconds: float
    peak_mib: float
    printed: list[str]


def run_python(*argv: object, log: Path) -> Usage:
    """The process can import `bench`. What it says besides its result goes to `log`."""
    environment = os.environ | {"PYTHONPATH": str(ROOT / "scripts")}
    command = [sys.executable, "-c", _LAUNCHER, sys.executable, *map(str, argv)]
    start = time.perf_counter()
    with log.open("w") as errors:
        done = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=errors, env=environment, text=True
        )
    if done.returncode:
        raise SystemExit(f"{log.stem} failed:\n{log.read_text()[-2000:]}")
    *printed, peak_kib = done.stdout.splitlines()
    return Usage(time.perf_counter() - start, int(peak_kib) / 1024, printed)


def matmul_gflops(size: int = 2048) -> float:
    """The best of twenty products."""
    matrix, seconds = torch.randn(size, size), []
    for _ in range(20):
        start = time.perf_counter()
        matrix @ matrix
        seconds.append(time.perf_counter() - start)
    return 2 * size**3 / min(seconds) / 1e9
