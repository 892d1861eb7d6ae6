"""The device, precision and cores that this process uses."""

import ctypes
import gc
import os
import platform
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import torch

from feasible_mass.core import processes
from feasible_mass.core.errors import InputError

# From glibc's malloc.h
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -3, -4, -8
_OMP_PAUSE_SOFT = 1
_IS_GLIBC = platform.libc_ver()[0] == "glibc"


def best_device(use_cpu: bool) -> str:
    return "cuda" if not use_cpu and torch.cuda.is_available() else "cpu"


def weight_dtype(name: str | None, device: str) -> str:
    """Return the dtype to load in. `transformers` would take the checkpoint's, often bfloat16."""
    if name not in (None, "auto", "float32", "bfloat16", "float16"):
        raise InputError(f"dtype is {name!r}. Use float32, bfloat16 or float16.")
    if device == "cpu" and name in ("bfloat16", "float16"):
        raise InputError(f"dtype {name} needs a GPU. On CPU, pass --dtype float32.")
    return "float32" if device == "cpu" or name is None else name


def take_share_of(device: str) -> None:
    """Give this process a GPU of its own, or an equal part of the cores."""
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


def free_bytes(device: str) -> int:
    return torch.cuda.mem_get_info()[0] if device == "cuda" else psutil.virtual_memory().available


def lane_pool(lanes: int) -> ThreadPoolExecutor:
    """Return a pool that runs `lanes` passes side by side, each on its share of the threads."""
    return thread_pool(lanes, torch.get_num_threads() // lanes)


def thread_pool(workers: int, threads: int) -> ThreadPoolExecutor:
    """Return a pool in which each worker's torch uses so many `threads`."""
    return ThreadPoolExecutor(workers, initializer=use_threads, initargs=(threads,))


def use_threads(count: int) -> None:
    """Set the number of torch's threads that work for this one."""
    torch.get_num_threads()  # or a new thread would later take the count that any other set last
    torch.set_num_threads(count)


def end_own_threads() -> None:
    """End the OpenMP threads that have worked for this one. While there are more such threads than
    cores, GNU's OpenMP lets them sleep between two products, and waking them takes longer."""
    if _IS_GLIBC and torch.get_num_threads() > 1:  # a forked process must use 1, or it hangs
        with suppress(AttributeError):  # another OpenMP
            ctypes.CDLL(None).omp_pause_resource_all(_OMP_PAUSE_SOFT)


def release_freed_memory() -> None:
    """Hand back what glibc holds of freed blocks, such as the weights before they were packed."""
    gc.collect()
    if _IS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)


def map_large_blocks() -> None:
    """Keep large blocks out of glibc's heap. Weights that are freed once they are packed would
    leave holes there, which later passes would touch page by page."""
    if _IS_GLIBC:
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 2**16)
        mallopt(_M_MMAP_THRESHOLD, 2**17)
        mallopt(_M_ARENA_MAX, 1)


def keep_freed_memory() -> None:
    """Make glibc keep large freed blocks, or each pass would fault their pages in again."""
    if _IS_GLIBC:
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(_M_ARENA_MAX, 1)  # other threads' arenas are mapped and unmapped 64 MiB at a time
