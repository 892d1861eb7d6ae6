"""Write an adapter or a merged model for serving, with its grammar, a vLLM command and GGUF."""

import argparse
from pathlib import Path

from feasible_mass.cli.flags import add_adapter, find_adapter
from feasible_mass.core.call_rules import RequestedRules
from feasible_mass.core.errors import InputError, notice
from feasible_mass.export.folder import check_can_export, tools_to_serve


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_adapter(parser, ["tools", "tool_choice", "parallel_tool_calls"])
    add("--out", type=Path, required=True, metavar="DIR")
    add("--merge", action="store_true", help="write one model, with the adapter merged in")
    about = "merge, and write GGUF files and an Ollama Modelfile for the first (default: f16 q8_0)"
    add("--gguf", nargs="*", type=str.lower, choices=("f32", "f16", "q8_0"), help=about)
    about = "a checkout of llama.cpp, to use its converter (default: the one on the PATH, if any)"
    add("--llama_cpp", type=Path, metavar="DIR", help=about)


def run(flags: argparse.Namespace) -> None:
    folder, in_file, flagged = find_adapter(flags)
    check_can_export(out := flags.out.expanduser(), flags.overwrite)
    tools = tools_to_serve(flagged.tools or in_file.tools, folder)

    if flags.llama_cpp and flags.gguf is None:
        raise InputError("--llama_cpp has nothing to write. Pass --gguf.")

    from feasible_mass.export.export import export
    from feasible_mass.export.gguf_file import find_converter

    requested = RequestedRules(**flagged.given(["tool_choice", "parallel_tool_calls"]))
    precisions = [] if flags.gguf is None else list(dict.fromkeys(flags.gguf or ("f16", "q8_0")))
    converter = find_converter(flags.llama_cpp) if precisions else None
    merge = flags.merge or bool(precisions)
    command = export(
        folder,
        out,
        merge=merge,
        tools=tools,
        requested=requested,
        overwrite=flags.overwrite,
        precisions=precisions,
        converter=converter,
    )
    notice(f"The export is in {out}. To serve it, from that folder:")
    print(command)
