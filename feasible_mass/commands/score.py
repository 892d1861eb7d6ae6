"""Score outputs made elsewhere, by the rules that `compare` uses and with no model."""

import argparse
from pathlib import Path

from feasible_mass.commands import gate_flags, shared
from feasible_mass.config import MARK_KEYS, about, read_scoring_keys
from feasible_mass.formats.syntax import HERMES, SYNTAXES
from feasible_mass.records import AskedRules


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", nargs="+", action="extend", required=True, metavar="FILE")
    add("--predictions", required=True, metavar="FILE", help="id, and calls, output or response")
    add("--out", type=Path, required=True, metavar="DIR")
    add("--config", help=f"only its keys tools, replace_tools, {' and '.join(MARK_KEYS)} are read")
    add("--tools", metavar="FILE", help=about("tools"))
    shared.add_replace_tools(parser)
    shared.add_marks(parser)
    add("--syntax", choices=SYNTAXES, default=HERMES.name, help="of the calls in raw outputs")
    add(
        "--tool_choice",
        choices=("required", "auto"),
        help="default: auto for a file in which a reference makes no call, else required",
    )
    several = "default: true for a file in which a reference makes several calls"
    shared.add_switch(parser, "--parallel_tool_calls", several)
    gate_flags.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    from feasible_mass.report.run_folder import check_run_folder, report_run
    from feasible_mass.scoring.evaluation_set import load_evaluation_sets
    from feasible_mass.scoring.predictions import score_predictions

    check_run_folder(arguments.out, arguments.overwrite)
    config = read_scoring_keys(arguments.config) if arguments.config else {}
    tools = arguments.tools or config.get("tools")
    marks, replaces = shared.marks_of(arguments, config), arguments.replace_tools
    sets = load_evaluation_sets(
        arguments.data,
        AskedRules(arguments.tool_choice, arguments.parallel_tool_calls),
        tools_file=tools,
        marks=marks,
        replace_tools=config.get("replace_tools", False) if replaces is None else replaces,
    )
    scored = score_predictions(arguments.predictions, sets, SYNTAXES[arguments.syntax])
    settings = {"predictions": arguments.predictions, "syntax": arguments.syntax}
    cells: dict[tuple[str, str], bool] = {}
    for output in (sample.output for each in scored for sample in each.samples):
        cell = output.model, output.decoding
        cells[cell] = cells.get(cell) or bool(output.log_z)
    gate = gate_flags.gate_of(arguments, sets, cells)
    passed = report_run(arguments.out, scored, {"command": "score", "settings": settings}, gate)
    return 0 if passed else gate_flags.REGRESSION
