"""The output file of a Batch API, whose lines are joined to their requests by `custom_id`."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Json
from feasible_mass.data.findings import Finding
from feasible_mass.data.sources import records_of

_ANSWER_KEYS = ("response", "result", "error")
_REQUEST_KEYS = {"body", "params", "request", "request_body", "messages", "input", "prompt"}


def is_batch_output(record: Json) -> bool:
    is_answer = "custom_id" in record and bool(record.keys() & _ANSWER_KEYS)
    return is_answer and not any(map(record.get, _REQUEST_KEYS))


@dataclass
class BatchOutputs:
    only_outputs: set[Path] = field(default_factory=set)  # the files that hold no request
    _searched: set[Path] = field(default_factory=set)
    _lines: dict[str, tuple[str, Json]] = field(default_factory=dict)
    _used: set[str] = field(default_factory=set)

    def search(self, paths: Iterable[Path]) -> None:
        """Keep the outputs in these files. A pipe, which can be read only once, is left alone."""
        for path in paths:
            if path.is_file() and path not in self._searched:
                self._searched.add(path)
                self._add(path)

    def joined(self, record: Json) -> Json:
        if not (found := self._lines.get(name := str(record.get("custom_id")))):
            return record
        self._used.add(name)
        return {key: found[1][key] for key in _ANSWER_KEYS if found[1].get(key)} | record

    def unused(self) -> Iterator[Finding]:
        for name, (source, _) in self._lines.items():
            if name not in self._used:
                cause = (
                    f"no request has its `custom_id`, {name!r}. Name the batch's input file too."
                )
                yield Finding(source, name, "skipped", cause)

    def _add(self, path: Path) -> None:
        outputs, has_requests = [], False
        with suppress(InputError):  # it is reported when the file is read
            for number, (source, record) in enumerate(records_of(path, lambda *_: None)):
                if is_batch_output(record):
                    outputs.append((source, record))
                elif number or "custom_id" in record:
                    has_requests = True
                else:
                    return
        if outputs and not has_requests:
            self.only_outputs.add(path)
        for source, record in outputs:
            first, _ = self._lines.setdefault(name := str(record["custom_id"]), (source, record))
            if first != source:
                raise InputError(
                    f"{source}: the `custom_id` {name!r} also has a response at {first}. Keep one."
                )
