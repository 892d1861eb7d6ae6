"""Train a LoRA adapter. Any key of the config may follow as a flag: --max_steps 100."""

import argparse
from pathlib import Path

from feasible_mass import processes
from feasible_mass.config import DEFAULT_CONFIG
from feasible_mass.errors import notice


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", default=DEFAULT_CONFIG, help="default: %(default)s")


def run(arguments: argparse.Namespace) -> None:
    from feasible_mass.shipping.hub import Repository, push_adapter
    from feasible_mass.training.recipe import read_recipe
    from feasible_mass.training.resume import check_can_train
    from feasible_mass.training.run import Training

    recipe = read_recipe(arguments.config, arguments.config_flags)
    folder = Path(recipe.values["output_dir"]).expanduser()
    check_can_train(folder, arguments.overwrite)
    pushes = recipe.values["push_to_hub"] and processes.rank() == 0
    repository = Repository.of(recipe.values, folder) if pushes else None
    training = Training(recipe)
    repository = repository and repository.opened()
    training.run(arguments.overwrite)
    notice(f"The adapter is in {folder}.")
    if repository:
        push_adapter(folder, repository)
