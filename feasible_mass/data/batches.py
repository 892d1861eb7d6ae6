"""Joins the output files of a Batch API to their requests."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Json
from feasible_mass.data.files import records_of
from feasible_mass.data.findings import Finding

_BATCH_OUTPUT_KEYS = ("response", "result", "error")
_BATCH_INPUT_KEYS = ("body", "params", "request", "request_body", "messages", "input", "prompt")


def is_batch_output(record: Json) -> bool:
    has_response = "custom_id" in record and bool(record.keys() & _BATCH_OUTPUT_KEYS)
    return has_response and not any(map(record.get, _BATCH_INPUT_KEYS))


class BatchOutputs:
    """The responses in a Batch API's output files, to be joined to requests by `custom_id`."""

    def __init__(self) -> None:
        self.only_outputs: set[Path] = set()  # the files that hold no request
        self._searched: set[Path] = set()
        self._responses: dict[str, tuple[str, Json]] = {}
        self._used: set[str] = set()

    def search(self, paths: Iterable[Path]) -> None:
        """Collect the responses in these files. Pipes are skipped, since they can be read once."""
        for path in paths:
            if path.is_file() and path not in self._searched:
                self._searched.add(path)
                self._collect(path)

    def joined(self, record: Json) -> Json:
        """Return the request with its response added, if there is one."""
        if (name := str(record.get("custom_id"))) not in self._responses:
            return record
        self._used.add(name)
        _, output = self._responses[name]
        return {key: output[key] for key in _BATCH_OUTPUT_KEYS if output.get(key)} | record

    def unused(self) -> Iterator[Finding]:
        for name, (source, _) in self._responses.items():
            if name not in self._used:
                cause = f"no request has the `custom_id` {name!r}. Name the batch's input file too."
                yield Finding(source, name, "skipped", cause)

    def _collect(self, path: Path) -> None:
        outputs, has_requests = [], False
        with suppress(InputError):  # reported when the file is read
            for number, (source, record) in enumerate(records_of(path, lambda *_: None)):
                if is_batch_output(record):
                    outputs.append((source, record))
                elif number or "custom_id" in record:
                    has_requests = True
                else:
                    return  # the first record shows that this is not a batch file
        if outputs and not has_requests:
            self.only_outputs.add(path)
        for source, record in outputs:
            name = str(record["custom_id"])
            first, _ = self._responses.setdefault(name, (source, record))
            if first != source:
                raise InputError(
                    f"{source}: the `custom_id` {name!r} also has a response at {first}. Keep one."
                )
