"""A served model's catalogue files, which are read again when they change."""

import os
from collections.abc import Mapping
from pathlib import Path
from threading import Lock

from feasible_mass.core.catalog import Catalog
from feasible_mass.core.errors import InputError
from feasible_mass.core.notices import notice, notice_once
from feasible_mass.data.catalog_files import read_catalog
from feasible_mass.data.catalogs import read_catalogs
from feasible_mass.serving.reply import Catalogs


class CatalogUnreadable(InputError):
    """The file was removed or broken. Its earlier ids may stand for other things by now."""


class WatchedCatalogs:
    def __init__(self, given: Catalogs) -> None:
        pairs = given.items() if isinstance(given, Mapping) else ()
        self._files = {k: os.fspath(v) for k, v in pairs if isinstance(v, str | os.PathLike)}
        self._versions = {name: _version(file) for name, file in self._files.items()}
        read = {name: read_catalog(file, name) for name, file in self._files.items()}
        self._catalogs, self._lock = read_catalogs({**given, **read} if read else given), Lock()
        self._files = {k: str(Path(v).expanduser().absolute()) for k, v in self._files.items()}

    def __bool__(self) -> bool:
        return bool(self._catalogs)

    def current(self) -> dict[str, Catalog]:
        with self._lock:
            for name, file in self._files.items():
                if (version := _version(file)) != self._versions[name]:
                    self._catalogs = self._catalogs | {name: _read_again(name, file)}
                    self._versions[name] = version
            return self._catalogs


def _read_again(name: str, file: str) -> Catalog:
    try:
        catalog = read_catalog(file, name)
    except (InputError, OSError) as error:
        notice_once(f"The catalogue of `{name}` cannot be read: {error}")
        raise CatalogUnreadable(
            f"the catalogue of `{name}` cannot be read any longer. Restore its file."
        ) from None
    notice(f"{file} has changed, and now has {len(catalog)} entries.")
    return catalog


def _version(file: str) -> tuple[int, ...] | None:
    try:
        found = Path(file).expanduser().stat()
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
