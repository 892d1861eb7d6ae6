"""Reads a catalogue's file, as spreadsheets and home-automation tools export it."""

import gc
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from feasible_mass.core import strict_json
from feasible_mass.core.catalog import Catalog, Entry
from feasible_mass.core.errors import InputError, located, notice_once, some_of
from feasible_mass.core.records import Json
from feasible_mass.data.csv_records import (
    CSV_SUFFIXES,
    Row,
    has_only_figures,
    heading_key,
    read_table,
    read_text,
    without_totals,
)
from feasible_mass.data.json_records import MAX_RECORD, json_or_literal, read_records

# Patterns of column headings, in snake case.
_VALUE, _ID_LIKE = "values?|ids?", r"(.*_|uu|gu|user|item)id|sku|code|key"
_NUMBERED = r"(e?s)?(_?\d+)?"
_NAME = f"(name|label|title){_NUMBERED}"
_ALIASES = f"(.+_)?(alias|synonym){_NUMBERED}|((friendly|display|full|short)_|nick)?{_NAME}"
_NAME_LIKE = f".+_{_NAME}"
_ALIAS_LIST = r"(.+_)?(aliases|synonyms|names)"
_NUMBER = re.compile(r"-?\d+([.,]\d+)?([eE]\+\d+)?")
_FULL_NAME = ("(first|given)_?name", "(last|family|sur)_?name")


def read_catalog(name: str, argument: str = "") -> Catalog:
    """Read a catalogue file. The `argument`'s name helps to find a table's value column."""
    path = Path(name).expanduser()
    if path.is_file() and path.stat().st_size > MAX_RECORD:
        raise InputError(f"{path} exceeds the limit of {MAX_RECORD >> 20} MiB. Split it by tool.")
    with _gc_paused():
        key = re.escape(heading_key(argument.rpartition(".")[2]))
        if path.suffix.lower() in CSV_SUFFIXES:
            known = f"{_VALUE}|{_ID_LIKE}|{_ALIASES}|{_NAME_LIKE}|{key}s?"
            entries = list(_table_entries(path, *_read_headed_table(path, known), key))
        else:
            entries = _json_entries(path, key)
        with located(str(path)):
            catalog = Catalog(entries)
    if shared := catalog.shared_names():
        listed = some_of(list(map(repr, shared)))
        notice_once(
            f"{path}: {len(shared)} names stand for several entries ({listed}). A call that uses "
            "one is reported as ambiguous."
        )
    return catalog


@contextmanager
def _gc_paused() -> Iterator[None]:
    """A large catalogue would trigger several full collections, which are slow with torch."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _json_entries(path: Path, key: str) -> list[Entry]:
    """Read a list of entries, of Home Assistant's states or entities, or of any flat objects."""
    listed = _json_in(path)
    while isinstance(listed, dict):  # such as {"result": [...]}
        inner = [v for k, v in listed.items() if v and isinstance(v, dict | list)]
        if not (listed := listed.get("entities") or (inner[0] if len(inner) == 1 else None)):
            raise InputError(f"{path}: a catalogue is a list of entries. Save that list alone.")
    if not isinstance(listed, list) or not all(isinstance(each, dict) for each in listed):
        return listed
    if all("entity_id" in each for each in listed):
        return list(map(_entity, listed))
    if any("value" in each and not each.keys() - {"value", "aliases"} for each in listed):
        return listed
    cells = (
        {k: v for k, v in each.items() if type(v) in (str, int, float, list)} for each in listed
    )
    rows = [
        (f"{path}: entry {number}", {k: _cell(v) for k, v in own.items() if _cell(v)})
        for number, own in enumerate(cells, 1)
    ]
    headings = {name: heading_key(name) for _, row in rows for name in row}
    if not any(re.fullmatch(f"{_VALUE}|{_ID_LIKE}|{key}s?", each) for each in headings.values()):
        if "name" not in headings:
            return listed  # `Catalog` says what an entry needs
        headings = {"name": "name"} | headings  # the first column has the values
    return list(_table_entries(path, headings, rows, key))


def _cell(value: Any) -> str:
    return value.strip() if isinstance(value, str) else strict_json.dumps(value)


def _entity(entity: Json) -> Entry:
    """An entity's own `id`, and those among its attributes, are not what a call names."""
    own = entity | (entity["attributes"] if isinstance(entity.get("attributes"), dict) else {})
    name = own.get("friendly_name") or own.get("name") or own.get("original_name")
    aliases = [name, *(own["aliases"] if isinstance(own.get("aliases"), list) else ())]
    return {"value": entity["entity_id"], "aliases": [a for a in aliases if a and str(a).strip()]}


def _json_in(path: Path) -> Any:
    if path.suffix.lower() in (".jsonl", ".ndjson", ".gz"):
        return [record for _, record in read_records(path)]
    text = read_text(path)
    try:
        json.loads(text)  # only its error gives the line
        return strict_json.loads(text)
    except (ValueError, RecursionError) as error:
        line, cause = getattr(error, "lineno", 1), getattr(error, "msg", error)
        raise InputError(
            f"{path}:{line}: not valid JSON ({cause}). Correct it, or rename a table to .csv."
        ) from None


