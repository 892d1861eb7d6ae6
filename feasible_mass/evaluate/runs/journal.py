"""A file of keyed results, appended as they come, so that an interrupted command can resume."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from threading import Lock
from zlib import crc32

from feasible_mass.core.errors import notice_once, some_of
from feasible_mass.core.records import Json


class Journal:
    """Each line is `[key, value, checksum]`. The checksum is optional. Any thread may add."""

    def __init__(self, path: Path) -> None:
        self.path, self._lock = path, Lock()

    def items(self) -> Iterator[tuple[str, Json]]:
        """Yield each key with its value. A line that is cut or damaged is reported and skipped."""
        damaged = []
        with suppress(FileNotFoundError, PermissionError), self.path.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                if entry := _entry(line):
                    yield entry
                elif line.strip():
                    damaged.append(str(number))
        if damaged:
            notice_once(f"{self.path}: line {some_of(damaged)} is cut or damaged, and is not used.")

    def add(self, key: str, value: Json) -> None:
        line = json.dumps([key, value, _checksum(value)]).encode() + b"\n"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self._lock, self.path.open("a+b") as file:
            file.seek(max(file.tell() - 1, 0))
            was_cut = file.read(1) not in (b"", b"\n")
            file.write(b"\n" + line if was_cut else line)


def _entry(line: bytes) -> tuple[str, Json] | None:
    with suppress(ValueError):
        match json.loads(line):
            case [str(key), dict(value), *check] if check in ([], [_checksum(value)]):
                return key, value
    return None


def _checksum(value: Json) -> int:
    return crc32(json.dumps(value).encode())
