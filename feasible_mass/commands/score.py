"""Score outputs made elsewhere, by the rules that `compare` uses and with no model."""

import argparse
from pathlib import Path

from feasible_mass.formats.syntax import HERMES, SYNTAXES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", nargs="+", action="extend", required=True, metavar="FILE")
    add("--predictions", type=Path, required=True, metavar="FILE", help="id, and calls or output")
    add("--out", type=Path, required=True, metavar="DIR")
    add("--syntax", choices=SYNTAXES, default=HERMES.name, help="of the calls in raw outputs")
    add(
        "--tool_choice",
        choices=("required", "auto"),
        help="default: auto for a file in which a reference makes no call, else required",
    )
    add(
        "--parallel_tool_calls",
        choices=("true", "false"),
        type=str.lower,
        help="default: true for a file in which a reference makes several calls",
    )


def run(arguments: argparse.Namespace) -> None:
    from feasible_mass.report.run_folder import check_run_folder, report_run
    from feasible_mass.scoring.evaluation_set import load_evaluation_sets
    from feasible_mass.scoring.predictions import score_predictions

    check_run_folder(arguments.out, arguments.overwrite)
    parallel = {"true": True, "false": False}.get(arguments.parallel_tool_calls)
    sets = load_evaluation_sets(arguments.data, arguments.tool_choice, parallel)
    scored = score_predictions(arguments.predictions, sets, SYNTAXES[arguments.syntax])
    settings = {"predictions": str(arguments.predictions), "syntax": arguments.syntax}
    report_run(arguments.out, scored, {"command": "score", "settings": settings})
