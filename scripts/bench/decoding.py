"""The whole `compare` process against its rivals, and against the machine's matmul rate."""

import json
from itertools import pairwise
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

from bench.measure import Timed, matmul_gflops, run_in_turns
from bench.workload import Workload
from feasible_mass.core.records import Json
from feasible_mass.formats.token_text import shared_length

TIE = 1e-3  # logits closer than this can change places with the order of a sum
# The baselines have no served cell, so ours is left out too.
_FOUR_CELLS = """
import sys
from unittest.mock import patch
from feasible_mass.cli import main
patch("feasible_mass.evaluate.comparison.Comparison._add_served").start()
{more}
sys.exit(main(["compare", *sys.argv[1:]]))
"""
_WITHOUT_LOOKUP = 'patch("feasible_mass.engine.speculation._guess", return_value=[]).start()'


def compare(flags: list[object], run: Path, more: str = "") -> Timed:
    program = _FOUR_CELLS.format(more=more)
    return Timed("-c", program, *flags, "--out", run, log=run.with_suffix(".log"))


def unguessed(flags: list[object], run: Path) -> Timed:
    return compare(flags, run, _WITHOUT_LOOKUP)


def generate(run: Path, batch_size: int) -> Timed:
    log = run.with_name(f"generate-{batch_size}.log")
    return Timed("-m", "bench.generate_baseline", run, batch_size, log=log, turn=4.0)


def report_compare(flags: list[object], run: Path) -> None:
    before, ours = matmul_gflops(), compare(flags, run)
    run_in_turns(ours)
    rate, work = (before + matmul_gflops()) / 2, Workload.of(run)
    needed = _needed_gflop(work)
    print(f"compare, {len(work.samples)} outputs: {ours.seconds:.1f} s, {ours.peak_mib:.0f} MiB")
    print(f"  needed: {needed:,.0f} GFLOP, or {needed / rate:.0f} s at {rate:.0f} GFLOPS")
    print(f"  share of the matmul rate: {needed / rate / ours.seconds:.0%}")


def report_speculation(slower: Timed, ours: Timed) -> None:
    ratio = slower.seconds / ours.seconds
    print(f"compare, speculating only the reference: {slower.seconds:.1f} s, {ratio:.2f}x ours")


def report_generate(baselines: dict[int, Timed], ours: Timed) -> None:
    print("generate with xgrammar's logits processor")
    cells, totals = [], {}
    for size, baseline in baselines.items():
        stages = _stages(baseline)
        totals[size] = sum(stage["seconds"] for stage in stages)
        cells += [stage for stage in stages if "gaps" in stage]
        times = ", ".join(f"{stage['stage']} {stage['seconds']:.0f}" for stage in stages)
        print(f"  batch {size}: {totals[size]:.1f} s ({times})")
    gaps = [gap for each in cells for gap in each["gaps"]]
    ties = sum(gap < TIE for gap in gaps)
    others = len(gaps) - ties + sum(each["other_lengths"] for each in cells)
    print(f"  outputs that differ: {ties} at a tie, {others} otherwise")
    print(f"  largest difference in log Z: {max(each['log_z_error'] for each in cells):.1e}")
    print(f"  speed-up over its best batch size: {min(totals.values()) / ours.seconds:.2f}x")


def report_llama_cpp(peer: Timed, examples: int, ours_an_example: float) -> None:
    print(f"llama.cpp, with no Z, on the first {examples} examples at once")
    served = [stage for stage in _stages(peer) if "same" in stage]
    for stage in served:
        same = f"{stage['same']} of {2 * examples} texts equal ours"
        print(f"  {stage['stage']}: {stage['seconds']:.1f} s; {same}")
    total = sum(stage["seconds"] for stage in served)
    print(f"  {total / examples / ours_an_example:.1f}x our time an example")


def _stages(process: Timed) -> list[Json]:
    """Return the process's stages with their times. It prints a JSON line as each ends."""
    stages = []
    for (start, _), (end, line) in pairwise([(0.0, ""), *process.printed]):
        stage = json.loads(line)
        stages.append(stage | {"seconds": end - start - stage.get("not_counted", 0)})
    return stages


def _needed_gflop(work: Workload) -> float:
    """Return the cost of the weights' products for each distinct token, without attention."""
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
