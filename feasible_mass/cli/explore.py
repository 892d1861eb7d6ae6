"""Step a model through a prompt under a grammar, in a browser."""

import argparse

from feasible_mass.cli.flags import add_config, checked_config

_KEYS = ["model_name_or_path", "output_dir", "dtype", "use_cpu"]
_KEYS += ["tools", "tool_choice", "parallel_tool_calls", "key_order", "catalogs", "copy_arguments"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help="as for compare; default: base, and lora if any")
    add_config(parser, _KEYS)
    add("--port", type=int, default=8765, help="on 127.0.0.1; 0 takes any (default: %(default)s)")


def run(flags: argparse.Namespace) -> None:
    from feasible_mass.engine.adapter_folder import ADAPTER_FILE
    from feasible_mass.evaluate.model_names import find_models
    from feasible_mass.explore.server import serve_explorer

    config = checked_config(flags)
    is_trained = (config.adapter_folder / ADAPTER_FILE).exists()
    names = flags.models or (["base", "lora"] if is_trained else ["base"])
    serve_explorer(find_models(names, config), config, flags.port)
