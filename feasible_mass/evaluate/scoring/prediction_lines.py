"""One line of a predictions file, in our forms or as an API's raw response, to an `Output`."""

import re
from dataclasses import fields, replace
from typing import Any

from jsonschema import Draft202012Validator
from pydantic import BaseModel, TypeAdapter, ValidationError

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError
from feasible_mass.core.files import first_problem
from feasible_mass.core.records import FREE, SPENT, Json, Judgement, Output
from feasible_mass.data.chat import HARMLESS_KEYS
from feasible_mass.data.findings import account_for, remark
from feasible_mass.data.messages import account_for_message, parts_of_item, read_call, role_of
from feasible_mass.data.parts import ENDING_KEYS, REASONING, REFUSED, Parts, ending_of, kind_of
from feasible_mass.data.responses import (
    ID_KEYS,
    RESPONSE_KEYS,
    failure_of,
    is_response,
    response_of,
    unwrap_response,
)
from feasible_mass.evaluate.scoring.bfcl_results import BFCL_FAILURE, bfcl_result
from feasible_mass.formats.syntax import Syntax
from feasible_mass.formats.syntaxes import HERMES, SYNTAXES
from feasible_mass.formats.thought import split_thought

FROM_RESPONSE = "from_response"
NO_PREDICTION = "no prediction"


class _Labels(BaseModel):
    """The keys of a line that are no fields of `Output`."""

    id: str | int
    data: str | None = None
    calls: list[Any] = []


_OUTPUT = TypeAdapter(Output)
_CALL_KEYS = ("calls", "tool_calls", "toolCalls", "function_call")
_KNOWN_KEYS = (
    HARMLESS_KEYS
    | ENDING_KEYS
    | {
        *(each.name for record in (Output, Judgement) for each in fields(record)),
        *(*ID_KEYS, *_CALL_KEYS, "data", FROM_RESPONSE),
    }
)
_OURS = {
    "thought": Draft202012Validator({"type": "string"}),
    "earlier_outputs": Draft202012Validator({"type": "array", "items": {"type": "string"}}),
    "spent": Draft202012Validator(
        {"type": "object", "required": list(SPENT), "additionalProperties": {"type": "number"}}
    ),
}
_SHAPE = (
    'Write {"id", "calls": [{"name", "arguments"}]}, {"id", "output": "text"}, or '
    '{"id", "response": an API\'s response}, or give a result file of BFCL.'
)
_STOP_TOKENS = re.compile(  # text that was decoded with its special tokens ends in one
    r"(<\|(im_end|end|eot_id|eom_id|endoftext|end_of_text)\|>|<\|tool_response>|<turn\|>"
    r"|<(/s|eos|end_of_turn|start_function_response)>)\n?\Z"
)


def holds_a_response(record: Json) -> bool:
    if is_response(record) and not isinstance(record.get("output"), str):
        return "calls" not in record
    if any(record.get(key) is not None for key in _CALL_KEYS) or isinstance(
        record.get("output"), str
    ):
        return False
    return isinstance(record.get("output"), dict) or bool(
        record.keys() & {*RESPONSE_KEYS, "error"} - {"output"}
    )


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
    response = record if is_bare else response_of(record)
    if not is_bare:
        used = next(filter(record.get, RESPONSE_KEYS), "")
        account_for(record, _KNOWN_KEYS - {*_CALL_KEYS, "output"} | {used, "error"}, "a prediction")
    if "result" in record and (bfcl := bfcl_result(record["result"])):
        return line | bfcl
    if failure_of(record) or not response or str(response).startswith(BFCL_FAILURE):
        return line | {"problem": NO_PREDICTION}
    items, ending = unwrap_response(response)
    parts = [_parts(item) for item in items]
    text = "\n".join(filter(None, (text for each in parts for text in each.texts)))
    is_cut = (ending := ending or ending_of(record)) and not ending.startswith(REFUSED)
    calls = [call for each in parts for call in each.calls]
    return line | {"output": text, "calls": calls, "finish_reason": "length" if is_cut else "stop"}


def _parts(item: Any) -> Parts:
    if not (kind_of(item) or role_of(item)):
        raise InputError(f"a response's item is no message and no call. {_SHAPE}")
    if role_of(item) not in ("assistant", "call") and kind_of(item) not in REASONING:
        remark(f"a response's item of the type {kind_of(item) or role_of(item)!r}")
        return Parts()
    parts = parts_of_item(item)
    for kind in parts.others:
        remark(f"a content part of the type {kind!r}")
    if role_of(item):
        account_for_message(item)
    return parts


def read_output(record: Json, syntax: Syntax) -> Output:
    if not record.keys() & {*_CALL_KEYS, "output"}:
        raise InputError(f"the prediction has neither `calls` nor `output`. {_SHAPE}")
    account_for(record, _KNOWN_KEYS, "a prediction")
    if not record.get("calls") and (
        calls := parts_of_item({k: record.get(k) for k in _CALL_KEYS}).calls
    ):
        record = record | {"calls": calls}
    record = _without_foreign_keys({k: value for k, value in record.items() if value is not None})
    # A run stored without that key judged an empty prediction right only if it made no calls.
    stored_as_right = record.get("correct") is True and "token_ids" not in record
    is_marked = record.get("text_unknown") is True or (stored_as_right and not record.get("output"))
    own = SYNTAXES.get(str(record.get("syntax")))
    settled = {
        "text_unknown": is_marked or "output" not in record,
        "finish_reason": "stop" if (ending_of(record) or REFUSED).startswith(REFUSED) else "length",
        "syntax": own and own.name,
    }
    try:
        _Labels.model_validate(record)
        defaults = {"model": "predictions", "decoding": FREE, "output": ""}
        output = _OUTPUT.validate_python(defaults | record | settled)
    except ValidationError as error:
        raise InputError(f"{first_problem(error)}. {_SHAPE}") from None
    for values, steps in (("log_z", "token_ids"), ("reference_log_z", "reference_ids")):
        if values in record and steps in record and len(record[values]) != len(record[steps]):
            raise InputError(
                f"`{values}` does not have one value for each of `{steps}`. Restore it."
            )
    syntax = own or syntax
    if not output.token_ids and output.thought is None:
        thought, text = split_thought(_STOP_TOKENS.sub("", output.output))
        output = replace(output, output=text, thought=thought)
    if record.get("calls"):
        if not syntax.is_plain:  # which could lose a value's type
            syntax, output = HERMES, replace(output, syntax=HERMES.name)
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
    foreign |= (
        set() if steps else {"values", "confidence", "scope", "withheld", "candidate", "reply"}
    )
    return {key: value for key, value in record.items() if key not in foreign}


def _written(call: object, syntax: Syntax) -> str:
    """Return a call as text. A malformed one is the model's mistake, and will not parse."""
    try:
        return syntax.write([read_call(call)])
    except InputError:
        return syntax.open_tag + strict_json.dumps(call) + syntax.close_tag
