"""The parts of `scripts/benchmark.py` and `scripts/gpu_check.py`."""

import os
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT))  # for the tests' tiny random models
os.environ.setdefault("ONEDNN_MAX_CPU_ISA", "AVX2")
