"""An export's folder: it appears whole, and replaces only an earlier export."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from feasible_mass.data.files import check_output_folder, locked, read_object, write_object
from feasible_mass.errors import InputError
from feasible_mass.records import Json

MANIFEST, FORMAT_VERSION = "export.json", 1
_STAGING, _LOCK = "export.partial", "export.lock"


def check_can_export(folder: Path, overwrite: bool) -> None:
    check_output_folder(folder, [MANIFEST], overwrite)
    if not (folder / MANIFEST).exists() and any(
        path.name not in (_STAGING, _LOCK) and not path.name.startswith(".")
        for path in folder.glob("*")
    ):
        raise InputError(f"{folder} holds files that are no export's. Name a new folder.")


@contextmanager
def staging(folder: Path, manifest: Json) -> Iterator[Path]:
    """Gives a folder to write to. The block may add to `manifest`."""
    with locked(folder, _LOCK, "--out"):
        shutil.rmtree(staged := folder / _STAGING, ignore_errors=True)
        staged.mkdir()
        try:
            yield staged
            earlier = read_object(folder / MANIFEST) if (folder / MANIFEST).exists() else {}
            names = sorted(path.name for path in staged.iterdir())
            for path in folder.iterdir():
                if path.name in earlier.get("files", []):
                    path.unlink()
            for name in names:
                (staged / name).replace(folder / name)
            write_object(
                folder / MANIFEST, {"format_version": FORMAT_VERSION, **manifest, "files": names}
            )
        finally:
            shutil.rmtree(staged)