def _table_entries(
    path: Path, headings: dict[str, str], rows: list[Row], key: str
) -> Iterator[Entry]:
    value, aliases, full_name = _columns(path, headings, key)
    is_numbered = 2 * sum(bool(_NUMBER.fullmatch(r.get(value, ""))) for _, r in rows) >= len(rows)

    def is_total(row: dict[str, str]) -> bool:
        """An entry may be named "Total", but then it has an id like the others."""
        if value not in row or (is_numbered and not _NUMBER.fullmatch(row[value])):
            return True
        is_last = row is rows[-1][1] and next(iter(row)) == value and len(headings) > 1
        return is_last and has_only_figures(row) and (len(row) > 1 or headings[value] != "value")

    rows = without_totals(rows, is_total)
    if "version" not in headings[value] + key:
        _restore_whole_numbers(path, rows, value)
    splitters = {
        heading: _splitter(path, heading, [row.get(heading, "") for _, row in rows])
        for heading in aliases
        if re.fullmatch(_ALIAS_LIST, headings[heading])
    }
    single = [heading for heading in aliases if heading not in splitters]
    for source, row in rows:
        if value not in row:
            raise InputError(f"{source}: its {value!r} is empty. Fill it in, or remove the row.")
        names = [row[each] for each in single if each in row]
        if full_name and all(map(row.get, full_name)):
            names.insert(0, " ".join(map(row.__getitem__, full_name)))
        for heading, splitter in splitters.items():
            names += _split_aliases(row.get(heading, ""), splitter)
        yield {"value": row[value], "aliases": names}


def _restore_whole_numbers(path: Path, rows: list[Row], heading: str) -> None:
    """Turn 1001.0 into 1001, unless the column has fractions. Refuse an id that has lost digits."""
    numbers = [(at, row) for at, row in rows if _NUMBER.fullmatch(row.get(heading, ""))]
    for source, row in numbers:
        if "E" in (cell := row[heading].upper()):
            raise InputError(f"{source}: the id {cell} has lost digits. Save its column as text.")
    whole = [re.fullmatch(r"(-?\d+)(\.0+|,00?)?", row[heading]) for _, row in numbers]
    for (_, row), found in zip(numbers, whole, strict=True) if all(whole) else ():
        if found and found[2]:
            row[heading] = found[1]
            notice_once(f"{path}: the ids under {heading!r} are read as whole numbers, without .0.")


def _read_headed_table(path: Path, known: str) -> tuple[dict[str, str], list[Row]]:
    """Return each heading with its snake-case form, and the rows.

    A line with a single cell may be a title or an entry. It is taken as the header only if no wider
    line qualifies, and it is the first line or says "value".
    """
    headings: dict[str, str] = {}
    lines = count()

    def is_header(is_wide: bool, cells: list[str]) -> bool:
        keys = {cell: heading_key(cell) for cell in cells if cell}
        fits = len(keys) > 1 if is_wide else not next(lines) or "value" in keys.values()
        if fits and any(re.fullmatch(known, key) for key in keys.values()):
            headings.update(keys)
        return bool(headings)

    wanted = 'a heading such as "value" or "id"'
    try:
        return headings, list(read_table(path, partial(is_header, True), wanted))
    except InputError:
        if headings:
            raise
    return headings, list(read_table(path, partial(is_header, False), wanted))


def _columns(path: Path, headings: dict[str, str], key: str) -> tuple[str, list[str], list[str]]:
    """Return the value column, the alias columns, and the first-name and last-name columns.

    Patterns are tried from the most explicit to the least. `key` is the argument's name.
    """

    def matching(pattern: str) -> list[str]:
        return [heading for heading, snake in headings.items() if re.fullmatch(pattern, snake)]

    ranked = _VALUE, key if key.endswith("id") else f"{key}_?id", f"{_ID_LIKE}|{key}s?"
    value, *rivals = next(filter(None, map(matching, ranked)), list(headings)[:1])
    if rivals:
        raise InputError(
            f"{path}: either {value!r} or {rivals[0]!r} may hold the values. Rename the right "
            'column to "value".'
        )
    others = [each for each in headings if each != value]
    full_name = [each for part in _FULL_NAME for each in matching(part)[:1]]
    likely = f"{_ALIASES}|{key}(s|_name)?", _NAME_LIKE, ".*" if len(others) == 1 else ""
    found = ([each for each in matching(pattern) if each != value] for pattern in likely)
    aliases = next(filter(None, found), [])
    if {headings[each] for each in (value, *others)} - {"value", "alias", "aliases"}:
        read = [repr(each) for each in others if each in aliases + full_name]
        unread = [repr(each) for each in others if repr(each) not in read]
        message = f"{path}: the values are under {value!r}."
        if read:
            message += f" Their aliases are under {some_of(read)}."
        if unread:
            message += f' Not read: {some_of(unread)}. To read a column, rename it to "alias".'
        notice_once(message)
    return value, aliases, full_name


def _splitter(path: Path, heading: str, cells: list[str]) -> re.Pattern[str]:
    """Return what separates a cell's aliases. Commas do only if the column has no other mark."""
    plain = "".join(cell for cell in cells if not cell.startswith("["))
    if "," in plain and not re.search(r"[|;\n]", plain):
        notice_once(f"{path}: {heading!r} is split at commas. If names contain commas, use |.")
        return re.compile(",")
    return re.compile(r"[|;\n]")


def _split_aliases(cell: str, splitter: re.Pattern[str]) -> list[str]:
    if cell.startswith("["):
        with suppress(InputError):
            if isinstance(listed := json_or_literal(cell, "aliases"), list):
                return listed
    return [name for name in splitter.split(cell) if name.strip()]
