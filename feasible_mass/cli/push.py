"""Upload an adapter to the Hugging Face Hub, with its tokenizer, template and a model card."""

import argparse
from pathlib import Path

from feasible_mass.cli.flags import add_adapter, find_adapter
from feasible_mass.core.errors import notice
from feasible_mass.engine.adapter_folder import shippable_files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_adapter(parser, ["hub_model_id", "hub_private_repo", "hub_revision", "data_credit"])
    add("--results", type=Path, metavar="DIR", help="default: the newest run of this adapter")
    add("--dry_run", action="store_true", help="print the card and the files, and upload nothing")


def run(flags: argparse.Namespace) -> None:
    from feasible_mass.export.adapter_run import find_adapter_run
    from feasible_mass.export.card import model_card
    from feasible_mass.export.hub import Repository, hub_config, push_adapter, repository_name

    folder, in_file, flagged = find_adapter(flags)
    config = hub_config(folder, in_file, flagged)
    scored = find_adapter_run(folder, flags.results)
    credit = in_file.data_credit + flagged.data_credit
    if flags.dry_run:
        name = repository_name(config, folder)
        print(model_card(folder, name, config.hub_revision, scored, credit))
        files = ", ".join(path.name for path in shippable_files(folder))
        notice(f"These files would be uploaded with it: {files}")
    else:
        push_adapter(folder, Repository.of(config, folder).opened(), scored, credit)
