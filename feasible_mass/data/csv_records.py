"""Reads CSV and TSV as spreadsheets save them.

A table is UTF-8 or UTF-16, separated by commas, semicolons, tabs or bars, and may have up to 19
title lines above its header. An ambiguous table is an error, never a guess.
"""

import csv
import io
import json
import re
from collections.abc import Callable, Collection, Iterator
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any
from unicodedata import normalize

from feasible_mass.core.errors import InputError, notice_once
from feasible_mass.core.records import Json
from feasible_mass.data.json_records import MAX_RECORD, packed_conversation

CSV_SUFFIXES = (".csv", ".tsv")
_SEPARATORS, _NO_SEPARATOR = "\t;,|", "\x1f"
_LINES_SEARCHED_FOR_HEADER = 20
REQUESTS = (
    *("prompt", "user_prompt", "user_message", "query", "question", "request", "utterance"),
    *("input", "text", "message", "prompts", "user"),
    *("user_query", "user_request", "user_input", "instruction", "sentence", "requests"),
)
ARGUMENTS = (
    *("arguments", "args", "parameters", "params", "tool_arguments", "tool_args", "tool_input"),
    *("function_arguments", "function_args", "arguments_json", "tool_parameters"),
)
CALLS = (
    *("calls", "tool_calls", "tool_call", "call", "function_call", "function_calls"),
    *("tool", "tool_name", "function", "function_name"),
)
_TOTAL = re.compile(
    r"((grand |sub-?)?totals?|sum|summe|gesamt)\b[\d\W]*(\d+ \w+\)?)?", re.IGNORECASE
)
_FORMULA = re.compile(r"'*\s*[=+@-]")
_RENAMED = {"system_prompt": "system", "system_message": "system"}
Row = tuple[str, dict[str, str]]  # ("file:line", the non-empty cells by heading)


def read_text(path: Path) -> str:
    try:
        raw = path.read_bytes()
        return raw.decode(json.detect_encoding(raw))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None
    except UnicodeError:
        raise InputError(f"{path}: not UTF-8 text. Save it as CSV UTF-8, or as JSON.") from None


def read_table(path: Path, is_header: Callable[[list[str]], bool], wanted: str) -> Iterator[Row]:
    """Yield the rows below the first line that `is_header` accepts. That line decides the
    separator. `wanted` describes the header in the error message.
    """
    lines = io.StringIO(read_text(path), newline=None)
    for header_line, line in enumerate(islice(lines, _LINES_SEARCHED_FOR_HEADER), 1):  # noqa: B007
        separator = max((_NO_SEPARATOR, *_SEPARATORS), key=lambda each: len(_cells(line, each)))
        if any(header := _cells(line, separator)) and line[:4] != "sep=" and is_header(header):
            break
    else:
        raise InputError(f"{path}: no header was found. Put {wanted} in the first line.")
    if twice := next((name for name in header if name and header.count(name) > 1), None):
        raise InputError(f"{path}:{header_line}: two columns are named {twice!r}. Rename one.")
    csv.field_size_limit(MAX_RECORD)
    body = ["\n" if line.strip() == "```" else line for line in lines]  # a Markdown fence
    quoting: Any = csv.QUOTE_MINIMAL
    if separator == "\t" and not _is_quoted(body):
        quoting = csv.QUOTE_NONE
    rows = csv.reader(
        body, delimiter=separator, strict=True, skipinitialspace=True, quoting=quoting
    )
    header_row = {name: name for name in header if name}
    while True:
        source = f"{path}:{header_line + rows.line_num + 1}"
        try:
            if (cells := next(rows, None)) is None:
                return
        except csv.Error:
            raise InputError(
                f"{source}: its quotes do not pair up. Put the whole cell in quotes, and double "
                "each quote inside it."
            ) from None
        if len(cells) > len(header) or len(header_row) < len(header):
            _refuse_stray_cells(source, header, cells, separator)
        row = {k: v for k, v in zip(header, map(str.strip, cells), strict=False) if k and v}
        if row and row != header_row:
            yield source, row


def without_totals(rows: list[Row], is_total: Callable[[dict[str, str]], bool]) -> list[Row]:
    """Leave out total rows. `is_total` judges each row that begins with such a word."""
    kept = []
    for source, row in rows:
        if _TOTAL.fullmatch(label := next(iter(row.values()), "")) and is_total(row):
            notice_once(f"{source}: {label!r} is a total row, and is not read.")
        else:
            kept.append((source, row))
    return kept


