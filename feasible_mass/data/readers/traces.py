"""Readers for the exports of tracing tools: OpenTelemetry's spans and LangSmith's runs.

A trace has a span or a run for each call to the model, so only that call's output is a reference.
Its other spans are skipped: an agent's own has the final reply, without the calls that led to it.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from feasible_mass.core.errors import InputError, abridged
from feasible_mass.core.records import Json
from feasible_mass.data.findings import remark
from feasible_mass.data.json_records import decoded
from feasible_mass.data.messages import read_messages, role_of
from feasible_mass.data.readers.logs import read_exchange

_OF_A_MODEL = (None, "chat", "generate_content", "text_completion", "llm")
_OTHER_OBSERVATIONS = ("SPAN", "EVENT", "AGENT", "TOOL", "CHAIN", "RETRIEVER", "EMBEDDING")
_SPAN_KEYS = ("spanId", "span_id", "context", "startTimeUnixNano", "start_time")
_OF_A_REQUEST = ("tools", "functions", "tool_choice", "function_call", "response_format")
# The attributes of OpenTelemetry's conventions, of OpenLLMetry and of OpenInference.
_INPUTS = ("gen_ai.input.messages", "gen_ai.prompt", "llm.input_messages")
_OUTPUTS = ("gen_ai.output.messages", "gen_ai.completion", "llm.output_messages")
_TOOLS = ("gen_ai.tool.definitions", "llm.request.functions", "llm.tools")
_WRAPPERS = ("message", "message_content", "tool_call", "tool", "json_schema")
_MOST_STEPS = 16  # in an attribute's name


def spans_in(record: Json) -> Iterator[Json]:
    """Yield each span of a line that an OTLP exporter wrote. Any other record is yielded itself."""

    def under(holders: list[Any], key: str) -> list[Any]:
        lists = (each.get(key) for each in holders if isinstance(each, dict))
        return [item for each in lists if isinstance(each, list) for item in each]

    spans = under(under(under([record], "resourceSpans"), "scopeSpans"), "spans")
    yield from [each for each in spans if isinstance(each, dict)] or [record]


def read_span(record: Json) -> Json | None:
    if not (attributes := _attributes(record)) and not record.keys() & {"spanId", "span_id"}:
        return None
    messages, outputs, tools = (_listed(attributes, names) for names in (_INPUTS, _OUTPUTS, _TOOLS))
    is_span = "attributes" in record or "spanId" in record
    if not messages and not (is_span and record.keys() & {*_SPAN_KEYS}):
        return None
    if not messages and record.keys() & {"messages", "input", "prompt", "request"}:
        return None
    kind = attributes.get("gen_ai.operation.name") or attributes.get("openinference.span.kind")
    if not messages or (kind and str(kind).lower()) not in _OF_A_MODEL:
        raise InputError("the span holds no messages of a call to a model. Record their content.")
    status = record["status"] if isinstance(record.get("status"), dict) else {}
    code = str(status.get("status_code") or status.get("code"))
    error = attributes.get("error.type") or (code if re.search("^2$|ERROR", code) else None)
    if system := attributes.get("gen_ai.system_instructions"):
        with suppress(InputError):
            system = parts if isinstance(parts := decoded(system, ""), list) else system
        messages = [{"role": "system", "content": system}, *messages]
    if len(outputs) > 1:
        remark("the output messages of a span after its first")
    output = [{"role": "assistant"} | each if isinstance(each, dict) else each for each in outputs]
    request = {"messages": messages, "tools": tools}
    return read_exchange({"request": request, "response": output[:1], "error": error})


def _attributes(record: Json) -> Json:
    """Return a span's attributes, from an object, from OTLP's list or from the record itself."""
    given = record.get("attributes")
    with suppress(InputError):
        given = decoded(given, "attributes")
    if isinstance(given, list):
        given = _plain({"kvlistValue": {"values": given}})
    if isinstance(given, dict):
        return given
    flat = {key.removeprefix("attributes."): value for key, value in record.items()}
    return {key: value for key, value in flat.items() if key.startswith(("gen_ai.", "llm."))}


def _plain(value: Any) -> Any:
    """Return OTLP's typed value as plain JSON."""
    match value:
        case {"kvlistValue": {"values": list(pairs)}}:
            return {str(p.get("key")): _plain(p.get("value")) for p in pairs if isinstance(p, dict)}
        case {"arrayValue": {"values": list(items)}}:
            return list(map(_plain, items))
        case {"intValue": str(digits)} if re.fullmatch(r"-?\d{1,20}", digits):
            return int(digits)
        case {"arrayValue": _} | {"kvlistValue": _}:
            return [] if "arrayValue" in value else {}
    return next(iter(value.values()), None) if isinstance(value, dict) else value


