"""Let a larger model write the references of bare prompts, and keep those that are valid."""

import argparse
from pathlib import Path

from feasible_mass.cli import model_flags
from feasible_mass.cli.shared import add_clients, check_above
from feasible_mass.core.config import Config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="prompts, in any form that `prepare` reads")
    add("--model", required=True, help="NAME@URL, or the folder or Hub id of a model")
    add("--out", type=Path, required=True, help=".jsonl, .jsonl.gz or .parquet")
    add("--tools", metavar="FILE", help=Config.model_fields["tools"].description)
    add_clients(parser)
    model_flags.add_arguments(parser)


def run(flags: argparse.Namespace) -> None:
    from feasible_mass.pipelines.label import label

    check_above(0, clients=flags.clients)
    settings = model_flags.settings(flags, [flags.model])
    out = flags.out.expanduser()
    label(flags.files, flags.tools, flags.model, *settings, flags.clients, out, flags.overwrite)
