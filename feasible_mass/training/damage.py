"""Finds a checkpoint's damaged file before the trainer loads it."""

import json
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from safetensors import SafetensorError, safe_open

from feasible_mass.core.errors import InputError
from feasible_mass.engine.adapter_folder import ADAPTER_FILE, WEIGHTS_FILE


def check_checkpoint(checkpoint: Path) -> None:
    names = {path.name for path in checkpoint.iterdir()}
    needed = {"trainer_state.json", *[WEIGHTS_FILE] * (ADAPTER_FILE in names)}
    if any(name.startswith("optimizer") for name in names):
        needed.add("scheduler.pt")
    elif "scheduler.pt" in names and "latest" not in names:  # DeepSpeed has files of its own
        needed.add("optimizer.pt")
    for name in sorted(names | needed):
        if name not in names or not _is_sound(checkpoint / name):
            raise InputError(
                f"{checkpoint / name} is {'cut or damaged' if name in names else 'missing'}. "
                f"Restore it, or remove {checkpoint} to go on without that checkpoint."
            )


def _is_sound(path: Path) -> bool:
    try:
        if path.suffix in (".pt", ".pth"):  # `torch.save` writes a zip file, with checksums
            with ZipFile(path) as archive:
                return archive.testzip() is None
        if path.suffix == ".safetensors":
            safe_open(path, "pt")
        elif path.name == "trainer_state.json":
            return isinstance(json.loads(path.read_bytes())["global_step"], int)
    except (BadZipFile, SafetensorError, ValueError, LookupError, TypeError, EOFError, OSError):
        return False
    return True
