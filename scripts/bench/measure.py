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


class Usage(NamedTuple):
    seconds: float
    peak_mib: float
    printed: str


def run_python(*argv: object, log: Path) -> Usage:
    """The process can import `bench`. What it says besides its result goes to `log`."""
    environment = os.environ | {"PYTHONPATH": str(ROOT / "scripts")}
    start = time.perf_counter()
    with log.open("w") as errors, log.with_suffix(".out").open("w+") as printed:
        command = [sys.executable, *map(str, argv)]
        process = subprocess.Popen(command, stdout=printed, stderr=errors, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise SystemExit(f"{' '.join(command)} failed:\n{log.read_text()[-2000:]}")
        printed.seek(0)
        return Usage(time.perf_counter() - start, usage.ru_maxrss / 1024, printed.read())


def matmul_gflops(size: int = 2048) -> float:
    """The best of twenty products."""
    matrix, seconds = torch.randn(size, size), []
    for _ in range(20):
        start = time.perf_counter()
        matrix @ matrix
        seconds.append(time.perf_counter() - start)
    return 2 * size**3 / min(seconds) / 1e9
