"""Draft synthetic training examples from tools alone."""

import argparse
from pathlib import Path

from feasible_mass.data.chat import as_line
from feasible_mass.data.files import check_output_file, writing
from feasible_mass.data.synthetic.drafts import draft_examples
from feasible_mass.data.tools import read_tools_file
from feasible_mass.errors import InputError, located


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--tools", required=True, metavar="FILE", help="an OpenAI, Anthropic or MCP list")
    add("--out", type=Path, required=True, help="a JSON Lines file")
    add("--per_tool", type=int, default=20, metavar="N", help="examples (default: %(default)s)")
    add("--max_tools", type=int, default=3, metavar="N", help="in a prompt (default: %(default)s)")
    add("--seed", type=int, default=0, help="default: %(default)s")


def run(arguments: argparse.Namespace) -> None:
    for flag in ("per_tool", "max_tools"):
        if vars(arguments)[flag] < 1:
            raise InputError(f"--{flag} is {vars(arguments)[flag]}. Give a number above 0.")
    check_output_file(arguments.out, arguments.overwrite)
    tools = read_tools_file(arguments.tools)
    with located(arguments.tools):
        examples = draft_examples(tools, arguments.per_tool, arguments.max_tools, arguments.seed)
    with writing(arguments.out) as file:
        file.writelines(map(as_line, examples))
    print(f"Wrote {len(examples)} synthetic examples to {arguments.out}.")