def without_last_total(rows: list[Row]) -> list[Row]:
    """Leave out a last row that sums up the others."""
    return without_totals(rows, lambda row: row is rows[-1][1] and has_only_figures(row))


def has_only_figures(row: dict[str, str]) -> bool:
    """Return whether each cell after the first begins with a number, as in "7 items" or "$7"."""
    return all(re.match(r"\W*\d", cell) for cell in list(row.values())[1:])


def _is_quoted(tab_separated: list[str]) -> bool:
    """Return whether a TSV's quotes pair up. Spreadsheets quote cells, other programs do not."""
    try:
        return all(True for _ in csv.reader(tab_separated, delimiter="\t", strict=True))
    except csv.Error:
        return False


def _refuse_stray_cells(source: str, header: list[str], cells: list[str], separator: str) -> None:
    """Raise on a cell that has no heading, except for the row index that pandas writes."""
    stray = (c for name, c in zip_longest(header, cells) if c and c.strip() and not name)
    if cell := next((c for c in stray if not (c == cells[0] and c.isdecimal())), None):
        raise InputError(
            f"{source}: {cell!r} is in a column with no heading. Name the column, or quote the "
            f"value that contains {separator!r}."
        )


def _cells(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def read_prompts(path: Path, named: Collection[str] = ()) -> Iterator[tuple[str, Json]]:
    """Yield each row as a record. `named` are the headings that `--columns` names. In a plain
    table of requests, the first of `REQUESTS` is the row's `prompt`."""
    wanted, keys, is_empty = set(map(heading_key, named)), list[str](), True

    def is_header(cells: list[str]) -> bool:
        keys[:] = map(heading_key, cells)
        return not wanted.union(REQUESTS).isdisjoint(keys) or {"id", "output"} <= {*keys}

    wanted_heading = 'a heading such as "prompt", or one that --columns names,'
    rows = list(read_table(path, is_header, wanted_heading))
    if rows and {"checked", "withheld"} <= {*keys}:
        rows = _reviewed(path, rows)
    for source, row in without_last_total(rows) if len(keys) > 1 else rows:
        # In these columns an empty cell means something else than an absent one.
        blank = dict.fromkeys(sorted({*keys} & {*ARGUMENTS, *CALLS, *wanted}), "")
        cells, is_empty = blank | {heading_key(key): value for key, value in row.items()}, False
        names = {old: new for old, new in _RENAMED.items() if old not in wanted}
        prompt = next((name for name in REQUESTS if name in keys), "")
        is_a_trace = prompt == "input" and packed_conversation(cells.get("input", ""))
        if not (blank or is_a_trace or {"instruction", "input"} <= {*keys}):
            names[prompt], cells = "prompt", {prompt: ""} | cells
        elif prompt and not cells.keys() & {*REQUESTS, *wanted}:
            cells[prompt] = ""
        yield source, {names.get(key, key): value for key, value in cells.items()}
    if is_empty:
        raise InputError(f"{path}: there are no rows below the header. Add some.")


def _reviewed(path: Path, rows: list[Row]) -> list[Row]:
    """Return the rows of a table from `review` that are marked as checked, without the quotes of
    `no_formula`. The others hold only the model's own guess."""
    kept = []
    for source, row in rows:
        mark = next((cell for key, cell in row.items() if heading_key(key) == "checked"), "no")
        if mark.lower() not in ("no", "n", "false", "0"):
            cells = {k: v.removeprefix("'") if _FORMULA.match(v) else v for k, v in row.items()}
            kept.append((source, cells))
    if not kept:
        raise InputError(
            f"{path}: no row is checked. Write yes under `checked` where one is right."
        )
    if unchecked := len(rows) - len(kept):
        notice_once(f"{path}: {unchecked} rows are not marked as checked, and are not read.")
    return kept


def no_formula(cell: str) -> str:
    """Quote a cell that begins like a formula, which a spreadsheet would run."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def heading_key(heading: str) -> str:
    """Return a heading or a key in snake case."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", normalize("NFKC", heading)).lower()
    return re.sub(r"[\s()-]+", "_", words).strip("_.")
