"""Records in and out of JSON files, each with its line."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from feasible_mass import strict_json
from feasible_mass.errors import InputError
from feasible_mass.records import Json

_SPACE = re.compile(r"\s*")
_SEPARATOR = re.compile(r"\s*,?[\s\ufeff]*")  # files joined with `cat` keep their byte-order marks


def read_records(path: Path) -> Iterator[tuple[str, Json]]:
    """Yield ("file:line", object) from JSON Lines, indented objects or one JSON array."""
    text = _read_text(path)
    position, end = _skip(_SPACE, text, 0), len(text.rstrip())
    if text.startswith("[", position):
        if not text.endswith("]", 0, end):
            raise InputError(f"{path}: the array is never closed. Is the file cut short?")
        position, end = _skip(_SPACE, text, position + 1), end - 1
    if position >= end:
        raise InputError(f"{path}: the file holds no records. Give one JSON object a line.")
    line, counted = 1, 0
    while position < end:
        line, counted = line + text.count("\n", counted, position), position
        try:
            record, position = strict_json.decode_at(text, position)
        except ValueError as error:
            raise InputError(
                f"{path}:{line}: this record is not valid JSON ({error}). Fix or remove it."
            ) from None
        if not isinstance(record, dict):
            raise InputError(f"{path}:{line}: not a JSON object. Give one object a line.")
        yield f"{path}:{line}", record
        position = _skip(_SEPARATOR, text, position)


def _skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return match.end() if match else position


def _read_text(path: Path) -> str:
    try:
        raw = path.read_bytes()
        return raw.decode(json.detect_encoding(raw))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give the path of a JSON file.") from None
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: not UTF-8 text. Save it as JSON in UTF-8.") from None


def write_text(path: Path, text: str) -> None:
    _write_pieces(path, [text])


def write_records(path: Path, records: Iterable[Json]) -> None:
    _write_pieces(path, (strict_json.dumps(record) + "\n" for record in records))


def _write_pieces(path: Path, pieces: Iterable[str]) -> None:
    """The file appears whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    # A model can write half of a surrogate pair; backslashreplace spells it as JSON does.
    with partial.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
        file.writelines(pieces)
    partial.replace(path)


def refuse_to_overwrite(path: Path, overwrite: bool) -> None:
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Write somewhere else, or pass --overwrite.")


def check_output_folder(folder: Path, names: Iterable[str], overwrite: bool) -> None:
    """Find out before a long run that it could not write `names` into `folder`."""
    for name in names:
        refuse_to_overwrite(folder / name, overwrite)
    existing = next(place for place in (folder, *folder.absolute().parents) if place.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise InputError(f"{existing} is not a folder that can be written to. Choose another.")
