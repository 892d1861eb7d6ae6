"""The log formats. Each module has `matches(record)`, and `read(record)`, which takes out the keys
that it reads and puts in `messages` and `tools`. A key that it leaves is reported as not read."""

from collections.abc import Callable
from importlib import import_module

from feasible_mass.core.errors import InputError, some_of
from feasible_mass.core.records import Json
from feasible_mass.data.responses import is_response

# The first that matches reads.
_NAMES = ("json_input", "request", "gemini", "sharegpt", "glaive", "xlam", "exchange")
_READERS = [import_module(f"{__name__}.{name}") for name in _NAMES]
_TOOL_KEYS = {"tools", "functions", "result", "inputSchema", "input_schema", "parameters"}


def reader_for(record: Json) -> Callable[[Json], Json]:
    """Return the `read` of the record's format. The record holds no null at its top level."""
    for reader in _READERS:
        if reader.matches(record):
            return reader.read
    remedy = "Give `messages` and `tools`, or another format of docs/reference/data.md."
    if "calling" in record:
        remedy = "For Seal-Tools, run `feasible-mass convert seal-tools` first."
    elif is_response(record) or "response" in record:
        remedy = "It is a response alone. Log its request beside it, or pass it to `score`."
    elif record.keys() & _TOOL_KEYS or record.get("type") == "function":
        remedy = "If this is a list of tools, pass it as --tools."
    keys = some_of(list(record), 5)
    raise InputError(f"a record with the keys ({keys}) is of no known shape. {remedy}")
