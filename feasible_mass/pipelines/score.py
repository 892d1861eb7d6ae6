"""`score`, from outputs made elsewhere to a report."""

from pathlib import Path

from feasible_mass.core.call_rules import RequestedRules
from feasible_mass.core.config import Config
from feasible_mass.core.staging import locked
from feasible_mass.data.evaluation_set import load_evaluation_sets
from feasible_mass.evaluate.runs.folder import check_run_folder
from feasible_mass.evaluate.runs.gate_options import GateOptions
from feasible_mass.evaluate.runs.results import CommandSettings, Provenance, Results, versions_of
from feasible_mass.evaluate.scoring.gate import GateResult
from feasible_mass.evaluate.scoring.predictions import score_predictions
from feasible_mass.evaluate.scoring.summary import by_cell
from feasible_mass.formats.syntaxes import SYNTAXES
from feasible_mass.report.page import publish_run


def score(
    predictions: str,
    files: list[str],
    config: Config,
    syntax: str,
    gate_options: GateOptions,
    out: Path,
    overwrite: bool,
) -> GateResult | None:
    """Return the gate's result."""
    check_run_folder(out, overwrite)
    requested = RequestedRules(config.tool_choice, config.parallel_tool_calls)
    sets = load_evaluation_sets(files, config, requested)
    scored = score_predictions(predictions, sets, SYNTAXES[syntax])
    cells = by_cell(sample for each in scored for sample in each.samples)
    has_tax = {name: any(sample.output.log_z for sample in own) for name, own in cells.items()}
    provenance = Provenance(
        versions=versions_of("feasible-mass", "jsonschema"),
        command="score",
        settings=CommandSettings(predictions=predictions, syntax=syntax),
    )
    results = Results.of(provenance, scored, gate_options.gate(sets, has_tax, out))
    with locked(out, "--out"):
        check_run_folder(out, overwrite)  # another process may have written it meanwhile
        publish_run(out, results, scored)
    return results.gate
