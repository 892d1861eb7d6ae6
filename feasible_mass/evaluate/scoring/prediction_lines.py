"""Reads one line of a predictions file as an `Output`.

A line gives `calls`, or `output` as text, or an API's raw response, or a `result` that
`bfcl generate` wrote. A line of a run's own `samples.jsonl` is read the same way.
"""

import ast
import re
from contextlib import suppress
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
from feasible_mass.data.json_records import json_or_literal, parse_python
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
from feasible_mass.formats.probes import split_thought
from feasible_mass.formats.syntax import Syntax
from feasible_mass.formats.syntaxes import HERMES, SYNTAXES

FROM_RESPONSE = "from_response"
NO_PREDICTION = "no prediction"  # stored runs are read by this text
_BFCL_FAILURE = "Error during inference"


class _Labels(BaseModel):
    """The keys of a line that are not fields of `Output`."""

    id: str | int
    data: str | None = None
    calls: list[Any] = []


_OUTPUT = TypeAdapter(Output)
_CALL_KEYS = ("calls", "tool_calls", "toolCalls", "function_call")
_OUR_KEYS = {each.name for record in (Output, Judgement) for each in fields(record)}
_KNOWN_KEYS = (
    HARMLESS_KEYS | ENDING_KEYS | _OUR_KEYS | {*ID_KEYS, *_CALL_KEYS, "data", FROM_RESPONSE}
)
_NEED_A_TRACE = {"values", "confidence", "scope", "withheld", "candidate", "reply"}
_OUR_SHAPES = {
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
    """Return whether the line holds an API's raw response, and not `calls` or a text."""
    output = record.get("output")
    if isinstance(output, str):
        return False
    if is_response(record):
        return "calls" not in record
    if any(record.get(key) is not None for key in _CALL_KEYS):
        return False
    return isinstance(output, dict) or bool(record.keys() & {*RESPONSE_KEYS, "error"} - {"output"})


def names_an_example(record: Json) -> bool:
    """Return whether the line carries an example's id. A bare response's `id` is the API's own."""
    keys = ("custom_id",) if is_response(record) else ID_KEYS
    return any(record.get(key) is not None for key in keys)


def from_response(record: Json) -> Json:
    """Convert a raw response to a line with `calls` and `output`. A failure counts as missing."""
    is_bare = is_response(record)  # its `model` may name another snapshot in every line
    keys = ("data", "decoding") if is_bare else ("data", "decoding", "model")
    ids = (record[key] for key in ID_KEYS if record.get(key) is not None)
    line = {key: record.get(key) for key in keys} | {"id": next(ids, ""), "output": ""}
    line[FROM_RESPONSE] = True
    response = record if is_bare else response_of(record)
    if not is_bare:
        used = next(filter(record.get, RESPONSE_KEYS), "")
        account_for(record, _KNOWN_KEYS - {*_CALL_KEYS, "output"} | {used, "error"}, "a prediction")
    if "result" in record and (bfcl := _bfcl_result(record["result"])):
        return line | bfcl
    if failure_of(record) or not response or str(response).startswith(_BFCL_FAILURE):
        return line | {"problem": NO_PREDICTION}
    items, ending = unwrap_response(response)
    parts = [_parts(item) for item in items]
    text = "\n".join(filter(None, (text for each in parts for text in each.texts)))
    is_cut = (ending := ending or ending_of(record)) and not ending.startswith(REFUSED)
    calls = [call for each in parts for call in each.calls]
    return line | {"output": text, "calls": calls, "finish_reason": "length" if is_cut else "stop"}


def _parts(item: Any) -> Parts:
    if not (kind_of(item) or role_of(item)):
        raise InputError(f"a response's item is neither a message nor a call. {_SHAPE}")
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
    if not record.get("calls"):
        calls = parts_of_item({key: record.get(key) for key in _CALL_KEYS}).calls
        record = record | {"calls": calls} if calls else record
    record = _without_foreign_keys({k: value for k, value in record.items() if value is not None})
    # Older runs lack `text_unknown`. There, an empty output was right only if it meant "no calls".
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
                f"`{values}` must have one value for each of `{steps}`. Restore the line."
            )
    syntax = own or syntax
    if not output.token_ids and output.thought is None:
        thought, text = split_thought(_STOP_TOKENS.sub("", output.output))
        output = replace(output, output=text, thought=thought)
    if record.get("calls"):
        if not syntax.is_plain:  # writing the calls in it could lose a value's type
            syntax, output = HERMES, replace(output, syntax=HERMES.name)
        written = syntax.separator.join(_written(call, syntax) for call in record["calls"])
        output = replace(output, output=written, tokens=None, top_tokens=None)
    return output


def _without_foreign_keys(record: Json) -> Json:
    """Drop keys such as `tokens` if another program wrote them, which their shape shows."""
    steps = len(record["token_ids"]) if isinstance(record.get("token_ids"), list) else 0
    keys = ("tokens", "log_p", "top_tokens", "top_log_p", "top_allowed")
    sizes = {key: len(record[key]) for key in keys if isinstance(record.get(key), list)}
    top = sizes.get("top_tokens", 0)
    fitting = {key for key in sizes if sizes[key] == (top if key.startswith("top_") else steps)}
    if not (steps and "tokens" in fitting and all(type(each) is str for each in record["tokens"])):
        fitting = set()
    elif top % steps or "top_log_p" not in fitting:
        fitting &= {"tokens", "log_p"}
    foreign = {
        key for key in record.keys() & _OUR_SHAPES if not _OUR_SHAPES[key].is_valid(record[key])
    }
    foreign |= set(keys) - fitting
    if not steps:
        foreign |= _NEED_A_TRACE
    return {key: value for key, value in record.items() if key not in foreign}


def _written(call: object, syntax: Syntax) -> str:
    """Return a call as text. A malformed one is the model's mistake, and will not parse."""
    try:
        return syntax.write([read_call(call)])
    except InputError:
        return syntax.open_tag + strict_json.dumps(call) + syntax.close_tag


def _bfcl_result(result: Any) -> Json | None:
    """Return the `calls` of BFCL's result, or None for a plain reply or an API's own response."""
    if result in ([], ""):
        return {"calls": []}
    if isinstance(result, str):
        return _python_calls(result)
    if not isinstance(result, list):
        return None
    if all(isinstance(each, list) for each in result):
        raise InputError("this result is from a multi-turn category. Score a single-turn category.")
    if not all(isinstance(each, dict) and len(each) == 1 for each in result):
        return None
    return {"calls": [{"name": k, "arguments": v} for each in result for k, v in each.items()]}


def _python_calls(text: str) -> Json | None:
    """Read `[f(a=1), g()]`, the form that BFCL's prompt asks for. The text is never run."""
    with suppress(ValueError, InputError):
        parsed = parse_python(text.strip("`\n ").removeprefix("python"))
        nodes = parsed.elts if isinstance(parsed, ast.List) else [parsed]
        calls = [node for node in nodes if isinstance(node, ast.Call)]
        if len(calls) == len(nodes):
            return {"calls": [{"name": ast.unparse(c.func), "arguments": _named(c)} for c in calls]}
    return None


def _named(call: ast.Call) -> Json:
    """As in BFCL's parser, a positional argument is dropped and a variable gives its name."""
    arguments = {}
    for keyword in call.keywords:
        text = arguments[str(keyword.arg)] = ast.unparse(keyword.value)
        with suppress(InputError):
            arguments[str(keyword.arg)] = json_or_literal(text, "")
    return arguments
