"""Recognises a record by its shape, and rewrites it with `messages` and `tools`."""

from collections.abc import Callable

from feasible_mass.data.dialects import glaive, logged, sharegpt, xlam
from feasible_mass.errors import InputError, some_of
from feasible_mass.records import Json

_TOOL_KEYS = {"tools", "functions", "result", "inputSchema", "input_schema", "parameters"}


def reader_for(record: Json) -> Callable[[Json], Json]:
    """`record` holds no null at its top level."""
    if logged.is_request(record):
        return logged.read_request
    if "conversations" in record or isinstance(record.get("conversation"), list):
        return sharegpt.read
    if isinstance(record.get("chat"), str):
        return glaive.read
    if isinstance(record.get("query"), str) and "calling" not in record:
        return xlam.read
    if logged.is_exchange(record):
        return logged.read_exchange
    remedy = "Give `messages` and `tools`, or another of the formats in docs/data.md."
    if "calling" in record:
        remedy = "For Seal-Tools, run `feasible-mass convert seal-tools` first."
    elif record.keys() & _TOOL_KEYS or record.get("type") == "function":
        remedy = "If this is a list of tools, pass it as --tools."
    keys = some_of(list(record), 5)
    raise InputError(f"a record with the keys ({keys}) is of no known shape. {remedy}")
