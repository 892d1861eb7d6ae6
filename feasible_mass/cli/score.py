"""Score outputs made elsewhere, by the rules that `compare` uses and with no model."""

import argparse
from pathlib import Path

from feasible_mass.cli import gate_flags
from feasible_mass.cli.shared import add_switch
from feasible_mass.core.config import MATCH_KEYS
from feasible_mass.core.config_file import read_some_keys
from feasible_mass.core.flags import add_config_flags, given_keys
from feasible_mass.formats.syntaxes import HERMES, SYNTAXES

_KEYS = ("tools", "replace_tools", "catalogs", *MATCH_KEYS)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", nargs="+", action="extend", required=True, metavar="FILE")
    add("--predictions", required=True, metavar="FILE", help="id, and calls, output or response")
    add("--out", type=Path, required=True, metavar="DIR")
    add("--config", help=f"only its keys {', '.join(_KEYS)} are read")
    add_config_flags(parser, _KEYS)
    add("--syntax", choices=SYNTAXES, default=HERMES.name, help="of the calls in raw outputs")
    about = "default: auto for a file in which a reference makes no call, else required"
    add("--tool_choice", choices=("required", "auto"), help=about)
    several = "default: true for a file in which a reference makes several calls"
    add_switch(parser, "--parallel_tool_calls", several)
    gate_flags.add_arguments(parser)


def run(flags: argparse.Namespace) -> int:
    from feasible_mass.pipelines.score import score

    rules = {"tool_choice": flags.tool_choice, "parallel_tool_calls": flags.parallel_tool_calls}
    config = read_some_keys(flags.config, _KEYS, given_keys(flags, _KEYS) | rules, similarity=0.7)
    options = gate_flags.gate_options(flags)
    gate = score(
        flags.predictions, flags.data, config, flags.syntax, options, flags.out, flags.overwrite
    )
    return gate_flags.REGRESSION if gate and not gate.passed else 0
