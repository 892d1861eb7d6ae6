"""Writes records in the format that a file's name asks for."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from feasible_mass.core import strict_json
from feasible_mass.core.files import writing
from feasible_mass.data.sources import is_arrow


@contextmanager
def writing_lines(path: Path) -> Iterator[IO[str]]:
    """Yield a file for JSON Lines, which become gzip, Parquet or Arrow if the name says so."""
    if not is_arrow(path):
        with writing(path) as file:
            yield file
        return
    from feasible_mass.data.arrow_records import write_rows

    with TemporaryFile("w+", encoding="utf-8", errors="backslashreplace", dir=path.parent) as lines:
        yield lines
        lines.seek(0)
        write_rows(path, lines)


def write_data(path: Path, records: Iterable[Mapping[str, object]]) -> None:
    with writing_lines(path) as file:
        file.writelines(strict_json.dumps(record) + "\n" for record in records)


def beside(path: Path, what: str) -> Path:
    """Return `NAME.what.jsonl` for `NAME.jsonl`, `NAME.jsonl.gz` or `NAME.parquet`."""
    stem = Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem
    return path.with_name(f"{stem}.{what}.jsonl")
