"""Draft synthetic training examples from tools alone."""

import argparse
from pathlib import Path

from feasible_mass.cli.flags import above, checked
from feasible_mass.core.errors import located, notice, some_of
from feasible_mass.core.staging import check_output_file, staged_files
from feasible_mass.data.chat import as_record
from feasible_mass.data.files import write_data
from feasible_mass.data.synthetic.draft import generate_examples
from feasible_mass.data.synthetic.values import read_values
from feasible_mass.data.tools import read_tools_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--tools", required=True, metavar="FILE", help="an OpenAI, Anthropic or MCP list")
    add("--out", type=Path, required=True, help=".jsonl, .jsonl.gz or .parquet")
    add(
        "--per_tool",
        type=above(0),
        default=20,
        metavar="N",
        help="examples for each tool (default: %(default)s)",
    )
    about = "the most tools in a prompt (default: %(default)s). Give all for a specialist"
    add("--max_tools", type=_count_or_all, default=3, metavar="N", help=about)
    about = 'your real values: JSON as {"argument": [...]}, or a CSV with a column for each'
    add("--values", nargs="+", action="extend", default=[], metavar="FILE", help=about)
    about = "logs or examples, whose calls hold real values"
    add("--values_from", nargs="+", action="extend", default=[], metavar="FILE", help=about)
    add("--seed", type=int, default=0, help="default: %(default)s")


def _count_or_all(text: str) -> int | None:
    count = checked(int, lambda value: value > 0, "Give a number above 0, or all")
    return None if text.lower() == "all" else count(text)


def run(flags: argparse.Namespace) -> None:
    check_output_file(flags.out, flags.overwrite)
    tools = read_tools_file(flags.tools)
    pools = {}
    if flags.values or flags.values_from:
        pools = read_values(tools, flags.values, flags.values_from, flags.tools)
        notice(f"Real values are used for {len(pools)} arguments: {some_of(list(pools))}.")
    with located(flags.tools):
        examples = generate_examples(tools, flags.per_tool, flags.max_tools, flags.seed, pools)
    with staged_files([flags.out], flags.overwrite) as (place,):
        write_data(place, map(as_record, examples))
    print(f"Wrote {len(examples)} synthetic examples to {flags.out}.")
