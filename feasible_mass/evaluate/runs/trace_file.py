"""What one model has decoded, a line an example, written as each one ends."""

import json
from array import array
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from feasible_mass.core import strict_json
from feasible_mass.core.errors import some_of
from feasible_mass.core.notices import notice_once
from feasible_mass.core.records import Decoded, Trace

_DECODED = TypeAdapter(Decoded)
_IF_ANY = ("candidates", "thought_ids")
_ARRAYS = {"token_ids": "i", "overrides": "i", "top_ids": "i", "top_allowed": "b"}
_ARRAYS |= dict.fromkeys(("log_z", "log_p", "top_log_p", "reference_log_z"), "d")


class TraceFile:
    """A line's key is a hash of all that the model was asked, so it holds in any run."""

    def __init__(self, path: Path, reference_lengths: Mapping[str, int] | None = None) -> None:
        self.path, self._reference_lengths = path, reference_lengths or {}

    def items(self) -> Iterator[tuple[str, Decoded]]:
        """Yield each key with its traces. The lines that are cut or damaged are named."""
        damaged = []
        with suppress(FileNotFoundError, PermissionError), self.path.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                try:
                    decoded = _DECODED.validate_python(record := json.loads(line))
                    key = str(record.get("key"))
                    if not _is_whole(decoded, self._reference_lengths.get(key)):
                        raise ValueError(key)
                except ValueError:
                    damaged.append(str(number))
                else:
                    yield key, _compact(decoded)
        if damaged:
            notice_once(f"{self.path}: line {some_of(damaged)} is cut or damaged, and is not used.")

    def add(self, key: str, decoded: Decoded) -> None:
        self.add_line(as_line(key, decoded))

    def add_line(self, text: str) -> None:
        line = text.encode() + b"\n"
        self.path.parent.mkdir(exist_ok=True)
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
    return strict_json.dumps(
        {"key": key} | {k: v for k, v in asdict(decoded).items() if v or k not in _IF_ANY}
    )


def _is_whole(decoded: Decoded, reference_length: int | None) -> bool:
    """Say whether each list has its value, or its values, for every token."""
    for trace in (decoded.free, decoded.constrained):
        steps, tops = len(trace.token_ids), len(trace.top_ids or ())
        sizes = [(trace.log_z, steps), (trace.log_p, steps)]
        sizes += [(trace.top_log_p, tops), (trace.top_allowed, tops)]
        if any(values is not None and len(values) != size for values, size in sizes):
            return False
        if tops % max(steps, 1) or not all(0 <= at < steps for at in trace.overrides or ()):
            return False
    has_no_z = decoded.constrained.token_ids and decoded.constrained.log_z is None
    along = decoded.reference_log_z
    return not has_no_z and (along is None or reference_length in (None, len(along)))


def _compact(record: Any) -> Any:
    """Turn lists into arrays. They take a fifth of the memory, and a report holds every sample."""
    lists = {
        k: array(_ARRAYS[k], v) for k, v in vars(record).items() if k in _ARRAYS and v is not None
    }
    traces = {k: _compact(v) for k, v in vars(record).items() if isinstance(v, Trace)}
    return replace(record, **lists, **traces)
