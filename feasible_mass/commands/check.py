"""Report what training would keep and leave out, with no weights loaded. Takes train's flags."""

import argparse
from pathlib import Path

from feasible_mass.config import DEFAULT_CONFIG
from feasible_mass.data.files import check_output_file
from feasible_mass.data.findings import SHOWN, write_findings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--config", default=DEFAULT_CONFIG, help="default: %(default)s")
    add("--out", type=Path, metavar="FILE", help="list the findings here, and print only a few")


def run(arguments: argparse.Namespace) -> None:
    from feasible_mass.training.check import check_training_data
    from feasible_mass.training.recipe import read_recipe

    if arguments.out:
        check_output_file(arguments.out, arguments.overwrite)
    checked = check_training_data(read_recipe(arguments.config, arguments.config_flags).values)
    print("\n".join(checked.report(SHOWN if arguments.out else None)))
    if arguments.out:
        write_findings(arguments.out, checked.findings)
