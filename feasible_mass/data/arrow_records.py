"""Reads the rows of a Parquet file, or of an Arrow file that `datasets` saved."""

from collections.abc import Callable, Iterator
from math import isnan
from pathlib import Path
from typing import Any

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


def _batches(path: Path) -> Iterator[pa.RecordBatch]:
    with path.open("rb") as file:
        if path.suffix == ".arrow":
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
