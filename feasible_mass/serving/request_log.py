"""The file of `serve --log`: private to its owner, and only ever whole lines."""

import os
from contextlib import suppress
from pathlib import Path
from threading import Lock

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError
from feasible_mass.core.notices import notice_once
from feasible_mass.core.records import Json

_IDENTIFYING = ("user", "safety_identifier")  # they name a person, and teach a model nothing


class RequestLog:
    def __init__(self, path: Path) -> None:
        if path.is_dir() or path.suffix.lower() in (".gz", ".parquet", ".arrow", ".csv"):
            raise InputError(f"--log is {path}, but a log is plain JSON Lines. Name a .jsonl file.")
        self._path, self._lock = path, Lock()
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "ab+", opener=_private) as file:
            if path.is_file():
                path.chmod(0o600)
            file.seek(max(0, file.tell() - 1))
            if file.read() not in (b"", b"\n"):  # an earlier server was killed in mid-line
                file.write(b"\n")

    def add(self, request: Json, completion: Json) -> None:
        request = {key: value for key, value in request.items() if key not in _IDENTIFYING}
        record = {"id": completion["id"], "labelled_by": completion["model"]}
        text = strict_json.dumps(record | {"request": request, "response": completion})
        try:
            with self._lock:
                self._append(f"{text}\n".encode(errors="backslashreplace"))
        except OSError as error:
            notice_once(
                f"{self._path} cannot be written ({error.strerror}), so exchanges are lost."
            )

    def _append(self, line: bytes) -> None:
        """Open the file each time, so that it can be rotated. Take a failed write back."""
        with open(self._path, "ab", buffering=0, opener=_private) as file:
            size = file.tell()
            try:
                while line:
                    line = line[file.write(line) :]
            except OSError:
                with suppress(OSError):
                    file.truncate(size)
                raise


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
