"""Write an adapter or a merged model for serving, with its grammar and a vLLM command."""

import argparse
from pathlib import Path

from feasible_mass.commands import shared
from feasible_mass.config import listed
from feasible_mass.errors import notice
from feasible_mass.formats.adapter_settings import learned_tools, resolved_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    shared.add_adapter(parser)
    add("--out", type=Path, required=True, metavar="DIR")
    add("--merge", action="store_true", help="write one model, with the adapter merged in")
    add("--tools", metavar="FILE", help="for the grammar; default: the tools of training")
    add("--tool_choice", choices=("required", "auto"), help="default: the adapter's")
    shared.add_switch(parser, "--parallel_tool_calls", "default: the adapter's")


def run(arguments: argparse.Namespace) -> None:
    from feasible_mass.shipping.export_folder import check_can_export
    from feasible_mass.shipping.served_tools import tools_to_serve

    folder, config = shared.find_adapter(arguments, ("tools",))
    trained = resolved_config(folder)
    check_can_export(out := arguments.out.expanduser(), arguments.overwrite)
    tools = tools_to_serve(
        arguments.tools or config.get("tools") or trained.get("tools"),
        listed(trained.get("dataset_name")),
        learned_tools(folder),
    )

    from feasible_mass.shipping.export import export

    rules = arguments.tool_choice, arguments.parallel_tool_calls
    command = export(folder, out, arguments.merge, tools, *rules)
    notice(f"The export is in {out}. To serve it, from that folder:")
    print(command)
