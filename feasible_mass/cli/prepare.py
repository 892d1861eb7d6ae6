"""Check data in any known format, and write it in TRL's conversational form."""

import argparse
from pathlib import Path

from feasible_mass.core.config import Config
from feasible_mass.core.flags import add_config_flags, given_keys
from feasible_mass.data.split import SPLIT_KINDS
from feasible_mass.pipelines.prepare import TEST_SIZE, PrepareOptions, prepare


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="a file, a folder, a Hub data set or synthetic:*")
    add("--out", type=Path, required=True, help=".jsonl, .jsonl.gz or .parquet")
    add("--tools", metavar="FILE", help=Config.model_fields["tools"].description)
    add_config_flags(parser, ["replace_tools"])
    add("--answer_form", type=Path, metavar="FILE", help="as JSON, for rows that are no tool calls")
    add("--test_out", type=Path, metavar="FILE", help="hold out a test set, and write it here")
    add("--test_size", type=float, metavar="SHARE", help=f"of the examples (default: {TEST_SIZE})")
    add("--split_by", choices=SPLIT_KINDS, help="default: conversation")
    add("--seed", type=int, default=0, help="of the split (default: %(default)s)")
    add("--eval_data", nargs="+", default=[], metavar="FILE", help="report overlaps with these")
    add("--skip_unreadable", action="store_true", help="skip lines that are cut or unknown")
    about = "take a served model's answers in its log as references, to teach another model"
    add("--keep_own_answers", action="store_true", help=about)


def run(flags: argparse.Namespace) -> None:
    config = Config.parse({}, None, given_keys(flags, ["replace_tools"]))
    prepare(PrepareOptions(**vars(flags) | {"replace_tools": config.replace_tools}))
