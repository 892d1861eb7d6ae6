"""The `catalogs` of a row or a request, to and from their lists."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from feasible_mass.core.catalog import Catalog
from feasible_mass.core.errors import InputError, located
from feasible_mass.core.records import Json
from feasible_mass.core.strict_json import cached_by_value
from feasible_mass.data.embedded import decoded

CATALOGS_KEY = "catalogs"
_EARLIER = "same_as"  # in a run folder, where a list stands only in the first row that has it


def read_catalogs(written: Any) -> dict[str, Catalog]:
    if not isinstance(written, Mapping):
        raise InputError('`catalogs` is no object. Write it as {"argument": [its entries]}.')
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
    """A row's or a request's own `path` also takes the place of a standing `tool.path`."""
    endings = tuple(f".{name}" for name in own)
    return {name: each for name, each in standing.items() if not name.endswith(endings)} | own


@cached_by_value(64)
def _catalog_of(entries: list[Any]) -> Catalog:
    return Catalog(entries)


@dataclass
class RowCatalogs:
    """Reads the rows' own catalogues. Equal ones are held once."""

    _by_digest: dict[str, Catalog] = field(default_factory=dict)

    def read(self, written: Any) -> dict[str, Catalog]:
        if isinstance(written := decoded(written, CATALOGS_KEY) or {}, dict):
            written = {name: self._earlier(each) or each for name, each in written.items()}
        own = read_catalogs(written).items()
        return {name: self._by_digest.setdefault(each.digest, each) for name, each in own}

    def _earlier(self, entries: Any) -> Catalog | None:
        if not (isinstance(entries, dict) and _EARLIER in entries):
            return None
        if not (catalog := self._by_digest.get(str(entries[_EARLIER]))):
            raise InputError("its catalogue is that of an earlier row, which is gone. Restore it.")
        return catalog


def each_listed_once(rows: Iterable[tuple[Json, dict[str, Catalog]]]) -> Iterator[Json]:
    """Yield each record with its catalogues, of which one that was listed before is only named."""
    seen: set[str] = set()
    for record, catalogs in rows:
        written: Json = {}
        for name, catalog in catalogs.items():
            written[name] = (
                {_EARLIER: catalog.digest} if catalog.digest in seen else catalog.entries()
            )
            seen.add(catalog.digest)
        yield record | {CATALOGS_KEY: written} if written else record
