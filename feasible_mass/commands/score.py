"""Score outputs made elsewhere, by the rules that `compare` uses and with no model."""

import argparse
from pathlib import Path

from feasible_mass.config import MARK_KEYS, about, read_scoring_keys
from feasible_mass.formats.syntax import HERMES, SYNTAXES
from feasible_mass.records import Marks


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", nargs="+", action="extend", required=True, metavar="FILE")
    add("--predictions", required=True, metavar="FILE", help="id, and calls, output or response")
    add("--out", type=Path, required=True, metavar="DIR")
    add("--config", help=f"only its keys tools, {' and '.join(MARK_KEYS)} are read")
    add("--tools", metavar="FILE", help=about("tools"))
    for key in MARK_KEYS:
        add(f"--{key}", nargs="+", metavar="NAME", help=about(key))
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
    config = read_scoring_keys(arguments.config) if arguments.config else {}
    tools = arguments.tools or config.get("tools")
    marks = Marks(*(tuple(vars(arguments)[key] or config.get(key, ())) for key in MARK_KEYS))
    sets = load_evaluation_sets(
        arguments.data, arguments.tool_choice, parallel, tools_file=tools, marks=marks
    )
    scored = score_predictions(arguments.predictions, sets, SYNTAXES[arguments.syntax])
    settings = {"predictions": arguments.predictions, "syntax": arguments.syntax}
    report_run(arguments.out, scored, {"command": "score", "settings": settings})
