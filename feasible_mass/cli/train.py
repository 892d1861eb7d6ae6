"""Train a LoRA adapter. Any key of the config may follow as a flag: --max_steps 100."""

import argparse

from feasible_mass.cli.flags import add_config, given_keys
from feasible_mass.core import processes
from feasible_mass.core.config_file import read_config
from feasible_mass.core.errors import notice


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)


def run(flags: argparse.Namespace) -> None:
    from feasible_mass.export.hub import Repository, push_adapter
    from feasible_mass.training.recipe import Recipe
    from feasible_mass.training.run import train

    recipe = Recipe.of(config := read_config(flags.config, given_keys(flags)))
    folder = config.adapter_folder
    pushes = config.push_to_hub and processes.rank() == 0
    repository = Repository.of(config, folder) if pushes else None

    def open_repository() -> None:
        nonlocal repository
        repository = repository and repository.opened()

    train(recipe, flags.overwrite, before_training=open_repository)
    notice(f"The adapter is in {folder}.")
    if repository:
        push_adapter(folder, repository)
