"""Upload an adapter to the Hugging Face Hub, with its tokenizer, template and a model card."""

import argparse
from pathlib import Path

from feasible_mass.commands import shared
from feasible_mass.config import about, listed
from feasible_mass.errors import InputError, notice
from feasible_mass.formats.adapter_settings import resolved_config, shippable_files

_HUB_KEYS = ("hub_model_id", "hub_private_repo", "hub_revision")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    shared.add_adapter(parser)
    add("--hub_model_id", metavar="USER/NAME", help="default: the config's, or the folder's name")
    shared.add_switch(parser, "--hub_private_repo", "false makes a new repository public")
    add("--hub_revision", metavar="BRANCH", help="default: main")
    add("--results", type=Path, metavar="DIR", help="default: the newest run of this adapter")
    add("--data_credit", nargs="+", default=[], metavar="TEXT", help=about("data_credit"))
    add("--dry_run", action="store_true", help="print the card and the files, and upload nothing")


def run(arguments: argparse.Namespace) -> None:
    from feasible_mass.shipping.card import model_card
    from feasible_mass.shipping.evidence import find_evidence
    from feasible_mass.shipping.hub import Repository, push_adapter, repository_name

    folder, config = shared.find_adapter(arguments, _HUB_KEYS)
    given = {key: value for key in _HUB_KEYS if (value := vars(arguments)[key]) is not None}
    trained = resolved_config(folder)
    trained["hub_model_id"] = trained.get("hub_model_id") or folder.resolve().name
    name = (trained | config | given)["hub_model_id"]
    for source in (trained, config):  # what was said of one repository opens no other
        if source.get("hub_private_repo") is False and source.get("hub_model_id", name) != name:
            del source["hub_private_repo"]
    config = trained | config | given
    if config.get("hub_private_repo") not in (None, True, False):
        raise InputError("`hub_private_repo` is neither true nor false. Write it without quotes.")
    evidence = find_evidence(folder, arguments.results)
    credit = listed(config.get("data_credit")) + arguments.data_credit
    if arguments.dry_run:
        name = repository_name(config, folder)
        print(model_card(folder, name, config.get("hub_revision"), evidence, credit))
        notice(f"With it would go: {', '.join(path.name for path in shippable_files(folder))}")
    else:
        push_adapter(folder, Repository.of(config, folder).opened(), evidence, credit)
