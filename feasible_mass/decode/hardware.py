"""The device, precision and cores that this process uses."""

import os

import psutil
import torch

from feasible_mass import processes
from feasible_mass.errors import InputError


def best_device(use_cpu: bool) -> str:
    return "cuda" if not use_cpu and torch.cuda.is_available() else "cpu"


def weight_dtype(name: str | None, device: str) -> str:
    """Always explicit: left alone, `transformers` takes the checkpoint's, often bfloat16."""
    if name not in (None, "auto", "float32", "bfloat16", "float16"):
        raise InputError(f"dtype is {name!r}. Use float32, bfloat16 or float16.")
    if device == "cpu" and name in ("bfloat16", "float16"):
        raise InputError(f"dtype {name} needs a GPU. On CPU, pass --dtype float32.")
    return "float32" if device == "cpu" or name is None else name


def take_share_of(device: str) -> None:
    """A GPU of its own, or an equal part of the cores."""
    sharing = processes.count_on_machine()
    if device == "cuda":
        if sharing > (gpus := torch.cuda.device_count()):
            raise InputError(f"{sharing} processes share {gpus} GPUs. Start one for each GPU.")
        if sharing > 1:
            torch.cuda.set_device(processes.rank_on_machine())
    # The launchers set OMP_NUM_THREADS to 1 where it was unset, which suits a GPU only.
    elif os.environ.get("OMP_NUM_THREADS") == "1" and (
        "ACCELERATE_MIXED_PRECISION" in os.environ or sharing > 1
    ):
        cores = psutil.cpu_count(logical=False) or 1
        if hasattr(os, "sched_getaffinity"):
            cores = min(cores, len(os.sched_getaffinity(0)))
        torch.set_num_threads(max(1, cores // sharing))
