"""Train a LoRA adapter. Any key of the config may follow as a flag: --max_steps 100."""

import argparse
from pathlib import Path

from feasible_mass.config import DEFAULT_CONFIG
from feasible_mass.data.files import check_output_folder
from feasible_mass.errors import notice

ADAPTER_FILE = "adapter_config.json"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", default=DEFAULT_CONFIG, help="default: %(default)s")


def run(arguments: argparse.Namespace) -> None:
    from feasible_mass.training.recipe import read_recipe
    from feasible_mass.training.run import train_adapter

    recipe = read_recipe(arguments.config, arguments.config_flags)
    folder = Path(recipe.values["output_dir"]).expanduser()
    check_output_folder(folder, (ADAPTER_FILE, "config.json"), arguments.overwrite)
    train_adapter(recipe)
    notice(f"The adapter is in {folder}.")
