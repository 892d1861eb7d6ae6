"""Reading a finished run's folder, whichever release wrote it."""

from pathlib import Path

from feasible_mass.config import MARK_KEYS
from feasible_mass.data.files import read_object
from feasible_mass.errors import InputError
from feasible_mass.records import Json
from feasible_mass.report.run_folder import RESULTS
from feasible_mass.scoring.results import FORMAT_VERSION

_ADDED_TO_DATA: Json = {"synthetic": False} | {
    key: [] for key in ("skipped", "unenforced", *MARK_KEYS)
}


def run_folder_of(path: Path) -> Path:
    """The folder, or one of its files."""
    path = path.expanduser()
    return path.parent if path.is_file() else path


def read_results(folder: Path) -> Json:
    """With the keys that later releases added to a data file's entry."""
    if not (folder / RESULTS).is_file():
        raise InputError(f"{folder} holds no {RESULTS}. Name the folder of a finished run.")
    results = read_object(folder / RESULTS)
    if results.get("format_version") != FORMAT_VERSION or not {"data", "cells"} <= results.keys():
        raise InputError(
            f"{folder / RESULTS} is not a run of format version {FORMAT_VERSION}. "
            "Name a folder that `compare` or `score` wrote, or upgrade feasible-mass."
        )
    return results | {"data": [_ADDED_TO_DATA | data for data in results["data"]]}
