"""Prints the tools that a data file offers, the first of each name, as a file for --tools."""

import sys

from feasible_mass.core import strict_json
from feasible_mass.core.records import Tool
from feasible_mass.data.load import load_examples

if __name__ == "__main__":
    tools: dict[str, Tool] = {}
    for example in load_examples(sys.argv[1]):
        for tool in example.tools:
            tools.setdefault(tool["function"]["name"], tool)
    print(strict_json.dumps(list(tools.values()), indent=2))
