"""A run folder while it is being filled: the cache of decoded outputs, and resuming from it."""

import json
import re
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from feasible_mass.core.errors import InputError, notice
from feasible_mass.core.files import write_object
from feasible_mass.core.records import Decoded, Json, Trace
from feasible_mass.core.staging import explained_writing, locked
from feasible_mass.evaluate.runs.folder import DECODED, RUNS, UNFINISHED, check_run_folder
from feasible_mass.evaluate.runs.journal import Journal

# Raise it when a task would decode differently, or when a task's key or its stored value changes.
# The outputs of any other version are decoded again.
CACHE_VERSION = 4

_STORE_NAME = re.compile(r"[0-9a-f]{64}\.jsonl")
_ARRAYS = {"token_ids": "i", "overrides": "i", "top_ids": "i", "top_allowed": "b"}
_ARRAYS |= dict.fromkeys(("log_z", "log_p", "top_log_p", "reference_log_z"), "d")


@dataclass(frozen=True)
class OutputCache:
    """A journal for each model, named by its fingerprint. A task's key is valid in any run."""

    folder: Path
    reuse: bool  # the outputs of the runs beside this one
    in_use: set[Path] = field(default_factory=set)  # the other journals go when the run ends

    def journal(self, fingerprint: str) -> Journal:
        return Journal(self.folder / DECODED / f"{fingerprint}.jsonl")

    def open(self, model: str, fingerprint: str, keys: set[str]) -> tuple[Journal, set[str]]:
        """Return the model's journal, and those of `keys` that no run has decoded yet."""
        journal = self.journal(fingerprint)
        self.in_use.add(journal.path)
        missing = keys - {key for key, _ in journal.items()}
        if done := len(keys) - len(missing):
            notice(f"{model}: {done} of {len(keys)} prompts are already decoded in {self.folder}.")
        others = self.folder.resolve().parent.glob(f"*/{DECODED}/{journal.path.name}")
        for other in sorted(others) if self.reuse else ():
            before = len(missing)
            for key, value in Journal(other).items() if missing else ():
                if key in missing:
                    journal.add(key, value)
                    missing.remove(key)
            if taken := before - len(missing):
                notice(f"{model}: reusing {taken} of {len(keys)} from {other.parents[1]}.")
        return journal, missing


def as_decoded(value: Json) -> Decoded:
    """Read a journal's value. Arrays take a fifth of the memory of lists."""

    def with_arrays(fields: Json) -> Json:
        lists = (key for key in _ARRAYS if fields.get(key) is not None)
        return fields | {key: array(_ARRAYS[key], fields[key]) for key in lists}

    traces: Json = {path: Trace(**with_arrays(value[path])) for path in ("free", "constrained")}
    return Decoded(**with_arrays(value) | traces)


def check_can_start(folder: Path, overwrite: bool) -> None:
    check_run_folder(folder, overwrite or (folder / UNFINISHED).exists())


def default_folder(settings: Json) -> Path:
    """Return an unfinished run of the same settings, or else a new folder."""
    for folder in sorted(RUNS.glob("compare-*"), reverse=True):
        if unfinished_settings(folder) == settings | {"cache_version": CACHE_VERSION}:
            return folder
    return RUNS / f"compare-{datetime.now():%Y%m%d-%H%M%S}"


@contextmanager
def in_progress(
    folder: Path, settings: Json, overwrite: bool, reuse: bool
) -> Iterator[OutputCache]:
    """Lock the folder and mark it as unfinished. `settings` are all that the outputs depend on."""
    settings = settings | {"cache_version": CACHE_VERSION}
    with locked(folder, "--out"), explained_writing(folder):
        check_can_start(folder, overwrite)
        earlier = unfinished_settings(folder)
        if earlier and earlier.get("cache_version") != CACHE_VERSION:
            notice(f"{folder} was begun by another release, so its outputs are decoded again.")
        elif earlier not in (None, settings) and not overwrite and _stores(folder):
            earlier = earlier or {}
            differing = [key for key in settings | earlier if earlier.get(key) != settings.get(key)]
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
        return {}  # damaged, so it matches no run's settings


def _stores(folder: Path) -> set[Path]:
    return {path for path in (folder / DECODED).glob("*") if _STORE_NAME.fullmatch(path.name)}


def _stored_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in _stores(folder))


def _remove(paths: set[Path]) -> None:
    for path in paths:
        path.unlink()
