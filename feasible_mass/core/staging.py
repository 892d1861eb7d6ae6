"""How every command writes: under a lock, into a temporary folder, and then by renaming.

Nothing is replaced until every new file is complete and on the disk. If a rename fails, the earlier
ones are undone.
"""

import errno
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from feasible_mass.core.errors import InputError, first_line

LOCK, STAGING = ".feasible-mass.lock", ".feasible-mass.partial"
Moves = list[tuple[Path | None, Path]]  # a new file, or None to remove one, and its place


@dataclass
class Staged:
    path: Path  # what is written here goes to the same place in the folder
    stale: list[Path] = field(default_factory=list)  # earlier files to remove


@contextmanager
def locked(folder: Path, flag: str, name: str = "") -> Iterator[None]:
    """Lock the folder, or its file `name`. A folder made for the lock is removed if left empty."""
    path = folder / (f".{name}.lock" if name else LOCK)
    with _parents_of(path):
        lock = FileLock(path)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise InputError(
                f"another process is writing to {folder / name}. Wait for it, or choose another "
                f"{flag}."
            ) from None
        try:
            yield
        finally:
            with suppress(
                OSError
            ):  # before the release, or this might remove the next holder's lock
                path.unlink()
            lock.release()


@contextmanager
def staged_folder(folder: Path, last: str) -> Iterator[Staged]:
    """Yield a place for new files of a locked folder. `last` marks them as complete."""
    with _temporary(folder / STAGING) as temporary, explained_writing(folder):
        (staged := Staged(temporary / "new")).path.mkdir()
        yield staged
        follow_umask(staged.path)
        new = [path for path in sorted(staged.path.rglob("*")) if path.is_file()]
        moves: Moves = [(None, path) for path in staged.stale]
        moves += [(path, folder / path.relative_to(staged.path)) for path in new]
        _move(sorted(moves, key=lambda move: move[1] == folder / last), temporary)


@contextmanager
def staged_files(
    paths: Sequence[Path], overwrite: bool, is_a_table: bool = False
) -> Iterator[list[Path]]:
    """Lock the files, and yield a temporary path for each. A file left unwritten is removed."""
    with ExitStack() as stack:
        homes = []
        for path in paths:
            stack.enter_context(locked(path.parent, "--out", path.name))
            check_output_file(path, overwrite, is_a_table)
            homes.append(stack.enter_context(_temporary(path.with_name(f".{path.name}.partial"))))
        places = [home / path.name for home, path in zip(homes, paths, strict=True)]
        with explained_writing(paths[0]):
            yield places
            pairs = zip(places, paths, strict=True)
            _move([(new if new.exists() else None, path) for new, path in pairs][::-1], homes[0])


@contextmanager
def explained_writing(place: Path, kind: type[Exception] = OSError) -> Iterator[None]:
    """Turn a failed write into a message. Libraries that save weights raise another `kind`."""
    try:
        yield
    except kind as error:
        if isinstance(error, InputError):
            raise
        cause = getattr(error, "strerror", None) or first_line(error)
        raise InputError(
            f"{place} could not be written ({cause}). What was there is kept. Check the free "
            "space and the permissions, and repeat the command."
        ) from None


def sync(*paths: Path) -> None:
    """Wait until the files, or the names in the folders, are on the disk."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno != errno.EINVAL:  # some network file systems cannot sync a folder
                raise
        finally:
            os.close(descriptor)


def follow_umask(folder: Path) -> None:
    """Give the files of a new folder the usual mode. `safetensors` makes its own private."""
    mode = folder.stat().st_mode & 0o666
    for path in folder.rglob("*"):
        with suppress(PermissionError):  # a file system without modes
            path.chmod(path.stat().st_mode | mode)


def refuse_to_overwrite(path: Path, overwrite: bool) -> None:
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Write somewhere else, or pass --overwrite.")


def check_output_file(path: Path, overwrite: bool, is_a_table: bool = False) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    if path.suffix.lower() in (".csv", ".tsv") and not is_a_table:
        raise InputError(f"{path}: a table cannot hold this. Name a .jsonl, .jsonl.gz or .parquet.")
    refuse_to_overwrite(path, overwrite)


def _move(moves: Moves, temporary: Path) -> None:
    """Move the earlier files out and the new ones in. The marker leaves first and arrives last."""
    done: list[tuple[Path, Path]] = []
    places = dict.fromkeys(place for _, place in reversed(moves) if place.is_file())
    steps = [(place, temporary / f"earlier-{number}") for number, place in enumerate(places)]
    sync(*(new for new, _ in moves if new))
    try:
        for source, target in [*steps, *((new, place) for new, place in moves if new)]:
            target.parent.mkdir(parents=True, exist_ok=True)
            if target.is_dir():
                raise InputError(f"{target} is a folder, where a file belongs. Move it away.")
            shutil.move(source, target)
            done.append((source, target))
        sync(*{place.parent for new, place in moves if new})
    except BaseException:
        for source, target in reversed(done):
            shutil.move(target, source)
        raise
    finally:
        for folder in {place.parent for _, place in moves}:
            with suppress(OSError):
                folder.rmdir()


@contextmanager
def _temporary(folder: Path) -> Iterator[Path]:
    shutil.rmtree(folder, ignore_errors=True)  # left by a process that was killed
    with explained_writing(folder.parent):
        folder.mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _parents_of(path: Path) -> Iterator[None]:
    made = [folder for folder in path.parents if not folder.exists()]
    with explained_writing(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        with suppress(OSError):
            for folder in made:
                folder.rmdir()
