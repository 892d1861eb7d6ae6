"""Reads a catalogue from a JSON list or a table."""

import gc
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path

from feasible_mass.core import strict_json
from feasible_mass.core.catalog import Catalog, Entry
from feasible_mass.core.errors import InputError, located, notice_once, some_of
from feasible_mass.data.csv_records import CSV_SUFFIXES, Row, read_table
from feasible_mass.data.embedded import json_or_literal
from feasible_mass.data.json_records import MAX_RECORD, read_records

_VALUE, _SOME_ID = "values?|ids?", r"(.*_|uu|gu|user|item)id|sku|code|key"
_NUMBERED = r"(e?s)?(_?\d+)?"
_NAME = f"(name|label|title){_NUMBERED}"
_ALIASES = f"(.+_)?(alias|synonym){_NUMBERED}|((friendly|display|full|short)_|nick)?{_NAME}"
_SOME_NAME = f".+_{_NAME}"
_SEVERAL = r"(.+_)?(aliases|synonyms|names)"
_FULL_NAME = ("(first|given)_?name", "(last|family|sur)_?name")


def read_catalog(name: str, argument: str = "") -> Catalog:
    path = Path(name).expanduser()
    if path.is_file() and path.stat().st_size > MAX_RECORD:
        raise InputError(f"{path} is past the limit of {MAX_RECORD >> 20} MiB. Split it by tool.")
    with _without_collecting():
        is_a_table = path.suffix.lower() in CSV_SUFFIXES
        entries = list(_rows(path, argument)) if is_a_table else _listed(path)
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
def _without_collecting() -> Iterator[None]:
    """So many new objects would have the collector go over all of torch's several times."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _listed(path: Path) -> list[Entry]:
    if path.suffix.lower() in (".jsonl", ".ndjson", ".gz"):
        return [record for _, record in read_records(path)]
    try:
        raw = path.read_bytes()
        text = raw.decode(json.detect_encoding(raw))
        json.loads(text)  # its error has the line
        return strict_json.loads(text)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give a JSON list or a CSV.") from None
    except UnicodeError:
        raise InputError(f"{path}: not UTF-8 text. Save it as JSON or CSV in UTF-8.") from None
    except (ValueError, RecursionError) as error:
        line, cause = getattr(error, "lineno", 1), getattr(error, "msg", error)
        raise InputError(
            f"{path}:{line}: not valid JSON ({cause}). Correct it, or name a table .csv."
        ) from None


def _rows(path: Path, argument: str) -> Iterator[Entry]:
    own = re.escape(_key(argument.rpartition(".")[2]))
    headings, rows = _table(path, f"{_VALUE}|{_SOME_ID}|{_ALIASES}|{_SOME_NAME}|{own}s?")
    value, aliases, full_name = _columns(path, headings, own)
    splitters = {
        heading: _splitter(path, heading, [row.get(heading, "") for _, row in rows])
        for heading in aliases
        if re.fullmatch(_SEVERAL, headings[heading])
    }
    single = [heading for heading in aliases if heading not in splitters]
    for source, row in rows:
        if value not in row:
            raise InputError(f"{source}: its {value!r} is empty. Fill it in, or remove the row.")
        names = [row[each] for each in single if each in row]
        if full_name and all(map(row.get, full_name)):
            names.insert(0, " ".join(map(row.__getitem__, full_name)))
        for heading, splitter in splitters.items():
            names += _several(row.get(heading, ""), splitter)
        yield {"value": row[value], "aliases": names}


def _table(path: Path, known: str) -> tuple[dict[str, str], list[Row]]:
    """Return the headings with their keys, and the rows. One cell alone may be a title or an
    entry, so it is the header only on the first line, and where no wider line is."""
    headings: dict[str, str] = {}
    lines = count()

    def is_header(is_wide: bool, cells: list[str]) -> bool:
        keys = {cell: _key(cell) for cell in cells if cell}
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


def _columns(path: Path, headings: dict[str, str], own: str) -> tuple[str, list[str], list[str]]:
    """Return the heading of the values, those of the aliases, and the two of a person's name."""

    def matching(pattern: str) -> list[str]:
        return [heading for heading, key in headings.items() if re.fullmatch(pattern, key)]

    ranked = _VALUE, own if own.endswith("id") else f"{own}_?id", f"{_SOME_ID}|{own}s?"
    value, *rivals = next(filter(None, map(matching, ranked)), list(headings)[:1])
    if rivals:
        raise InputError(
            f"{path}: either {value!r} or {rivals[0]!r} may hold the values. Head only that one "
            '"value".'
        )
    others = [each for each in headings if each != value]
    full_name = [each for part in _FULL_NAME for each in matching(part)[:1]]
    likely = f"{_ALIASES}|{own}(s|_name)?", _SOME_NAME, ".*" if len(others) == 1 else ""
    found = ([each for each in matching(pattern) if each != value] for pattern in likely)
    aliases = next(filter(None, found), [])
    if {headings[each] for each in (value, *others)} - {"value", "alias", "aliases"}:
        read = [repr(each) for each in others if each in aliases + full_name]
        unread = [repr(each) for each in others if repr(each) not in read]
        notice_once(
            f"{path}: the values are under {value!r}."
            + f" Their aliases are under {some_of(read)}." * bool(read)
            + f' Not read: {some_of(unread)}. To read one, head it "alias".' * bool(unread)
        )
    return value, aliases, full_name


def _splitter(path: Path, heading: str, cells: list[str]) -> re.Pattern[str]:
    """A comma parts the aliases only in a column that has no other separator."""
    plain = "".join(cell for cell in cells if not cell.startswith("["))
    if "," in plain and not re.search(r"[|;\n]", plain):
        notice_once(f"{path}: commas part the {heading!r}. Where a name holds one, use | instead.")
        return re.compile(",")
    return re.compile(r"[|;\n]")


def _several(cell: str, splitter: re.Pattern[str]) -> list[str]:
    if cell.startswith("["):
        with suppress(InputError):
            if isinstance(listed := json_or_literal(cell, "aliases"), list):
                return listed
    return [name for name in splitter.split(cell) if name.strip()]


def _key(heading: str) -> str:
    return re.sub(r"[\s-]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", heading).lower())
