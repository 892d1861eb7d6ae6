"""A run folder while `compare` fills it: resuming it, and reusing the runs beside it."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from filelock import FileLock, Timeout

from feasible_mass import strict_json
from feasible_mass.data.files import write_text
from feasible_mass.errors import InputError, notice
from feasible_mass.records import Json
from feasible_mass.report.run_folder import DECODED, UNFINISHED, check_run_folder
from feasible_mass.report.store import Store

RUNS = Path("runs")
_STORE_NAME = re.compile(r"[0-9a-f]{64}\.jsonl")


@dataclass(frozen=True)
class Progress:
    folder: Path
    reuse: bool
    in_use: set[Path] = field(default_factory=set)

    def open(self, model: str, fingerprint: str, keys: set[str]) -> tuple[Store, set[str]]:
        """The model's store, and those of `keys` that no run has decoded yet."""
        name = f"{DECODED}/{fingerprint}.jsonl"
        store = Store(self.folder / name)
        self.in_use.add(store.path)
        missing = keys - {key for key, _ in store.items()}
        if done := len(keys) - len(missing):
            notice(f"{model}: {done} of {len(keys)} prompts are already decoded in {self.folder}.")
        for other in sorted(self.folder.resolve().parent.glob(f"*/{name}")) if self.reuse else ():
            if missing and (taken := store.take_from(Store(other), missing)):
                notice(f"{model}: reusing {len(taken)} of {len(keys)} from {other.parents[1]}.")
                missing -= taken
        return store, missing


def check_can_start(folder: Path, overwrite: bool) -> None:
    check_run_folder(folder, overwrite or (folder / UNFINISHED).exists())


def default_folder(settings: Json) -> Path:
    """An unfinished run of the same settings, or else a new folder."""
    for folder in sorted(RUNS.glob("compare-*"), reverse=True):
        if _unfinished_settings(folder) == settings:
            return folder
    return RUNS / f"compare-{datetime.now():%Y%m%d-%H%M%S}"


@contextmanager
def in_progress(folder: Path, settings: Json, overwrite: bool, reuse: bool) -> Iterator[Progress]:
    """`settings` are all that the outputs depend on. Writing the report ends the run."""
    check_can_start(folder, overwrite)
    with _locked(folder):
        earlier = _unfinished_settings(folder)
        if earlier not in (None, settings) and not overwrite and _stores(folder):
            differing = [key for key in settings if (earlier or {}).get(key) != settings[key]]
            raise InputError(
                f"{folder} holds an unfinished run with other settings ({', '.join(differing)}; "
                f"see {UNFINISHED}). Repeat its command to finish it, choose another --out, or "
                "pass --overwrite."
            )
        if earlier != settings and not reuse:
            _remove(_stores(folder))
        write_text(folder / UNFINISHED, strict_json.dumps(settings, indent=2) + "\n")
        progress, stored_before = Progress(folder, reuse), _stored_bytes(folder)
        try:
            yield progress
        except BaseException:
            if _stored_bytes(folder) > (stored_before if earlier is None else 0):
                notice(f"\nWhat was decoded is kept in {folder}. The same command resumes it.")
            else:
                (folder / UNFINISHED).unlink(missing_ok=True)
            raise
        _remove(_stores(folder) - progress.in_use)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Leaves no folder of its own making behind, where a run wrote nothing."""
    made = [place for place in (folder / DECODED, folder) if not place.exists()]
    (folder / DECODED).mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / DECODED / "lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"another process is writing to {folder}. Wait for it, or choose another --out."
        ) from None
    try:
        yield
    finally:
        lock.release()
        with suppress(OSError):
            Path(lock.lock_file).unlink(missing_ok=True)
            for place in made:
                place.rmdir()


def _unfinished_settings(folder: Path) -> Json | None:
    try:
        return dict(json.loads((folder / UNFINISHED).read_bytes()))
    except FileNotFoundError:
        return None
    except (OSError, ValueError, TypeError):
        return {}  # equal to no run's


def _stores(folder: Path) -> set[Path]:
    return {path for path in (folder / DECODED).iterdir() if _STORE_NAME.fullmatch(path.name)}


def _stored_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in _stores(folder))


def _remove(paths: set[Path]) -> None:
    for path in paths:
        path.unlink()
