"""Reads and writes records in the format that a file's name implies: JSON, CSV, Parquet or Arrow.

pyarrow is slow to import, so it is loaded only for the files that need it.
"""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from math import isnan
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError, first_line
from feasible_mass.core.files import writing
from feasible_mass.core.records import Json
from feasible_mass.data.csv_records import CSV_SUFFIXES, read_prompts
from feasible_mass.data.json_records import OnUnreadable, read_records

ARROW_SUFFIXES = (".parquet", ".pq", ".arrow")
_BATCH_ROWS = 256


def records_of(
    path: Path, skip: OnUnreadable | None = None, headings: Collection[str] = ()
) -> Iterator[tuple[str, Json]]:
    """Yield ("file:line", record). In Parquet and Arrow, rows are counted from 1. A CSV's
    header may be found by one of `headings`."""
    if path.suffix.lower() in ARROW_SUFFIXES:
        return _read_arrow(path)
    return (
        read_prompts(path, headings)
        if path.suffix.lower() in CSV_SUFFIXES
        else read_records(path, skip)
    )


@contextmanager
def writing_lines(path: Path) -> Iterator[IO[str]]:
    """Yield a file for JSON Lines, which is saved as gzip, Parquet or Arrow if the name says so."""
    if path.suffix.lower() not in ARROW_SUFFIXES:
        with writing(path) as file:
            yield file
        return
    with TemporaryFile("w+", encoding="utf-8", errors="backslashreplace", dir=path.parent) as lines:
        yield lines
        lines.seek(0)
        _write_arrow(path, lines)


def write_data(path: Path, records: Iterable[Mapping[str, object]]) -> None:
    with writing_lines(path) as file:
        file.writelines(strict_json.dumps(record) + "\n" for record in records)


def beside(path: Path, what: str) -> Path:
    """Return `NAME.what.jsonl` for `NAME.jsonl`, `NAME.jsonl.gz` or `NAME.parquet`."""
    stem = Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem
    return path.with_name(f"{stem}.{what}.jsonl")


def is_padded_file(path: Path) -> bool:
    """Return whether the file stores objects as Arrow structs, where absent keys become null."""
    if path.suffix.lower() in ARROW_SUFFIXES:
        import pyarrow as pa

        with suppress(pa.ArrowException, OSError, StopIteration):  # reported when it is read
            return any("struct<" in str(kind) for kind in next(_batches(path)).schema.types)
    return False


def _read_arrow(path: Path) -> Iterator[tuple[str, Json]]:
    import pyarrow as pa

    number = 0
    try:
        for batch in _batches(path):
            decode = _json_decoder(pa.struct(batch.schema))
            for row in batch.to_pylist(maps_as_pydicts="strict"):
                number += 1
                row = decode(row) if decode else row
                # pandas writes NaN for a cell that is absent.
                absent = [k for k, v in row.items() if isinstance(v, float) and isnan(v)]
                yield f"{path}:{number}", row | dict.fromkeys(absent)
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        raise InputError(
            f"{path}: not readable as {path.suffix[1:]} ({first_line(error)}). Export it again."
        ) from None
    if not number:
        raise InputError(f"{path}: the file holds no records. Export it again.")


def _write_arrow(path: Path, lines: IO[str]) -> None:
    """Write JSON Lines as a table. Non-string columns stay JSON, since Arrow turns 1 into 1.0."""
    import pyarrow as pa
    from pyarrow import parquet

    is_text: dict[str, bool] = {}
    for line in lines:
        for key, value in json.loads(line).items():
            is_text[key] = is_text.get(key, True) and isinstance(value, str | None)
    schema = pa.schema({key: pa.string() if text else pa.json_() for key, text in is_text.items()})
    lines.seek(0)
    new = pa.ipc.new_stream if path.suffix.lower() == ".arrow" else parquet.ParquetWriter
    with path.open("wb") as file, new(file, schema) as writer:
        while rows := list(map(json.loads, islice(lines, _BATCH_ROWS))):
            columns = {
                key: [row.get(key) if text else strict_json.dumps(row.get(key)) for row in rows]
                for key, text in is_text.items()
            }
            writer.write_table(pa.table(columns).cast(schema))


def _batches(path: Path) -> Iterator[Any]:
    from pyarrow import ipc, parquet

    with path.open("rb") as file:
        if path.suffix.lower() == ".arrow":
            yield from ipc.open_stream(file)
        else:
            yield from parquet.ParquetFile(file).iter_batches(_BATCH_ROWS)


def _json_decoder(kind: Any) -> Callable[[Any], Any] | None:
    """Return a function that parses Arrow's JSON type at any depth, or None if `kind` has none."""
    import pyarrow as pa

    if isinstance(kind, pa.JsonType):
        return lambda text: text and strict_json.loads(text)
    if isinstance(kind, pa.StructType):
        if fields := {each.name: inner for each in kind if (inner := _json_decoder(each.type))}:
            return lambda row: row and row | {k: inner(row[k]) for k, inner in fields.items()}
    elif isinstance(kind, pa.ListType | pa.LargeListType):
        item = _json_decoder(kind.value_type)
        return item and (lambda items: items and list(map(item, items)))
    return None
