"""Reads a catalogue from a JSON list or a table."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from feasible_mass.core import strict_json
from feasible_mass.core.catalog import Catalog, Entry
from feasible_mass.core.errors import InputError, located, some_of
from feasible_mass.core.notices import notice_once
from feasible_mass.data.csv_records import CSV_SUFFIXES, read_table
from feasible_mass.data.embedded import json_or_literal
from feasible_mass.data.json_records import MAX_RECORD, read_records

_VALUE = ("values?|ids?", r".+_id|sku|code|key")  # the first that some heading matches
_ALIASES = r"(.+_)?(alias|synonym|name|label|title)(e?s)?(_?\d+)?"
_SEVERAL = r"(.+_)?(aliases|synonyms|names)"


def read_catalog(name: str, argument: str = "") -> Catalog:
    path = Path(name).expanduser()
    if path.is_file() and path.stat().st_size > MAX_RECORD:
        raise InputError(f"{path} is past the limit of {MAX_RECORD >> 20} MiB. Split it by tool.")
    entries = list(_rows(path, argument)) if path.suffix.lower() in CSV_SUFFIXES else _listed(path)
    with located(str(path)):
        catalog = Catalog(entries)
    if shared := catalog.shared_names():
        listed = some_of(list(map(repr, shared)))
        notice_once(
            f"{path}: {len(shared)} names stand for several entries ({listed}). A call that uses "
            "one is reported as ambiguous."
        )
    return catalog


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
    own, headings = re.escape(_key(argument.rpartition(".")[2])) + "s?", {}

    def is_header(cells: list[str]) -> bool:
        nonlocal headings
        headings = {cell: _key(cell) for cell in cells if cell}
        known = "|".join((*_VALUE, _ALIASES, own))
        return any(re.fullmatch(known, key) for key in headings.values())

    rows = list(read_table(path, is_header, 'a heading such as "value" or "id"'))
    value, aliases = _columns(path, headings, own)
    splitters = {
        h: _splitter(path, h, [row.get(h, "") for _, row in rows])
        for h in aliases
        if re.fullmatch(_SEVERAL, headings[h])
    }
    for source, row in rows:
        if value not in row:
            raise InputError(f"{source}: its {value!r} is empty. Fill it in, or remove the row.")
        names = [row[each] for each in aliases if each in row and each not in splitters]
        for heading, splitter in splitters.items():
            names += _several(row.get(heading, ""), splitter)
        yield {"value": row[value], "aliases": names}


def _columns(path: Path, headings: dict[str, str], own: str) -> tuple[str, list[str]]:
    """Return the heading of the values, and those of the aliases."""

    def matching(pattern: str) -> list[str]:
        return [heading for heading, key in headings.items() if re.fullmatch(pattern, key)]

    value, *rivals = next(
        filter(None, map(matching, (*_VALUE[:1], own + "_id", _VALUE[1], own))), list(headings)[:1]
    )
    if rivals:
        raise InputError(
            f"{path}: either {value!r} or {rivals[0]!r} may hold the values. Head only that one "
            '"value".'
        )
    others = [each for each in headings if each != value]
    aliases = [each for each in matching(f"{_ALIASES}|{own}") if each != value] or others[:1] * (
        len(others) == 1
    )
    if {headings[each] for each in (value, *others)} - {"value", "alias", "aliases"}:
        unread = [repr(each) for each in others if each not in aliases]
        notice_once(
            f"{path}: the values are under {value!r}."
            + f" Their aliases are under {some_of(list(map(repr, aliases)))}." * bool(aliases)
            + f' Not read: {some_of(unread)}. To read one, head it "alias".' * bool(unread)
        )
    return value, aliases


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