def _listed(attributes: Json, names: tuple[str, ...]) -> list[Any]:
    """Return the first of these lists. It is JSON, or has an attribute for each of its leaves."""
    for name in names:
        leaves = {
            key.removeprefix(f"{name}."): value
            for key, value in attributes.items()
            if re.match(rf"{re.escape(name)}\.\d", key) and key.count(".") < _MOST_STEPS
        }
        if isinstance(found := _nested(leaves) or decoded(attributes.get(name), name), list):
            return found
    return []


def _nested(leaves: Json) -> Any:
    """Turn dotted names into objects and lists, without the wrappers around their items."""
    groups: dict[str, Json] = defaultdict(dict)
    for name, value in leaves.items():
        first, _, rest = name.partition(".")
        groups[first][rest] = value
    whole = {key: own[""] if "" in own else _nested(own) for key, own in groups.items()}
    if all(re.fullmatch(r"[0-9]{1,9}", key) for key in whole):
        return [whole[key] for key in sorted(whole, key=int)]
    if len(whole) == 1 and (key := next(iter(whole))) in _WRAPPERS:
        return whole[key]
    return {"content" if key == "contents" else key: value for key, value in whole.items()}


def read_observation(record: Json) -> None:
    """Skip those of Langfuse's observations that are not a call to a model."""
    if record.get("type") in _OTHER_OBSERVATIONS and record.keys() & {"input", "name"}:
        raise InputError(f"it is an observation of the type {record['type']}, and not a model's.")


def read_run(record: Json) -> Json | None:
    """A run of LangSmith, or an example of one of its chat data sets."""
    if "inputs" not in record or not (record.keys() & {"run_type", "outputs"}):
        return None
    if (kind := record.get("run_type")) not in _OF_A_MODEL:
        raise InputError(f"it is a run of the type {abridged(str(kind), 40)!r}, and not a model's.")
    inputs, outputs, extra = (decoded(record.get(k), k) for k in ("inputs", "outputs", "extra"))
    if not isinstance(inputs, dict) or not (
        messages := inputs.get("messages") or inputs.get("input")
    ):
        if kind:
            raise InputError("the run holds no `messages`, so it is not a chat model's.")
        return None
    match extra:
        case {"invocation_params": dict(sent)}:
            inputs = {key: sent[key] for key in _OF_A_REQUEST if sent.get(key)} | inputs
    match outputs:
        case {"generations": [[dict(first), *_], *_] | [dict(first), *_]}:
            info = first.get("generation_info")
            message = first.get("message") or {"role": "assistant", "content": first.get("text")}
            outputs = {"output": [message]} | (info if isinstance(info, dict) else {})
        case {"output": dict(message)} | {"message": dict(message)} if "choices" not in message:
            outputs = [message]
        case {"messages": [dict(message)]}:
            outputs = [message]
        case {"messages": list(turns)} if isinstance(messages, list):  # an agent's whole run
            is_whole = role_of(read_messages(turns)[0]) in ("system", "user")
            return {
                "messages": turns if is_whole else messages + turns,
                "tools": inputs.get("tools"),
            }
    inputs = {key: value for key, value in inputs.items() if key != "input"}
    if isinstance(messages, list) and isinstance(messages[0], list):  # a batch of one
        messages = messages[0]
    request = inputs | {"input" if isinstance(messages, str) else "messages": messages}
    return read_exchange({"request": request, "response": outputs, "error": record.get("error")})
