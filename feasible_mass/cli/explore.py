"""Step a model through a prompt under a grammar, in a browser."""

import argparse
from contextlib import suppress

from feasible_mass.cli.flags import add_config, checked_config
from feasible_mass.core.errors import notice

_KEYS = ["model_name_or_path", "output_dir", "dtype", "use_cpu"]
_KEYS += ["tools", "tool_choice", "parallel_tool_calls", "key_order", "catalogs", "copy_arguments"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help="as for compare; default: base, and lora if any")
    add_config(parser, _KEYS)
    add("--port", type=int, default=8765, help="on 127.0.0.1; 0 takes any (default: %(default)s)")


def run(flags: argparse.Namespace) -> None:
    from feasible_mass.data.catalogs import read_catalog
    from feasible_mass.data.tools import read_tools_file
    from feasible_mass.engine import hardware
    from feasible_mass.engine.adapter_folder import ADAPTER_FILE
    from feasible_mass.engine.call_formats import check_one_vocabulary, load_call_formats
    from feasible_mass.engine.weights import load_for_decoding
    from feasible_mass.evaluate.model_names import find_models, requested_rules
    from feasible_mass.explore.explorer import Explorer
    from feasible_mass.explore.server import Server

    names, port, config = flags.models, flags.port, checked_config(flags)
    tools = read_tools_file(config.tools) if config.tools else []
    catalogs = {key: read_catalog(file, key) for key, file in config.catalogs.items()}
    names = names or ["base", "lora"][: 1 + (config.adapter_folder / ADAPTER_FILE).exists()]
    sources = find_models(names, config)
    device = hardware.best_device(config.use_cpu)
    dtype = hardware.weight_dtype(config.dtype, device)
    at_once = config.model_copy(update={"thinking": False})
    formats = load_call_formats(sources, at_once, bool(catalogs or config.copy_arguments))
    check_one_vocabulary(formats, "the page steps them through the same tokens")
    rules = requested_rules(config, sources).resolve()
    with Server(port) as server:
        loaded = {
            name: load_for_decoding(source, dtype, device) for name, source in sources.items()
        }
        server.offer(
            Explorer(loaded, formats, rules, catalogs, config.copy_arguments), names, tools
        )
        notice(f"The explorer is at {server.url} until you press Ctrl-C.")
        with suppress(KeyboardInterrupt):
            server.serve_forever()
