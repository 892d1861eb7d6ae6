"""One line of a predictions file, in our forms or as an API's raw response, to an `Output`."""

from dataclasses import replace
from typing import Any

from jsonschema import Draft202012Validator
from pydantic import BaseModel, TypeAdapter, ValidationError

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError
from feasible_mass.core.records import FREE, SPENT, Json, Output
from feasible_mass.core.stored import first_problem
from feasible_mass.data.messages import read_call, read_text, written_calls
from feasible_mass.data.responses import (
    ID_KEYS,
    RESPONSE_KEYS,
    failure_of,
    is_response,
    response_of,
    unwrap_response,
)
from feasible_mass.formats.syntax import Syntax
from feasible_mass.formats.syntaxes import SYNTAXES

FROM_RESPONSE = "from_response"
NO_PREDICTION = "no prediction"


class _Labels(BaseModel):
    """The keys of a line that are no fields of `Output`."""

    id: str | int
    data: str | None = None
    calls: list[Any] = []


_OUTPUT = TypeAdapter(Output)
_OURS = {
    "earlier_outputs": Draft202012Validator({"type": "array", "items": {"type": "string"}}),
    "spent": Draft202012Validator(
        {"type": "object", "required": list(SPENT), "additionalProperties": {"type": "number"}}
    ),
}
_SHAPE = (
    'Write {"id", "calls": [{"name", "arguments"}]}, {"id", "output": "text"}, or '
    '{"id", "response": an API\'s response}.'
)


def holds_a_response(record: Json) -> bool:
    if "calls" in record or isinstance(record.get("output"), str):
        return False
    return is_response(record) or bool(record.keys() & {*RESPONSE_KEYS, "error"} - {"output"})


def names_an_example(record: Json) -> bool:
    """Say whether the line carries an example's id. A bare response's `id` is the API's own."""
    keys = ("custom_id",) if is_response(record) else ID_KEYS
    return any(record.get(key) is not None for key in keys)


def from_response(record: Json) -> Json:
    """Return a response as a line of our own. A request that failed has no prediction."""
    is_bare = is_response(record)  # its `model` may name another snapshot in every line
    keys = ("data", "decoding") if is_bare else ("data", "decoding", "model")
    ids = (record[key] for key in ID_KEYS if record.get(key) is not None)
    line = {key: record.get(key) for key in keys} | {"id": next(ids, ""), "output": ""}
    line[FROM_RESPONSE] = True
    if failure_of(record) or not (response := record if is_bare else response_of(record)):
        return line | {"problem": NO_PREDICTION}
    items, ended_by = unwrap_response(response)
    calls = [call for item in items for call in written_calls(item)]
    text = "\n".join(filter(None, map(read_text, items)))
    return line | {"output": text, "calls": calls, "finish_reason": ended_by}


def read_output(record: Json, syntax: Syntax) -> Output:
    if not record.keys() & {"calls", "output"}:
        raise InputError(f"the prediction has neither `calls` nor `output`. {_SHAPE}")
    record = _without_foreign_keys({k: value for k, value in record.items() if value is not None})
    # A run stored without that key judged an empty prediction right only if it made no calls.
    stored_as_right = record.get("correct") is True and "token_ids" not in record
    is_marked = record.get("text_unknown") is True or (stored_as_right and not record.get("output"))
    own = SYNTAXES.get(str(record.get("syntax")))
    settled = {
        "text_unknown": is_marked or "output" not in record,
        "finish_reason": "length" if record.get("finish_reason") == "length" else "stop",
        "syntax": own and own.name,
    }
    try:
        _Labels.model_validate(record)
        defaults = {"model": "predictions", "decoding": FREE, "output": ""}
        output = _OUTPUT.validate_python(defaults | record | settled)
    except ValidationError as error:
        raise InputError(f"{first_problem(error)}. {_SHAPE}") from None
    syntax = own or syntax
    if record.get("calls"):
        written = syntax.separator.join(_written(call, syntax) for call in record["calls"])
        output = replace(output, output=written, tokens=None, top_tokens=None)
    return output


def _without_foreign_keys(record: Json) -> Json:
    """Drop keys such as `tokens` where another program wrote them: ours have a length that fits."""
    steps = len(record["token_ids"]) if isinstance(record.get("token_ids"), list) else 0
    keys = ("tokens", "log_p", "top_tokens", "top_log_p", "top_allowed")
    sizes = {key: len(record[key]) for key in keys if isinstance(record.get(key), list)}
    top = sizes.get("top_tokens", 0)
    fitting = {key for key in sizes if sizes[key] == (top if key.startswith("top_") else steps)}
    if not (steps and "tokens" in fitting and all(type(each) is str for each in record["tokens"])):
        fitting = set()
    elif top % steps or "top_log_p" not in fitting:
        fitting &= {"tokens", "log_p"}
    foreign = {key for key in record.keys() & _OURS if not _OURS[key].is_valid(record[key])}
    foreign |= set(keys) - fitting
    return {key: value for key, value in record.items() if key not in foreign}


def _written(call: object, syntax: Syntax) -> str:
    """Return a call as text. A malformed one is the model's mistake, and will not parse."""
    try:
        return syntax.write([read_call(call)])
    except InputError:
        return syntax.open_tag + strict_json.dumps(call) + syntax.close_tag
