"""Reads and writes single files, and the typed models that are stored as JSON."""

import gzip
import io
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from hashlib import file_digest
from pathlib import Path
from typing import IO, Annotated, Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Json
from feasible_mass.core.staging import refuse_to_overwrite, sync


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
    """Yield a file to write, gzipped if its name says so. It appears only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    try:
        with partial.open("wb") as raw:
            packed = path.suffix.lower() == ".gz"
            stream: Any = gzip.GzipFile("", "wb", 6, raw, mtime=0) if packed else raw
            # A model can write half of a surrogate pair; backslashreplace spells it as JSON does.
            with io.TextIOWrapper(stream, "utf-8", "backslashreplace", "\n") as file:
                yield file
        sync(partial)
        partial.replace(path)
        sync(path.parent)
    finally:
        partial.unlink(missing_ok=True)


def check_output_folder(folder: Path, names: Iterable[str], overwrite: bool) -> None:
    """Check, before a long run, that `names` can be written into `folder`."""
    for name in names:
        refuse_to_overwrite(folder / name, overwrite)
    existing = next(place for place in (folder, *folder.absolute().parents) if place.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise InputError(f"{existing} is not a folder that can be written to. Choose another.")


T = TypeVar("T")
Omitted = Annotated[T | None, Field(exclude_if=lambda value: value is None)]  # not written if None
IfAny = Annotated[T, Field(exclude_if=lambda value: not value)]  # not written if empty


class Stored(BaseModel):
    """A stored JSON file. A field added later needs a default, so that older files still open."""

    model_config = ConfigDict(frozen=True, protected_namespaces=(), defer_build=True)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate(read_object(path))
        except ValidationError as error:
            raise InputError(
                f"{path}: its parts do not fit together ({first_problem(error)}). Restore the file."
            ) from None

    def write(self, path: Path) -> None:
        write_object(path, self.model_dump())

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


def first_problem(error: ValidationError) -> str:
    """Return the JSON path and the cause of the first validation error."""
    first = error.errors()[0]
    if first["type"] == "missing":
        return f"{_path(first['loc'][:-1])}: {first['loc'][-1]!r} is a required property"
    return f"{_path(first['loc'])}: {first['msg']}"


def _path(keys: tuple[int | str, ...]) -> str:
    return "$" + "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys)
