"""Convert a public data set to TRL's conversational form."""

import argparse
from pathlib import Path

from feasible_mass.pipelines.convert import convert
from feasible_mass.research.converters import CONVERTERS, snips


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", choices=CONVERTERS)
    parser.add_argument(
        "folder",
        type=Path,
        help="Seal-Tools_Dataset, data_all/data_en, one of GSM8K's files, SNIPS's "
        "2017-06-custom-intent-engines, CLINC's data_oos_plus.json, or home-llm's "
        "data/piles/english",
    )
    parser.add_argument(
        "--split", choices=snips.SPLITS, help="of snips, clinc or home-llm (default: train)"
    )
    parser.add_argument("--out", type=Path, required=True, help=".jsonl, .jsonl.gz or .parquet")


def run(flags: argparse.Namespace) -> None:
    convert(flags.name, flags.folder, flags.split, flags.out, flags.overwrite)
