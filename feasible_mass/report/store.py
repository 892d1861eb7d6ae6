"""What one model has decoded, a line an example, written as each one ends."""

import json
from array import array
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from feasible_mass import strict_json
from feasible_mass.records import Decoded, Json, Trace

_MEASURED = {"overrides": "i", "top_ids": "i", "top_allowed": "b"} | dict.fromkeys(
    ("log_z", "log_p", "top_log_p"), "d"
)


class Store:
    """A line's key is a hash of all that the model was asked, so it holds in any run."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def items(self) -> Iterator[tuple[str, Decoded]]:
        """A line that a kill cut short is passed over, and its example is decoded again."""
        with suppress(FileNotFoundError, PermissionError), self.path.open("rb") as lines:
            for line in lines:
                with suppress(ValueError, KeyError, TypeError):
                    record = json.loads(line)
                    traces = _trace(record["free"]), _trace(record["constrained"])
                    reference = _array("d", record["reference_log_z"])
                    yield record["key"], Decoded(*traces, reference, record.get("seconds", 0.0))

    def add(self, key: str, decoded: Decoded) -> None:
        self.add_line(as_line(key, decoded))

    def add_line(self, text: str) -> None:
        line = text.encode() + b"\n"
        with self.path.open("a+b") as file:
            file.seek(max(file.tell() - 1, 0))
            cut_short = file.read(1) not in (b"", b"\n")
            file.write(b"\n" + line if cut_short else line)

    def take_from(self, other: "Store", wanted: Collection[str]) -> set[str]:
        """Not the lines that lack their likeliest tokens, as those of early releases do."""
        taken = set()
        for key, decoded in other.items():
            is_whole = decoded.constrained.top_ids or decoded.free.top_ids
            if key in wanted and key not in taken and is_whole:
                self.add(key, decoded)
                taken.add(key)
        return taken


def as_line(key: str, decoded: Decoded) -> str:
    return strict_json.dumps({"key": key} | asdict(decoded))


def _trace(record: Json) -> Trace:
    measured: Json = {key: _array(kind, record.get(key)) for key, kind in _MEASURED.items()}
    return Trace(array("i", record["token_ids"]), record["finish_reason"], **measured)


def _array(kind: str, values: list[Any] | None) -> "array[Any] | None":
    """A list would take five to nine times the memory, and a report holds every sample."""
    return None if values is None else array(kind, values)
