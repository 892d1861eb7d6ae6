"""Build the general adapters' training mix and its development files from converted data."""

import argparse
from pathlib import Path

from feasible_mass.research.mix.build import GROUP_SIZE, build_mix


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", nargs="+", metavar="FILE", help="converted Seal-Tools and ACEBench")
    add("--out", type=Path, default=Path("public/mix"), help="a folder")
    add("--groups", type=int, default=1500, help=f"of {GROUP_SIZE} training examples")
    add("--written", type=int, default=2, help="how often each model-written request is used")
    add("--informal", type=int, default=0, help="the same for terse, chatty or foreign ones")
    add(
        "--unserved",
        type=int,
        default=0,
        choices=range(5),
        help="more examples without a call in each group",
    )


def run(flags: argparse.Namespace) -> None:
    build_mix(
        flags.data,
        flags.out,
        flags.groups,
        flags.written,
        flags.overwrite,
        flags.unserved,
        flags.informal,
    )
