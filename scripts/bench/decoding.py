"""The whole `compare` process against `generate`, and against the machine's matmul rate."""

import json
import time
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

from bench.measure import COMPARE, matmul_gflops, run_python
from bench.workload import Workload
from feasible_mass.decode.tree_cache import shared_length
from feasible_mass.records import Json

TIE = 1e-3  # logits closer than this can change places with the order of a sum
_WITHOUT_LOOKUP = """
import sys
from unittest.mock import patch
from feasible_mass.commands import main
with patch("feasible_mass.decode.drafts._guess", return_value=[]):
    sys.exit(main(["compare", *sys.argv[1:]]))
"""


def report_compare(flags: list[object], run: Path) -> float:
    before = matmul_gflops()
    seconds, peak, _ = run_python(*COMPARE, *flags, "--out", run, log=run.with_suffix(".log"))
    rate, work = (before + matmul_gflops()) / 2, Workload.of(run)
    needed = _needed_gflop(work)
    print(f"compare, {len(work.samples)} outputs: {seconds:.1f} s, {peak:.0f} MiB")
    print(f"  needed: {needed:,.0f} GFLOP, or {needed / rate:.0f} s at {rate:.0f} GFLOPS")
    print(f"  share of the matmul rate: {needed / rate / seconds:.0%}")
    return seconds


def report_drafts(flags: list[object], seconds: float, scratch: Path) -> None:
    argv = ("-c", _WITHOUT_LOOKUP, *flags, "--out", scratch / "undrafted")
    slower = run_python(*argv, log=scratch / "undrafted.log").seconds
    print(f"compare with no draft but the reference: {slower:.1f} s, {slower / seconds:.2f}x ours")


def report_generate(run: Path, batch_sizes: list[int]) -> float:
    argv = ("-m", "bench.generate_baseline", run, time.time(), *batch_sizes)
    printed = run_python(*argv, log=run.with_name("generate.log")).printed
    lines = [json.loads(line) for line in printed]
    start_up = sum(line.get("start_up", 0) for line in lines)
    by_cell: dict[str, list[Json]] = defaultdict(list)
    for line in lines:
        if "cell" in line:
            by_cell[line["cell"]].append(line)

    print("generate with xgrammar's logits processor")
    for cell, tries in by_cell.items():
        times = (f"{each['seconds']:.1f} s at batch {each['batch_size']}" for each in tries)
        print(f"  {cell}: {', '.join(times)}")
    best = [min(tries, key=lambda each: each["seconds"]) for tries in by_cell.values()]
    total = start_up + sum(each["seconds"] for each in best)
    print(f"  each cell at its best size, and {start_up:.1f} s of start-up: {total:.1f} s")
    gaps = [gap for each in best for gap in each["gaps"]]
    ties = sum(gap < TIE for gap in gaps)
    others = len(gaps) - ties + sum(each["other_lengths"] for each in best)
    print(f"  outputs that differ: {ties} at a tie, {others} otherwise")
    print(f"  largest difference in log Z: {max(each['log_z_error'] for each in best):.1e}")
    return total


def _needed_gflop(work: Workload) -> float:
    """The weights' products for each distinct token. Attention and wrong drafts do not count."""
    flop = 0
    for name, source in work.sources.items():
        with torch.device("meta"):
            model = AutoModelForCausalLM.from_config(source.config)
        head = model.get_output_embeddings().weight.numel()
        body = sum(m.weight.numel() for m in model.modules() if type(m) is torch.nn.Linear) - head
        samples = [each for key, each in work.samples.items() if key[0] == name]
        fed = [
            each["prompt_ids"] + each[path][:-1]
            for each in samples
            for path in ("token_ids", "reference_ids")
            if each[path]
        ]
        tokens = _distinct_tokens(fed)
        unread = _distinct_tokens([each["prompt_ids"][:-1] for each in samples])
        flop += 2 * body * tokens + 2 * head * (tokens - unread)
    return flop / 1e9


def _distinct_tokens(sequences: list[list[int]]) -> int:
    return sum(len(b) - shared_length(a, b) for a, b in pairwise([[], *sorted(sequences)]))
