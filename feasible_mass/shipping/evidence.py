"""The run of `compare` that scored an adapter, found by the hash of its weights."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from feasible_mass.data.files import file_sha256
from feasible_mass.errors import InputError, notice
from feasible_mass.formats.adapter_settings import WEIGHTS_FILE
from feasible_mass.records import Json
from feasible_mass.report.progress import RUNS
from feasible_mass.report.run_folder import RESULTS
from feasible_mass.report.stored import read_results, run_folder_of


@dataclass(frozen=True)
class Evidence:
    folder: Path
    results: Json
    own: list[Json]  # the entries of `models` that are this adapter
    bases: list[Json]  # and those that are its untuned base


def find_evidence(adapter: Path, named: Path | None) -> Evidence | None:
    """Unless one is named, the newest run under runs/ or beside the adapter."""
    weights = file_sha256(adapter / WEIGHTS_FILE)
    if named:
        if found := _evidence(run_folder_of(named), weights):
            return found
        raise InputError(
            f"{named} did not score the weights that are in {adapter} now. Run `compare` on them."
        )
    runs: list[Evidence] = []
    for place in {RUNS.resolve(), adapter.resolve().parent}:
        for path in place.glob(f"*/{RESULTS}"):
            with suppress(InputError, OSError):
                runs += filter(None, [_evidence(path.parent, weights)])
    if newest := max(runs, key=lambda run: run.results["created"], default=None):
        notice(f"The card's tables are those of {newest.folder}. --results names another run.")
    return newest


def _evidence(folder: Path, weights: str) -> Evidence | None:
    results = read_results(folder)
    models = results.get("models", [])
    if not (own := [model for model in models if model["adapter_sha256"] == weights]):
        return None
    bases = [m for m in models if not m["adapter"] and m["base"] == own[0]["base"]]
    return Evidence(folder, results, own, bases)
