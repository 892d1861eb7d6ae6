"""Score outputs made elsewhere, by the rules that `compare` uses and with no model."""

import argparse
from pathlib import Path

from feasible_mass.cli.flags import GATE_FAILED, add_gate, add_key_flags, gate_options, given_keys
from feasible_mass.core.call_rules import RequestedRules
from feasible_mass.core.config import MATCH_KEYS, Config
from feasible_mass.core.config_file import read_config
from feasible_mass.core.staging import locked
from feasible_mass.formats.syntaxes import HERMES, SYNTAXES

_KEYS = ("tools", "replace_tools", "columns", "catalogs", *MATCH_KEYS)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", nargs="+", action="extend", required=True, metavar="FILE")
    add("--predictions", required=True, metavar="FILE", help="id, and calls, output or response")
    add("--out", type=Path, required=True, metavar="DIR")
    add("--syntax", choices=SYNTAXES, default=HERMES.name, help="of the calls in raw outputs")
    add("--config", help=f"only these of its keys are used: {', '.join(_KEYS)}")
    add_key_flags(parser, [*_KEYS, "tool_choice", "parallel_tool_calls"])
    add_gate(parser)


def run(flags: argparse.Namespace) -> int:
    from feasible_mass.data.evaluation_set import load_evaluation_sets
    from feasible_mass.evaluate.runs.folder import check_run_folder
    from feasible_mass.evaluate.runs.results import (
        CommandSettings,
        Provenance,
        Results,
        versions_of,
    )
    from feasible_mass.evaluate.scoring.predictions import score_predictions
    from feasible_mass.evaluate.scoring.summary import by_cell
    from feasible_mass.report.page import publish_run

    in_file = read_config(flags.config).given(_KEYS)
    config = Config.of(in_file | {"tool_choice": None} | given_keys(flags))
    check_run_folder(flags.out, flags.overwrite)
    rules = RequestedRules(config.tool_choice, config.parallel_tool_calls)
    data = load_evaluation_sets(flags.data, config, rules)
    scored = score_predictions(flags.predictions, data, SYNTAXES[flags.syntax])
    cells = by_cell(sample for each in scored for sample in each.samples)
    has_tax = {name: any(sample.output.log_z for sample in own) for name, own in cells.items()}
    provenance = Provenance(
        versions=versions_of("feasible-mass", "jsonschema"),
        command="score",
        settings=CommandSettings(predictions=flags.predictions, syntax=flags.syntax),
    )
    results = Results.of(provenance, scored, gate_options(flags).gate(data, has_tax, flags.out))
    with locked(flags.out, "--out"):
        check_run_folder(flags.out, flags.overwrite)  # another process may have written it by now
        publish_run(flags.out, results, scored)
    return GATE_FAILED if results.gate and not results.gate.passed else 0
