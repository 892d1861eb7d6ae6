"""Reads CSV and TSV as spreadsheets save them."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Json
from feasible_mass.data.json_records import MAX_RECORD

CSV_SUFFIXES = (".csv", ".tsv")
_SEPARATORS, _NO_SEPARATOR = "\t;,|", "\x1f"
_MOST_TITLE_LINES = 20
_PROMPTS = (
    *("prompt", "user_prompt", "user_message", "query", "question", "request", "utterance"),
    *("input", "text", "message", "prompts", "user"),
)
_NAMES = {"system_prompt": "system", "system_message": "system"}
Row = tuple[str, dict[str, str]]  # "file:line", and the cells that hold something by their heading


def read_table(path: Path, is_header: Callable[[list[str]], bool], wanted: str) -> Iterator[Row]:
    """Yield the rows under the first line that `is_header`, which also shows the separator."""
    try:
        raw = path.read_bytes()
        text = raw.decode(json.detect_encoding(raw))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give the path of a table.") from None
    except UnicodeError:
        raise InputError(f"{path}: not a table in UTF-8. Save it as CSV UTF-8.") from None
    lines = io.StringIO(text, newline=None)
    for titles, line in enumerate(islice(lines, _MOST_TITLE_LINES), 1):  # noqa: B007
        separator = max((_NO_SEPARATOR, *_SEPARATORS), key=lambda each: len(_cells(line, each)))
        if any(header := _cells(line, separator)) and line[:4] != "sep=" and is_header(header):
            break
    else:
        raise InputError(f"{path}: no line at its top is a header. Put {wanted} in the first.")
    if twice := next((name for name in header if name and header.count(name) > 1), None):
        raise InputError(f"{path}:{titles}: two columns are headed {twice!r}. Rename one.")
    csv.field_size_limit(MAX_RECORD)
    body = ["\n" if line.strip() == "```" else line for line in lines]  # as copied from a chat
    quoting: Any = (
        csv.QUOTE_NONE if separator == "\t" and not _is_quoted(body) else csv.QUOTE_MINIMAL
    )
    rows = csv.reader(
        body, delimiter=separator, strict=True, skipinitialspace=True, quoting=quoting
    )
    file, repeated = str(path), {name: name for name in header if name}
    while True:
        source = f"{file}:{titles + rows.line_num + 1}"
        try:
            if (cells := next(rows, None)) is None:
                return
        except csv.Error:
            raise InputError(
                f"{source}: its quotes do not pair up. Put the whole cell in quotes, and double "
                "each quote inside it."
            ) from None
        if len(cells) > len(header) or len(repeated) < len(header):
            _refuse_stray_cells(source, header, cells, separator)
        row = {k: v for k, v in zip(header, map(str.strip, cells), strict=False) if k and v}
        if row and row != repeated:
            yield source, row


def _is_quoted(tab_separated: list[str]) -> bool:
    """Spreadsheets quote a TSV's cells, and other programs leave a quote as it is."""
    try:
        return all(True for _ in csv.reader(tab_separated, delimiter="\t", strict=True))
    except csv.Error:
        return False


def _refuse_stray_cells(source: str, header: list[str], cells: list[str], separator: str) -> None:
    stray = (c for name, c in zip_longest(header, cells) if c and c.strip() and not name)
    if cell := next((c for c in stray if not (c == cells[0] and c.isdecimal())), None):
        raise InputError(
            f"{source}: {cell!r} stands under no heading. Head its column, or quote a value that "
            f"holds {separator!r}."
        )


def _cells(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def read_prompts(path: Path) -> Iterator[tuple[str, Json]]:
    """Yield each row as a record, whose `prompt` is the first column with such a heading."""
    prompt, is_empty = "", True

    def is_header(cells: list[str]) -> bool:
        nonlocal prompt
        prompt = next((name for name in _PROMPTS if name in map(_key, cells)), "")
        return bool(prompt) or {"id", "output"} <= set(map(_key, cells))

    for source, row in read_table(path, is_header, 'a heading such as "prompt"'):
        names, is_empty = _NAMES | {prompt: "prompt"}, False
        yield source, {"prompt": ""} | {names.get(_key(k), _key(k)): v for k, v in row.items()}
    if is_empty:
        raise InputError(f"{path}: it holds no rows under its header. Add some.")


def _key(heading: str) -> str:
    return re.sub(r"[\s-]+", "_", heading.lower())
