"""Step a model through a prompt under a grammar, in a browser."""

import argparse

from feasible_mass.cli.shared import add_config
from feasible_mass.core.flags import add_config_flags, as_flags, given_keys

_KEYS = ["model_name_or_path", "output_dir", "dtype", "use_cpu"]
_KEYS += ["tools", "tool_choice", "parallel_tool_calls", "key_order", "catalogs", "copy_arguments"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help="as for compare; default: base, and lora if any")
    add_config(parser)
    add_config_flags(parser, _KEYS)
    add("--port", type=int, default=8765, help="on 127.0.0.1; 0 takes any (default: %(default)s)")


def run(flags: argparse.Namespace) -> None:
    from feasible_mass.pipelines.explore import explore
    from feasible_mass.training.recipe import read_recipe

    explore(flags.models, read_recipe(flags.config, as_flags(given_keys(flags, _KEYS))), flags.port)
