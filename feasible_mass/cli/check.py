"""Report what training would keep and leave out, and estimate its time. Takes train's flags."""

import argparse
from pathlib import Path

from feasible_mass.cli.flags import add_config, given_keys
from feasible_mass.core.config_file import read_config
from feasible_mass.core.errors import printable
from feasible_mass.core.staging import check_output_file, staged_files
from feasible_mass.data.files import write_data
from feasible_mass.data.findings import SHOWN
from feasible_mass.grammar.grounding.copies import span_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_config(parser)
    add("--out", type=Path, metavar="FILE", help="list the findings here, and print only a few")


def run(flags: argparse.Namespace) -> None:
    from feasible_mass.training.arguments import (
        fit_to_data,
        global_batch,
        rows_drawn,
        trainer_arguments,
    )
    from feasible_mass.training.dataset import build_training_data
    from feasible_mass.training.estimate import training_seconds
    from feasible_mass.training.recipe import Recipe

    if flags.out:
        check_output_file(flags.out, flags.overwrite)
    config = (recipe := Recipe.of(read_config(flags.config, given_keys(flags)))).config
    data, arguments = build_training_data(config), trainer_arguments(recipe, True, False)
    fit_to_data(recipe, data, arguments)
    print("\n".join(data.report(SHOWN if flags.out else None)))
    for line in span_report(data.referenced, config.copy_arguments):
        print(printable(line))
    drawn = rows_drawn(data, arguments)
    minutes = training_seconds(data, drawn, global_batch(arguments)) / 60
    print(
        f"Training for {drawn / len(data.rows):.1f} epochs takes about {max(1, minutes):.0f} min "
        "on this CPU, in float32. Loading and calibration come on top."
    )
    if flags.out:
        with staged_files([flags.out], flags.overwrite) as (place,):
            write_data(place, (finding._asdict() for finding in data.findings))
