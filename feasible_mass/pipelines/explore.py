"""`explore`: loads the models, and serves the explorer's page."""

from contextlib import suppress

from feasible_mass.core.notices import notice
from feasible_mass.data.catalog_files import read_catalog
from feasible_mass.data.tools import read_tools_file
from feasible_mass.engine import hardware
from feasible_mass.engine.adapter_folder import ADAPTER_FILE
from feasible_mass.engine.call_formats import check_one_vocabulary, load_call_formats
from feasible_mass.engine.weights import load_for_decoding
from feasible_mass.evaluate.model_names import find_models, requested_rules
from feasible_mass.explore.explorer import Explorer
from feasible_mass.explore.server import Server
from feasible_mass.training.recipe import Recipe


def explore(names: list[str], recipe: Recipe, port: int) -> None:
    config = recipe.config
    tools = read_tools_file(config.tools) if config.tools else []
    catalogs = {key: read_catalog(file, key) for key, file in config.catalogs.items()}
    names = names or ["base", "lora"][: 1 + (config.adapter_folder / ADAPTER_FILE).exists()]
    sources = find_models(names, config, recipe.command_line)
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
