"""Write an adapter or a merged model for serving, with its grammar and a vLLM command."""

import argparse
from pathlib import Path

from feasible_mass.cli.shared import add_adapter, add_switch, find_adapter
from feasible_mass.core.call_rules import RequestedRules
from feasible_mass.core.notices import notice
from feasible_mass.serving.export_folder import check_can_export
from feasible_mass.serving.served_tools import tools_to_serve


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_adapter(parser)
    add("--out", type=Path, required=True, metavar="DIR")
    add("--merge", action="store_true", help="write one model, with the adapter merged in")
    add("--tools", metavar="FILE", help="for the grammar; default: the tools of training")
    add("--tool_choice", choices=("required", "auto"), help="default: the adapter's")
    add_switch(parser, "--parallel_tool_calls", "default: the adapter's")


def run(flags: argparse.Namespace) -> None:
    folder, config = find_adapter(flags, ("tools",))
    check_can_export(out := flags.out.expanduser(), flags.overwrite)
    tools = tools_to_serve(flags.tools or config.tools, folder)

    from feasible_mass.serving.export import export

    requested = RequestedRules(flags.tool_choice, flags.parallel_tool_calls)
    command = export(folder, out, flags.merge, tools, requested, flags.overwrite)
    notice(f"The export is in {out}. To serve it, from that folder:")
    print(command)
