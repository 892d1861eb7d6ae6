"""What an export needs before any weights load: its folder, and the tools for its grammar."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from feasible_mass.core.errors import InputError, notice, some_of
from feasible_mass.core.files import Stored, check_output_folder
from feasible_mass.core.records import Tool, ToolChoice
from feasible_mass.core.staging import locked, staged_folder
from feasible_mass.data.load import Loader
from feasible_mass.data.tools import read_tools, read_tools_file
from feasible_mass.engine.adapter_folder import AdapterSettings, resolved_config

MANIFEST = "export.json"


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
    is_empty = all(path.name.startswith(".") for path in folder.glob("*"))
    if not (is_empty or (folder / MANIFEST).exists()):
        raise InputError(f"{folder} holds files that are not an export's. Name a new folder.")


@contextmanager
def staged_export(folder: Path, overwrite: bool) -> Iterator[Path]:
    """Lock the folder, and yield a place for the files that replace the earlier export's."""
    with locked(folder, "--out"), staged_folder(folder, MANIFEST) as staged:
        check_can_export(folder, overwrite)
        earlier = ExportManifest.read(path).files if (path := folder / MANIFEST).exists() else []
        staged.stale += (each for each in folder.iterdir() if each.name in earlier)
        yield staged.path


def tools_to_serve(tools_file: str | None, adapter: Path) -> list[Tool]:
    """Return the first of these: the file's tools, those of training's file, those that the adapter
    has learned, or all that its training data offers."""
    training_data = (trained := resolved_config(adapter)).dataset_name
    learned = AdapterSettings.of(adapter).learned_tools
    # Training's path may be relative to another folder.
    if trained.tools and (not learned or Path(trained.tools).expanduser().is_file()):
        tools_file = tools_file or trained.tools
    if tools_file:
        return read_tools_file(tools_file)
    if learned:
        notice(f"The grammar is for the {len(learned)} tools that the adapter has learned.")
        return read_tools(learned)
    try:
        examples = Loader(split="train", columns=trained.columns).examples_of_each(training_data)
        if tools := read_tools(list({repr(t): t for e in examples for t in e.tools}.values())):
            notice(
                f"The grammar is for the {len(tools)} tools that are now in "
                f"{some_of(training_data)}. --tools names others."
            )
            return tools
        cause = "none are recorded."
    except InputError as error:
        cause = str(error)
    notice(f"No grammar is written. For one, pass --tools. The tools of training: {cause}")
    return []
