"""Draft synthetic training examples from tools alone."""

import argparse
from pathlib import Path

from feasible_mass.data.chat import as_line
from feasible_mass.data.files import check_output_file, writing
from feasible_mass.data.synthetic.drafts import draft_examples
from feasible_mass.data.synthetic.real_values import read_values
from feasible_mass.data.tools import read_tools_file
from feasible_mass.errors import InputError, located, notice, some_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--tools", required=True, metavar="FILE", help="an OpenAI, Anthropic or MCP list")
    add("--out", type=Path, required=True, help="a JSON Lines file")
    add("--per_tool", type=int, default=20, metavar="N", help="examples (default: %(default)s)")
    about = "in a prompt (default: %(default)s); all, for a specialist on fixed tools"
    add("--max_tools", type=_count_or_all, default=3, metavar="N", help=about)
    about = 'your real values: JSON as {"argument": [...]}, or a CSV with a column for each'
    add("--values", nargs="+", action="extend", default=[], metavar="FILE", help=about)
    about = "logs or examples, whose calls hold real values"
    add("--values_from", nargs="+", action="extend", default=[], metavar="FILE", help=about)
    add("--seed", type=int, default=0, help="default: %(default)s")


def _count_or_all(text: str) -> int | None:
    try:
        return None if text.lower() == "all" else int(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is neither a whole number nor all") from None


def run(arguments: argparse.Namespace) -> None:
    for flag in ("per_tool", "max_tools"):
        if vars(arguments)[flag] is not None and vars(arguments)[flag] < 1:
            raise InputError(f"--{flag} is {vars(arguments)[flag]}. Give a number above 0.")
    check_output_file(arguments.out, arguments.overwrite)
    tools = read_tools_file(arguments.tools)
    pools = {}
    if arguments.values or arguments.values_from:
        pools = read_values(tools, arguments.values, arguments.values_from, arguments.tools)
        notice(f"Real values are used for {len(pools)} arguments: {some_of(list(pools))}.")
    with located(arguments.tools):
        examples = draft_examples(
            tools, arguments.per_tool, arguments.max_tools, arguments.seed, pools
        )
    with writing(arguments.out) as file:
        file.writelines(map(as_line, examples))
    print(f"Wrote {len(examples)} synthetic examples to {arguments.out}.")
