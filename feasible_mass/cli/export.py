"""Write an adapter or a merged model for serving, with its grammar, a vLLM command and GGUF."""

import argparse
from pathlib import Path

from feasible_mass.cli.shared import add_adapter, add_switch, find_adapter
from feasible_mass.core.call_rules import RequestedRules
from feasible_mass.core.errors import InputError
from feasible_mass.core.notices import notice
from feasible_mass.export.export_folder import check_can_export
from feasible_mass.export.served_tools import tools_to_serve


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_adapter(parser)
    add("--out", type=Path, required=True, metavar="DIR")
    add("--merge", action="store_true", help="write one model, with the adapter merged in")
    about = "merge, and write GGUF files and an Ollama Modelfile for the first (default: f16 q8_0)"
    add("--gguf", nargs="*", type=str.lower, choices=("f32", "f16", "q8_0"), help=about)
    about = "a checkout, whose converter then writes them (default: the one on the PATH, if any)"
    add("--llama_cpp", "--llama-cpp", type=Path, metavar="DIR", help=about)
    add("--tools", metavar="FILE", help="for the grammar; default: the tools of training")
    add("--tool_choice", choices=("required", "auto"), help="default: the adapter's")
    add_switch(parser, "--parallel_tool_calls", "default: the adapter's")


def run(flags: argparse.Namespace) -> None:
    folder, config = find_adapter(flags, ("tools",))
    check_can_export(out := flags.out.expanduser(), flags.overwrite)
    tools = tools_to_serve(flags.tools or config.tools, folder)

    if flags.llama_cpp and flags.gguf is None:
        raise InputError("--llama_cpp has nothing to write. Pass --gguf.")

    from feasible_mass.export.export import export
    from feasible_mass.export.gguf_file import find_converter

    requested = RequestedRules(flags.tool_choice, flags.parallel_tool_calls)
    precisions = [] if flags.gguf is None else list(dict.fromkeys(flags.gguf or ("f16", "q8_0")))
    converter = find_converter(flags.llama_cpp) if precisions else None
    merge = flags.merge or bool(precisions)
    command = export(folder, out, merge, tools, requested, flags.overwrite, precisions, converter)
    notice(f"The export is in {out}. To serve it, from that folder:")
    print(command)
