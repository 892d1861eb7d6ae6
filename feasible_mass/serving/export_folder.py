"""An export's folder: it appears whole, and replaces only an earlier export."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from feasible_mass.core.errors import InputError
from feasible_mass.core.files import check_output_folder, locked
from feasible_mass.core.records import ToolChoice
from feasible_mass.core.stored import Stored

MANIFEST, _STAGING, _LOCK = "export.json", "export.partial", "export.lock"


class ExportManifest(Stored):
    format_version: int = 1
    merged: bool
    base: str
    revision: str | None
    adapter_sha256: str | None
    tool_choice: ToolChoice
    parallel_tool_calls: bool
    check: dict[str, list[float]]
    files: list[str] = []


def check_can_export(folder: Path, overwrite: bool) -> None:
    check_output_folder(folder, [MANIFEST], overwrite)
    if not (folder / MANIFEST).exists() and any(
        path.name not in (_STAGING, _LOCK) and not path.name.startswith(".")
        for path in folder.glob("*")
    ):
        raise InputError(f"{folder} holds files that are no export's. Name a new folder.")


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """Lock the folder, and yield an empty one inside it to write to."""
    with locked(folder, _LOCK, "--out"):
        shutil.rmtree(staged := folder / _STAGING, ignore_errors=True)
        staged.mkdir()
        try:
            yield staged
        finally:
            shutil.rmtree(staged)


def publish(staged: Path, manifest: ExportManifest) -> None:
    """Put the staged files in the place of the earlier export's."""
    path, names = staged.with_name(MANIFEST), sorted(each.name for each in staged.iterdir())
    earlier = ExportManifest.read(path).files if path.exists() else []
    for each in staged.parent.iterdir():
        if each.name in earlier:
            each.unlink()
    for name in names:
        (staged / name).replace(staged.with_name(name))
    manifest.replace(files=names).write(path)
