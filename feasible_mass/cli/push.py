"""Upload an adapter to the Hugging Face Hub, with its tokenizer, template and a model card."""

import argparse
from pathlib import Path

from feasible_mass.cli.shared import add_adapter, add_switch, find_adapter
from feasible_mass.core.config import Config
from feasible_mass.core.flags import given_keys
from feasible_mass.core.notices import notice
from feasible_mass.engine.adapter_folder import shippable_files

_HUB_KEYS = ("hub_model_id", "hub_private_repo", "hub_revision")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_adapter(parser)
    add("--hub_model_id", metavar="USER/NAME", help="default: the config's, or the folder's name")
    add_switch(parser, "--hub_private_repo", "false makes a new repository public")
    add("--hub_revision", metavar="BRANCH", help="default: main")
    add("--results", type=Path, metavar="DIR", help="default: the newest run of this adapter")
    about = Config.model_fields["data_credit"].description
    add("--data_credit", nargs="+", default=[], metavar="TEXT", help=about)
    add("--dry_run", action="store_true", help="print the card and the files, and upload nothing")


def run(flags: argparse.Namespace) -> None:
    from feasible_mass.export.adapter_run import find_adapter_run
    from feasible_mass.export.card import model_card
    from feasible_mass.export.hub import Repository, hub_config, push_adapter, repository_name

    folder, in_file = find_adapter(flags, (*_HUB_KEYS, "data_credit"))
    config = hub_config(folder, in_file, Config(**given_keys(flags, _HUB_KEYS)))
    scored = find_adapter_run(folder, flags.results)
    credit = in_file.data_credit + flags.data_credit
    if flags.dry_run:
        name = repository_name(config, folder)
        print(model_card(folder, name, config.hub_revision, scored, credit))
        notice(f"With it would go: {', '.join(path.name for path in shippable_files(folder))}")
    else:
        push_adapter(folder, Repository.of(config, folder).opened(), scored, credit)
