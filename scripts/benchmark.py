"""Measures speed on CPU, and prints the ratios of docs/results.md. Run nothing beside it."""

import argparse
import io
import os
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from bench import decoding
from bench.catalog import report_catalog
from bench.fixed_tools import report_busy, report_fixed_tools
from bench.grammar_times import report_grammars
from bench.measure import Timed, run_in_turns
from bench.prepare import report_prepare
from bench.report import report_page
from bench.scale import report_scale
from bench.serving import report_serving
from bench.soak import report_soak
from bench.training import report_training
from bench.workload import Workload
from feasible_mass.core.config import DEFAULT_CONFIG
from feasible_mass.core.errors import InputError
from feasible_mass.export.gguf_file import check_can_write

DECODING_CONFIG = "configs/synthetic.yaml"  # its adapter must have been trained
DECODING_PARTS = ("grammars", "generate", "drafts", "llama.cpp")
PARTS = (
    *DECODING_PARTS,
    "training",
    "fixed-tools",
    "busy",
    "scale",
    "prepare",
    "report",
    "catalog",
    "serving",
    "soak",
)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--config", help=f"default: {DEFAULT_CONFIG} for training, else {DECODING_CONFIG}")
    add("--data", default="synthetic:test", help="one evaluation file")
    add("--limit", type=int, default=96)
    add("--batch_sizes", type=int, nargs="+", default=[16, 32, 48], help="tried for generate")
    add("--llama_server", default="llama-server", help="the program's name or path")
    add("--llama_slots", type=int, default=4, help="also how many examples it gets")
    add("--training_steps", type=int, default=20, help="timed after one more, to warm up")
    add("--training_batch_sizes", type=int, nargs="+", default=[4, 8, 16], help="tried for stock")
    add("--earlier", type=Path, help="a checkout to set fixed-tools against")
    add("--scale_sizes", type=int, nargs="+", default=[400, 1200, 4000])
    add("--prepare_rows", type=int, default=100_000)
    add("--report_run", type=Path, help="a run folder, whose examples fill the report")
    add("--report_size", type=int, default=4000)
    add("--catalog_model", default="runs/home", help="an adapter that writes names")
    add("--catalog_data", default="public/home-dev.jsonl", help="its rows carry one catalogue")
    add("--catalog_size", type=int, default=100_000)
    add("--served_model", default="runs/snips", help="an adapter, for serving and soak")
    add("--served_data", default="public/snips-test.jsonl")
    add("--warm_up_data", default="public/snips-dev.jsonl")
    add("--servers", nargs="+", default=[], help="default: all that bench/serving.py names")
    add("--soak_requests", type=int, default=2000)
    return parser.parse_args()


def report_decoding(arguments: argparse.Namespace, scratch: Path) -> None:
    os.environ.pop("OMP_WAIT_POLICY", None)  # `compare` sets its own, which would slow its rivals
    config = arguments.config or DECODING_CONFIG
    flags = ["base", "lora", "--config", config, "--data", arguments.data]
    flags += ["--limit", arguments.limit, "--use_cpu", "true", "--no_reuse"]
    flags += ["--parallel_tool_calls", "false", "--key_order", "schema"]
    run, parts = scratch / "run", arguments.parts
    decoding.report_compare(flags, run)
    work = Workload.of(run)
    if "grammars" in parts:
        report_grammars(work)

    sizes = arguments.batch_sizes if "generate" in parts else []
    baselines = {size: decoding.generate(run, size) for size in sizes}
    unguessed = decoding.unguessed(flags, scratch / "unguessed") if "drafts" in parts else None
    peer = llama_cpp(arguments, work, run) if "llama.cpp" in parts else None
    if not (rivals := [*baselines.values(), *filter(None, (unguessed, peer))]):
        return
    ours = decoding.compare(flags, scratch / "again")
    run_in_turns(ours, *rivals)
    print(f"compare, in turns with what follows: {ours.seconds:.1f} s")
    if baselines:
        decoding.report_generate(baselines, ours)
    if unguessed:
        decoding.report_speculation(unguessed, ours)
    if peer:
        count = min(arguments.llama_slots, len(work.examples))
        decoding.report_llama_cpp(peer, count, ours.seconds / len(work.examples))


def llama_cpp(arguments: argparse.Namespace, work: Workload, run: Path) -> Timed | None:
    if not (server := shutil.which(arguments.llama_server)):
        print(f"llama.cpp: not run, because {arguments.llama_server} was not found")
    else:
        for source in work.sources.values():
            check_can_write(source.config, work.call_format)
        argv = ("-m", "bench.llama_cpp", run, server, arguments.llama_slots)
        return Timed(*argv, log=run.with_name("llama.log"))
    return None


def report_served(arguments: argparse.Namespace, scratch: Path) -> None:
    if not Path(model := arguments.served_model).exists():
        print(f"serving and soak: not run, because {model} has not been trained")
        return
    if "serving" in arguments.parts:
        data = arguments.served_data, arguments.warm_up_data
        report_serving(model, *data, arguments.llama_server, arguments.servers, scratch)
    if "soak" in arguments.parts:
        report_soak(model, arguments.served_data, arguments.soak_requests, scratch)


def main() -> None:
    arguments = parse_arguments()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    with TemporaryDirectory() as folder:
        if set(arguments.parts) & set(DECODING_PARTS):
            report_decoding(arguments, Path(folder))
        if "training" in arguments.parts:
            sizes = arguments.training_batch_sizes
            report_training(
                arguments.config or DEFAULT_CONFIG, arguments.training_steps, sizes, Path(folder)
            )
        if "fixed-tools" in arguments.parts:
            earlier = arguments.earlier and arguments.earlier.resolve()
            report_fixed_tools(arguments.training_steps, earlier, Path(folder))
        if "busy" in arguments.parts:
            report_busy(Path(folder))
        if "scale" in arguments.parts:
            report_scale(arguments.scale_sizes, Path(folder))
        if "prepare" in arguments.parts:
            report_prepare(arguments.prepare_rows, Path(folder))
        if "catalog" in arguments.parts:
            if Path(model := arguments.catalog_model).exists():
                data, size = arguments.catalog_data, arguments.catalog_size
                report_catalog(model, data, size, arguments.limit, Path(folder))
            else:
                print(f"catalog: not run, because {model} has not been trained")
        if {"serving", "soak"} & set(arguments.parts):
            report_served(arguments, Path(folder))
        if "report" in arguments.parts:
            if (run := arguments.report_run or Path(folder, "run")).exists():
                report_page(run, arguments.report_size, Path(folder))
            else:
                print("report: not run, because it needs --report_run or a decoding part")


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        raise SystemExit(f"error: {error}") from None
