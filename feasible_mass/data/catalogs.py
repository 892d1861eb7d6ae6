"""Reads catalogues from a row or a request, and writes them into a row."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from feasible_mass.core.catalog import Catalog
from feasible_mass.core.errors import InputError, located
from feasible_mass.core.records import Json
from feasible_mass.core.strict_json import cached_by_value
from feasible_mass.data.json_records import decoded

CATALOGS_KEY = "catalogs"
_SAME_AS = "same_as"  # in a run folder, refers by hash to a catalogue in an earlier row


def read_catalogs(written: Any) -> dict[str, Catalog]:
    """Read the `catalogs` of a row or a request: lists of entries, by argument."""
    if not isinstance(written, Mapping):
        raise InputError('`catalogs` must be an object, such as {"argument": [its entries]}.')
    catalogs = {}
    for name, entries in written.items():
        with located(f"the catalogue of `{name}`"):
            if isinstance(entries, Catalog) or entries is None:  # Arrow fills in nulls
                catalog = entries
            else:
                catalog = _catalog_of(entries) if type(entries) is list else Catalog(entries)
        if catalog:
            catalogs[str(name)] = catalog
    return catalogs


def merged(standing: dict[str, Catalog], own: dict[str, Catalog]) -> dict[str, Catalog]:
    """Add a row's or request's own catalogues. Its `path` also overrides a standing `tool.path`."""
    endings = tuple(f".{name}" for name in own)
    return {name: each for name, each in standing.items() if not name.endswith(endings)} | own


@cached_by_value(64)
def _catalog_of(entries: list[Any]) -> Catalog:
    return Catalog(entries)


@dataclass
class RowCatalogs:
    """Reads the catalogues in a file's rows. Equal ones share one object."""

    _by_digest: dict[str, Catalog] = field(default_factory=dict)

    def read(self, written: Any) -> dict[str, Catalog]:
        if isinstance(written := decoded(written, CATALOGS_KEY) or {}, dict):
            written = {name: self._earlier(each) or each for name, each in written.items()}
        own = read_catalogs(written).items()
        return {name: self._by_digest.setdefault(each.digest, each) for name, each in own}

    def _earlier(self, entries: Any) -> Catalog | None:
        if not (isinstance(entries, dict) and _SAME_AS in entries):
            return None
        if not (catalog := self._by_digest.get(str(entries[_SAME_AS]))):
            raise InputError("its catalogue refers to an earlier row that is missing. Restore it.")
        return catalog


def catalogs_record(catalogs: dict[str, Catalog], seen: set[str]) -> Json:
    """Return a row's `catalogs`. One whose digest was `seen` in an earlier row is only named."""
    record: Json = {}
    for name, catalog in catalogs.items():
        record[name] = {_SAME_AS: catalog.digest} if catalog.digest in seen else catalog.entries()
        seen.add(catalog.digest)
    return record
