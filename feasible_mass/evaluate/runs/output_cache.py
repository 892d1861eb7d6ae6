"""A run folder while `compare` fills it: resuming it, and reusing the runs beside it."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from feasible_mass.core.errors import InputError
from feasible_mass.core.files import write_object
from feasible_mass.core.notices import notice
from feasible_mass.core.records import Json
from feasible_mass.core.staging import explained_writing, locked
from feasible_mass.core.stored import Stored
from feasible_mass.evaluate.runs.folder import DECODED, RUNS, UNFINISHED, check_run_folder
from feasible_mass.evaluate.runs.trace_file import TraceFile

_STORE_NAME = re.compile(r"[0-9a-f]{64}\.jsonl")


@dataclass(frozen=True)
class OutputCache:
    folder: Path
    reuse: bool
    in_use: set[Path] = field(default_factory=set)

    def path_of(self, fingerprint: str) -> Path:
        """Return where a model's outputs lie. The run's end removes a file that is not in use."""
        return self.folder / DECODED / f"{fingerprint}.jsonl"

    def open(
        self, model: str, fingerprint: str, keys: dict[str, int]
    ) -> tuple[TraceFile, set[str]]:
        """Return the model's store, and those of `keys` that no run has decoded yet. With each key
        comes the length of its reference."""
        name = f"{DECODED}/{fingerprint}.jsonl"
        store = TraceFile(self.path_of(fingerprint), keys)
        self.in_use.add(store.path)
        missing = keys.keys() - {key for key, _ in store.items()}
        if done := len(keys) - len(missing):
            notice(f"{model}: {done} of {len(keys)} prompts are already decoded in {self.folder}.")
        for other in sorted(self.folder.resolve().parent.glob(f"*/{name}")) if self.reuse else ():
            if missing and (taken := store.take_from(TraceFile(other, keys), missing)):
                notice(f"{model}: reusing {len(taken)} of {len(keys)} from {other.parents[1]}.")
                missing -= taken
        return store, missing


def check_can_start(folder: Path, overwrite: bool) -> None:
    check_run_folder(folder, overwrite or (folder / UNFINISHED).exists())


def default_folder(settings: Stored) -> Path:
    """Return an unfinished run of the same settings, or else a new folder."""
    for folder in sorted(RUNS.glob("compare-*"), reverse=True):
        if unfinished_settings(folder) == settings.model_dump():
            return folder
    return RUNS / f"compare-{datetime.now():%Y%m%d-%H%M%S}"


@contextmanager
def in_progress(
    folder: Path, stored: Stored, overwrite: bool, reuse: bool
) -> Iterator[OutputCache]:
    """Lock and mark the folder as unfinished. `stored` is all that the outputs depend on."""
    settings = stored.model_dump()
    with locked(folder, "--out"), explained_writing(folder):
        check_can_start(folder, overwrite)
        earlier = unfinished_settings(folder)
        if earlier not in (None, settings) and not overwrite and _stores(folder):
            differing = [key for key in settings if (earlier or {}).get(key) != settings[key]]
            raise InputError(
                f"{folder} holds an unfinished run with other settings ({', '.join(differing)}; "
                f"see {UNFINISHED}). Repeat its command to finish it, choose another --out, or "
                "pass --overwrite."
            )
        if earlier != settings and not reuse:
            _remove(_stores(folder))
        write_object(folder / UNFINISHED, settings)
        cache, stored_before = OutputCache(folder, reuse), _stored_bytes(folder)
        try:
            yield cache
        except BaseException:
            if _stored_bytes(folder) > (stored_before if earlier is None else 0):
                notice(f"\nWhat was decoded is kept in {folder}. The same command resumes it.")
            else:
                (folder / UNFINISHED).unlink(missing_ok=True)
            raise
        _remove(_stores(folder) - cache.in_use)


def unfinished_settings(folder: Path) -> Json | None:
    try:
        return dict(json.loads((folder / UNFINISHED).read_bytes()))
    except FileNotFoundError:
        return None
    except (OSError, ValueError, TypeError):
        return {}  # equal to no run's


def _stores(folder: Path) -> set[Path]:
    return {path for path in (folder / DECODED).glob("*") if _STORE_NAME.fullmatch(path.name)}


def _stored_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in _stores(folder))


def _remove(paths: set[Path]) -> None:
    for path in paths:
        path.unlink()
