"""Step a model through a prompt under a grammar, in a browser."""

import argparse
from contextlib import suppress
from pathlib import Path

from feasible_mass.commands import shared
from feasible_mass.config import DEFAULT_CONFIG, about
from feasible_mass.errors import notice
from feasible_mass.formats.adapter_settings import ADAPTER_FILE
from feasible_mass.records import CallRules

_KEYS = {
    "model_name_or_path": "what `base` means",
    "output_dir": "what `lora` means",
    "tools": "a file of tools, for the page's grammar of that kind",
    "tool_choice": about("tool_choice"),
    "parallel_tool_calls": "true allows several calls in a turn",
    "dtype": "half precision needs a GPU",
    "use_cpu": "true leaves a GPU alone",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help="as for compare; default: base, and lora if any")
    add("--config", default=DEFAULT_CONFIG, help="default: %(default)s")
    shared.add_config_keys(parser, _KEYS)
    add("--port", type=int, default=8765, help="on 127.0.0.1; 0 takes any (default: %(default)s)")


def run(arguments: argparse.Namespace) -> None:
    from feasible_mass.commands.model_names import asked_rules, find_models
    from feasible_mass.data.tools import read_tools_file
    from feasible_mass.decode import hardware, models
    from feasible_mass.decode.runner import check_one_vocabulary, fair_formats
    from feasible_mass.explore.explorer import Explorer
    from feasible_mass.explore.server import Server
    from feasible_mass.training.recipe import read_recipe

    flags = shared.given_config_keys(arguments, _KEYS)
    recipe = read_recipe(arguments.config, flags)
    config = recipe.values
    tools = read_tools_file(config["tools"]) if config["tools"] else []
    is_trained = Path(config["output_dir"], ADAPTER_FILE).expanduser().exists()
    names = arguments.models or ["base", "lora"][: 1 + is_trained]
    sources = find_models(names, config, ["--config", arguments.config, *flags])
    device = hardware.best_device(config["use_cpu"])
    dtype, formats = hardware.weight_dtype(config["dtype"], device), fair_formats(sources)
    check_one_vocabulary(formats, "the page steps them through the same tokens")
    asked = asked_rules(recipe, sources)
    rules = asked.filled_from(asked.shipped or CallRules("required", False))
    with Server(arguments.port) as server:
        loaded = {name: models.load_for_decoding(s, dtype, device) for name, s in sources.items()}
        server.offer(Explorer(loaded, formats, rules), names, tools)
        notice(f"The explorer is at {server.url} until you press Ctrl-C.")
        with suppress(KeyboardInterrupt):
            server.serve_forever()
