"""An export's folder: it appears whole, and replaces only an earlier export."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from feasible_mass.core.errors import InputError
from feasible_mass.core.files import check_output_folder
from feasible_mass.core.records import ToolChoice
from feasible_mass.core.staging import locked, staged_folder
from feasible_mass.core.stored import Stored

MANIFEST = "export.json"
_LEFT_BY_AN_OLDER_RELEASE = ("export.partial", "export.lock")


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
        path.name not in _LEFT_BY_AN_OLDER_RELEASE and not path.name.startswith(".")
        for path in folder.glob("*")
    ):
        raise InputError(f"{folder} holds files that are no export's. Name a new folder.")


@contextmanager
def staged_export(folder: Path, overwrite: bool) -> Iterator[Path]:
    """Lock the folder, and yield a place for the files that replace the earlier export's."""
    with locked(folder, "--out"), staged_folder(folder, MANIFEST) as staged:
        check_can_export(folder, overwrite)
        earlier = ExportManifest.read(path).files if (path := folder / MANIFEST).exists() else []
        staged.stale += (each for each in folder.iterdir() if each.name in earlier)
        yield staged.path
