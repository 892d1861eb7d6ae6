"""The record formats. Each is recognised by its shape, so one file may mix them.

To add a format, write a function in `logs.py`, `traces.py` or `datasets.py` and list it in
`READERS`. It gets a record with no top-level nulls, and returns None if the record has another
shape. Otherwise it pops the keys that it reads, and returns the rest with `messages` and `tools`
added. A key that remains is reported as not read. Raise `InputError` for a row that gives no
example: it is then skipped.
"""

from feasible_mass.core.errors import InputError, some_of
from feasible_mass.core.records import Json
from feasible_mass.data.readers import columns, datasets, logs, traces
from feasible_mass.data.responses import is_response

READERS = (  # the first that recognises a record reads it
    datasets.read_bfcl,
    traces.read_observation,
    traces.read_span,
    traces.read_run,
    logs.read_trace,
    logs.read_request,
    logs.read_gemini,
    datasets.read_sharegpt,
    datasets.read_glaive,
    datasets.read_xlam,
    logs.read_exchange,
)
_TOOL_KEYS = {"tools", "functions", "result", "inputSchema", "input_schema", "parameters"}


class UnknownShapeError(InputError):
    """No reader recognises the record, which usually means that the wrong file was given."""


def as_chat(record: Json, fields: Json, tools_of: columns.ToolsOf) -> Json:
    """Return the record as `messages` and `tools`. `fields` are what `--columns` found in it."""
    if chat := columns.read_labelled(record, fields, tools_of):
        return chat
    record = record | ({"tools": fields["tools"]} if fields.get("tools") else {})
    for reader in READERS:
        if (chat := reader(dict(record))) is not None:
            return chat
    remedy = "Name its keys, as in --columns prompt=KEY calls=KEY, or see docs/reference/data.md."
    if "calling" in record:
        remedy = "For Seal-Tools, run `feasible-mass convert seal-tools` first."
    elif is_response(record) or "response" in record:
        remedy = "It is a response alone. Log its request with it, or pass it to `score`."
    elif record.keys() & _TOOL_KEYS or record.get("type") == "function":
        remedy = "If this is a list of tools, pass it as --tools."
    keys = some_of(list(record), 5)
    raise UnknownShapeError(f"a record with the keys ({keys}) is of no known shape. {remedy}")
