"""The run of `compare` that scored an adapter, found by the hash of its weights."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from feasible_mass.core.errors import InputError, notice
from feasible_mass.core.files import file_sha256
from feasible_mass.engine.adapter_folder import WEIGHTS_FILE, AdapterSettings, resolved_config
from feasible_mass.evaluate.runs.folder import RESULTS, RUNS, read_results, run_folder_of
from feasible_mass.evaluate.runs.results import Results
from feasible_mass.evaluate.scoring.results import ModelRecord


@dataclass(frozen=True)
class AdapterRun:
    folder: Path
    results: Results
    own: list[ModelRecord]  # the models that are this adapter, first as it was trained
    bases: list[ModelRecord]  # and those that are its untuned base
    trained_on: list[str]  # the sources of its data that are training files


def find_adapter_run(adapter: Path, named: Path | None) -> AdapterRun | None:
    """Return the named run, or the newest on held-out data under runs/ or beside the adapter."""
    if named:
        weights = file_sha256(adapter / WEIGHTS_FILE)
        if found := _adapter_run(run_folder_of(named), adapter, weights):
            return found
        raise InputError(
            f"{named} did not score the weights that are in {adapter} now. Run `compare` on them."
        )
    if newest := newest_adapter_run(adapter):
        notice(f"The card's tables are those of {newest.folder}. --results names another run.")
    return newest


def newest_adapter_run(adapter: Path) -> AdapterRun | None:
    weights, runs = file_sha256(adapter / WEIGHTS_FILE), list[AdapterRun]()
    for place in {RUNS.resolve(), adapter.resolve().parent}:
        for path in place.glob(f"*/{RESULTS}"):
            with suppress(InputError, OSError):
                runs += filter(None, [_adapter_run(path.parent, adapter, weights)])
    runs = [run for run in runs if len(run.trained_on) < len(run.results.data)]
    return max(runs, key=lambda run: run.results.created, default=None)


def _adapter_run(folder: Path, adapter: Path, weights: str) -> AdapterRun | None:
    results = read_results(folder)
    if not (own := [model for model in results.models if model.adapter_sha256 == weights]):
        return None
    bases = [model for model in results.models if not model.adapter and model.base == own[0].base]
    trained = AdapterSettings.of(adapter).quantization
    own.sort(key=lambda model: (model.int8, model.quantization != trained))
    files = set(map(_file, resolved_config(adapter).dataset_name)) - {None}
    trained_on = [data.source for data in results.data if _file(data.source) in files]
    return AdapterRun(folder, results, _one_of_each(own), _one_of_each(bases), trained_on)


def _file(name: str) -> Path | None:
    """Return the file's path, or None for a data set, whose name may mean another split."""
    return path if (path := Path(name).expanduser().resolve()).is_file() else None


def _one_of_each(models: list[ModelRecord]) -> list[ModelRecord]:
    """Return one model of each precision. A run may hold one twice, as its last checkpoint."""
    first: dict[object, ModelRecord] = {}
    for model in models:
        first.setdefault((model.int8, model.quantization and model.quantization.bits), model)
    return list(first.values())
