"""The files that the commands write: whole or not at all, and never over another unasked."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from hashlib import file_digest
from pathlib import Path
from typing import IO

from filelock import FileLock, Timeout

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Json


def write_text(path: Path, text: str) -> None:
    with writing(path) as file:
        file.write(text)


def write_object(path: Path, value: Mapping[str, object]) -> None:
    write_text(path, strict_json.dumps(value, indent=2) + "\n")


def read_object(path: Path) -> Json:
    try:
        if isinstance(value := strict_json.loads(path.read_text(encoding="utf-8-sig")), dict):
            return value
        cause = "it is not an object"
    except ValueError as error:
        cause = str(error)
    raise InputError(f"{path}: not the JSON that was written there ({cause}). Restore the file.")


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def write_records(path: Path, records: Iterable[Mapping[str, object]]) -> None:
    with writing(path) as file:
        file.writelines(strict_json.dumps(record) + "\n" for record in records)


@contextmanager
def writing(path: Path) -> Iterator[IO[str]]:
    """Yield a file to write. It appears only when the block ends without an error."""
    made = [folder for folder in path.parents if not folder.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    try:
        # A model can write half of a surrogate pair; backslashreplace spells it as JSON does.
        with partial.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
            yield file
        partial.replace(path)
    except BaseException:
        with suppress(OSError):
            partial.unlink(missing_ok=True)
            for folder in made:
                folder.rmdir()
        raise


@contextmanager
def locked(folder: Path, lock_name: str, flag: str) -> Iterator[None]:
    """Hold the folder's lock. A folder that this made is removed again if it stays empty."""
    path = folder / lock_name
    made = [place for place in path.parents if not place.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"another process is writing to {folder}. Wait for it, or choose another {flag}."
        ) from None
    try:
        yield
    finally:
        lock.release()
        with suppress(OSError):
            path.unlink(missing_ok=True)
            for place in made:
                place.rmdir()


def _refuse_to_overwrite(path: Path, overwrite: bool) -> None:
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Write somewhere else, or pass --overwrite.")


def check_output_file(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    _refuse_to_overwrite(path, overwrite)


def check_output_folder(folder: Path, names: Iterable[str], overwrite: bool) -> None:
    """Find out before a long run that it could not write `names` into `folder`."""
    for name in names:
        _refuse_to_overwrite(folder / name, overwrite)
    existing = next(place for place in (folder, *folder.absolute().parents) if place.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise InputError(f"{existing} is not a folder that can be written to. Choose another.")
