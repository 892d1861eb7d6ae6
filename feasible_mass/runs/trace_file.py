"""What one model has decoded, a line an example, written as each one ends."""

import json
from array import array
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from feasible_mass.core import strict_json
from feasible_mass.core.records import Decoded, Trace

_DECODED = TypeAdapter(Decoded)
_ARRAYS = {"token_ids": "i", "overrides": "i", "top_ids": "i", "top_allowed": "b"}
_ARRAYS |= dict.fromkeys(("log_z", "log_p", "top_log_p", "reference_log_z"), "d")


class TraceFile:
    """A line's key is a hash of all that the model was asked, so it holds in any run."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def items(self) -> Iterator[tuple[str, Decoded]]:
        """Yield each key with its traces. A line that was cut short is skipped."""
        with suppress(FileNotFoundError, PermissionError), self.path.open("rb") as lines:
            for line in lines:
                with suppress(ValueError):
                    decoded = _DECODED.validate_python(record := json.loads(line))
                    yield record.get("key"), _compact(decoded)

    def add(self, key: str, decoded: Decoded) -> None:
        self.add_line(as_line(key, decoded))

    def add_line(self, text: str) -> None:
        line = text.encode() + b"\n"
        with self.path.open("a+b") as file:
            file.seek(max(file.tell() - 1, 0))
            cut_short = file.read(1) not in (b"", b"\n")
            file.write(b"\n" + line if cut_short else line)

    def take_from(self, other: "TraceFile", wanted: Collection[str]) -> set[str]:
        """Copy the wanted lines that have top-k tokens, and return their keys."""
        taken = set()
        for key, decoded in other.items():
            is_whole = decoded.constrained.top_ids or decoded.free.top_ids
            if key in wanted and key not in taken and is_whole:
                self.add(key, decoded)
                taken.add(key)
        return taken


def as_line(key: str, decoded: Decoded) -> str:
    return strict_json.dumps({"key": key} | asdict(decoded))


def _compact(record: Any) -> Any:
    """Turn lists into arrays. They take a fifth of the memory, and a report holds every sample."""
    lists = {k: array(_ARRAYS[k], v) for k, v in vars(record).items() if isinstance(v, list)}
    traces = {k: _compact(v) for k, v in vars(record).items() if isinstance(v, Trace)}
    return replace(record, **lists, **traces)
