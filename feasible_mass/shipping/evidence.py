"""The run of `compare` that scored an adapter, found by the hash of its weights."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from feasible_mass.config import listed
from feasible_mass.data.files import file_sha256, read_object
from feasible_mass.errors import InputError, notice
from feasible_mass.formats.adapter_settings import SETTINGS_FILE, WEIGHTS_FILE, resolved_config
from feasible_mass.records import Json
from feasible_mass.report.progress import RUNS
from feasible_mass.report.run_folder import RESULTS
from feasible_mass.report.stored import read_results, run_folder_of


@dataclass(frozen=True)
class Evidence:
    folder: Path
    results: Json
    own: list[Json]  # the entries of `models` that are this adapter, as it was trained first
    bases: list[Json]  # and those that are its untuned base
    trained_on: list[str]  # the sources of its data that are training files


def find_evidence(adapter: Path, named: Path | None) -> Evidence | None:
    """Unless one is named, the newest run under runs/ or beside the adapter, on held-out data."""
    if named:
        if found := _evidence(run_folder_of(named), adapter, file_sha256(adapter / WEIGHTS_FILE)):
            return found
        raise InputError(
            f"{named} did not score the weights that are in {adapter} now. Run `compare` on them."
        )
    if newest := newest_evidence(adapter):
        notice(f"The card's tables are those of {newest.folder}. --results names another run.")
    return newest


def newest_evidence(adapter: Path) -> Evidence | None:
    weights, runs = file_sha256(adapter / WEIGHTS_FILE), list[Evidence]()
    for place in {RUNS.resolve(), adapter.resolve().parent}:
        for path in place.glob(f"*/{RESULTS}"):
            with suppress(InputError, OSError):
                runs += filter(None, [_evidence(path.parent, adapter, weights)])
    runs = [run for run in runs if len(run.trained_on) < len(run.results["data"])]
    return max(runs, key=lambda run: run.results["created"], default=None)


def _evidence(folder: Path, adapter: Path, weights: str) -> Evidence | None:
    results = read_results(folder)
    models = results.get("models", [])
    if not (own := [model for model in models if model["adapter_sha256"] == weights]):
        return None
    bases = [m for m in models if not m["adapter"] and m["base"] == own[0]["base"]]
    settings = read_object(path) if (path := adapter / SETTINGS_FILE).exists() else {}
    own.sort(key=lambda model: model.get("quantization") != settings.get("quantization"))
    files = {_file(name) for name in listed(resolved_config(adapter).get("dataset_name"))} - {None}
    trained_on = [data["source"] for data in results["data"] if _file(data["source"]) in files]
    return Evidence(folder, results, _one_of_each(own), _one_of_each(bases), trained_on)


def _file(name: str) -> Path | None:
    """None for a data set, whose name means one split in training and another in `compare`."""
    return path if (path := Path(name).expanduser().resolve()).is_file() else None


def _one_of_each(models: list[Json]) -> list[Json]:
    """Of each precision. The last checkpoint, for one, is the adapter again."""
    first: dict[int | None, Json] = {}
    for model in models:
        first.setdefault((model.get("quantization") or {}).get("bits"), model)
    return list(first.values())
