"""Check data files, and write them as one file in TRL's conversational form."""

import argparse
from pathlib import Path

from feasible_mass.data.chat import as_record
from feasible_mass.data.files import refuse_to_overwrite, write_records
from feasible_mass.data.load import check_unique_ids, load_examples
from feasible_mass.data.schemas import call_problem
from feasible_mass.errors import notice


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="chat records, BFCL, synthetic:*")
    parser.add_argument("--out", type=Path, required=True, help="a JSON Lines file")


def run(arguments: argparse.Namespace) -> None:
    refuse_to_overwrite(arguments.out, arguments.overwrite)
    examples = [example for name in arguments.files for example in load_examples(name)]
    check_unique_ids(examples)
    for example in examples:
        if problem := call_problem(example.calls, example.schemas):
            notice(f"{example.source}: kept, but training leaves out an invalid call ({problem})")
    write_records(arguments.out, map(as_record, examples))
    print(f"Wrote {len(examples)} examples to {arguments.out}.")
