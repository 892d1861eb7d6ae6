"""The catalogues that a caller gives. A file is read again whenever it changes."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from threading import Lock

from feasible_mass.core.catalog import Catalog, Entry
from feasible_mass.core.errors import InputError, notice, notice_once
from feasible_mass.data.catalog_files import read_catalog
from feasible_mass.data.catalogs import read_catalogs
from feasible_mass.serving.errors import ApiError

# Each is a `Catalog`, a list of entries, or the path of a file.
Catalogs = Mapping[str, Catalog | Iterable[Entry] | str | os.PathLike[str]]


def catalogs_of(given: Catalogs | None) -> dict[str, Catalog]:
    if isinstance(given, Mapping):
        given = {
            **given,
            **{name: read_catalog(file, name) for name, file in _files(given).items()},
        }
    return read_catalogs({} if given is None else given)


class WatchedCatalogs:
    def __init__(self, given: Catalogs) -> None:
        files = _files(given).items()
        self._files = {name: str(Path(file).expanduser().absolute()) for name, file in files}
        self._versions = {name: _version(file) for name, file in self._files.items()}
        self._catalogs, self._lock = catalogs_of(given), Lock()

    def __bool__(self) -> bool:
        return bool(self._catalogs)

    def current(self) -> dict[str, Catalog]:
        with self._lock:
            for name, file in self._files.items():
                if (version := _version(file)) != self._versions[name]:
                    self._catalogs = self._catalogs | {name: _read_again(name, file)}
                    self._versions[name] = version
            return self._catalogs


def _files(given: Catalogs) -> dict[str, str]:
    pairs = given.items() if isinstance(given, Mapping) else ()
    return {name: os.fspath(each) for name, each in pairs if isinstance(each, str | os.PathLike)}


def _read_again(name: str, file: str) -> Catalog:
    try:
        catalog = read_catalog(file, name)
    except (InputError, OSError) as error:
        notice_once(f"The catalogue of `{name}` cannot be read: {error}")
        # The earlier entries are not used, since their ids may stand for other things by now.
        message = f"the catalogue of `{name}` cannot be read any longer. Restore its file."
        raise ApiError(message, code="catalog_unreadable", status=503) from None
    notice(f"{file} has changed, and now has {len(catalog)} entries.")
    return catalog


def _version(file: str) -> tuple[int, ...] | None:
    try:
        found = Path(file).stat()
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
