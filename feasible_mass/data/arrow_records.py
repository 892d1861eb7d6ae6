"""Reads the rows of a Parquet file, or of an Arrow file that `datasets` saved."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from math import isnan
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
from pyarrow import parquet

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError, first_line
from feasible_mass.core.records import Json

_BATCH_ROWS = 256


def read_rows(path: Path) -> Iterator[tuple[str, Json]]:
    """Yield ("file:row", object), counting from 1."""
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


def may_be_padded(path: Path) -> bool:
    """Say whether objects are stored as structs, in which Arrow fills absent keys with null."""
    with suppress(pa.ArrowException, OSError, StopIteration):  # `read_rows` says what is wrong
        return any("struct<" in str(kind) for kind in next(_batches(path)).schema.types)
    return False


def write_rows(path: Path, lines: IO[str]) -> None:
    """Write JSON Lines as a table. What is no string stays JSON, so that no value changes."""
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


def _batches(path: Path) -> Iterator[pa.RecordBatch]:
    with path.open("rb") as file:
        if path.suffix.lower() == ".arrow":
            yield from pa.ipc.open_stream(file)
        else:
            yield from parquet.ParquetFile(file).iter_batches(_BATCH_ROWS)


def _json_decoder(kind: pa.DataType) -> Callable[[Any], Any] | None:
    """Return a function that parses Arrow's JSON type at any depth, or None if `kind` has none."""
    if isinstance(kind, pa.JsonType):
        return lambda text: text and strict_json.loads(text)
    if pa.types.is_struct(kind):
        fields = {each.name: inner for each in kind if (inner := _json_decoder(each.type))}
        if fields:
            return lambda row: row and row | {k: inner(row[k]) for k, inner in fields.items()}
    if isinstance(kind, pa.ListType | pa.LargeListType) and (
        item := _json_decoder(kind.value_type)
    ):
        return lambda items: items and list(map(item, items))
    return None
