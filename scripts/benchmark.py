"""Measures speed on CPU, and prints the ratios of docs/speed.md. Run nothing beside it."""

import argparse
import io
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from bench import decoding
from bench.grammar_times import report_grammars
from bench.scale import report_scale
from bench.training import report_training
from bench.workload import Workload
from feasible_mass.config import DEFAULT_CONFIG
from feasible_mass.errors import InputError

DECODING_PARTS = ("grammars", "generate", "drafts", "llama.cpp")
PARTS = (*DECODING_PARTS, "training", "scale")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--config", default=DEFAULT_CONFIG, help="its adapter must have been trained")
    add("--data", default="synthetic:test", help="one evaluation file")
    add("--limit", type=int, default=96)
    add("--batch_sizes", type=int, nargs="+", default=[16, 32, 48], help="tried for generate")
    add("--llama_server", default="llama-server", help="the program's name or path")
    add("--llama_slots", type=int, default=32, help="also how many examples it gets")
    add("--training_steps", type=int, default=4)
    add("--scale_sizes", type=int, nargs="+", default=[400, 1200, 4000])
    return parser.parse_args()


def report_decoding(arguments: argparse.Namespace, scratch: Path) -> None:
    flags = ["base", "lora", "--config", arguments.config, "--data", arguments.data]
    flags += ["--limit", arguments.limit, "--use_cpu", "true", "--no_reuse"]
    run = scratch / "run"
    ours = decoding.report_compare(flags, run)
    if "grammars" in arguments.parts:
        report_grammars(Workload.of(run))
    if "generate" in arguments.parts:
        baseline = decoding.report_generate(run, arguments.batch_sizes)
        # A shared machine's speed drifts, so ours is timed on both sides of the baseline.
        before, ours = ours, decoding.report_compare(flags, scratch / "again")
        print(f"speed-up over generate: {2 * baseline / (before + ours):.2f}x")
    if "drafts" in arguments.parts:
        decoding.report_drafts(flags, ours, scratch)
    if "llama.cpp" in arguments.parts:
        report_peer(arguments, Workload.of(run), ours, scratch)


def report_peer(arguments: argparse.Namespace, work: Workload, ours: float, scratch: Path) -> None:
    if not (server := shutil.which(arguments.llama_server)):
        print(f"llama.cpp: not run, because {arguments.llama_server} was not found")
    elif any(source.config.model_type != "llama" for source in work.sources.values()):
        print("llama.cpp: not run, because this script converts only SmolLM2")
    else:
        from bench.llama_cpp import report_llama_cpp

        report_llama_cpp(work, server, arguments.llama_slots, ours, scratch)


def main() -> None:
    arguments = parse_arguments()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    with TemporaryDirectory() as folder:
        if set(arguments.parts) & set(DECODING_PARTS):
            report_decoding(arguments, Path(folder))
        if "training" in arguments.parts:
            report_training(arguments.config, arguments.training_steps, Path(folder))
        if "scale" in arguments.parts:
            report_scale(arguments.scale_sizes, Path(folder))


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        raise SystemExit(f"error: {error}") from None
