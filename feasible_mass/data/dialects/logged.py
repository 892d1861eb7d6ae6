"""What goes to and comes from OpenAI's and Anthropic's APIs, and TRL's forms of the same."""

from typing import Any

from feasible_mass.data.embedded import decoded
from feasible_mass.data.messages import as_history, one_turn, read_messages
from feasible_mass.errors import InputError, notice_once
from feasible_mass.records import Json

_REQUEST_KEYS = ("request", "request_body", "body", "params", "input")
_RESPONSE_KEYS = ("response", "response_body", "output")
_CUT = ("length", "max_tokens", "incomplete")


def is_request(record: Json) -> bool:
    if "messages" in record or "prompt" in record:
        return True
    return "input" in record and "instruction" not in record  # not Alpaca's, which has no tools


def is_exchange(record: Json) -> bool:
    """A request under a key of its own, with or without the response."""
    if "messages" in record:
        return False
    return any(
        isinstance(record.get(key), dict) or str(record.get(key))[:1] == "{"
        for key in _REQUEST_KEYS
        if key != "input" or not isinstance(record.get(key), str)
    )


def read_request(record: Json) -> Json:
    """Every assistant turn of `messages` or `input` is a reference, but none of a `prompt`."""
    if record.get("previous_response_id"):
        raise InputError(
            "its earlier turns are behind `previous_response_id`. Log them in `input`."
        )
    if "messages" in record:
        messages = decoded(record["messages"], "messages")
    elif "prompt" in record and "input" not in record:
        messages = as_history(read_messages(_listed(record["prompt"], "user")))
        messages += _listed(record.get("completion") or [], "assistant")
    else:
        messages = _listed(record["input"], "user")
    if not isinstance(messages, list) or not messages:
        raise InputError('there are no messages. Give a list of {"role", "content"} objects.')
    system = record.get("system") or record.get("instructions")
    if system and not (isinstance(messages[0], dict) and messages[0].get("role") == "system"):
        messages = [{"role": "system", "content": system}, *messages]
    elif system and system != messages[0].get("content"):
        notice_once("Where `messages` starts with a system message, `system` is not read.")
    reply = record.get("response") or record.get("output") or ("choices" in record and record)
    if reply and read_messages(messages)[-1]["role"] != "assistant":
        messages = [*messages, _reference(reply)]
    return record | {"messages": messages}


def read_exchange(record: Json) -> Json:
    """Only the response is a reference: a log holds each earlier turn in a line of its own."""
    request = _body(next(record[key] for key in _REQUEST_KEYS if key in record), "request")
    if not (isinstance(request, dict) and is_request(request)):
        raise InputError("the request holds no `messages` or `input`. Log its whole body.")
    request = read_request({key: value for key, value in request.items() if value is not None})
    messages = as_history(read_messages(request["messages"]))
    if record.get("error"):
        raise InputError(f"the request failed ({record['error']}). Remove it.")
    if response := next((record[key] for key in _RESPONSE_KEYS if key in record), None):
        messages.append(_reference(response))
    tools = {key: request[key] for key in ("tools", "functions") if key in request}
    return record | tools | {"messages": messages}


def is_response(value: Any) -> bool:
    return isinstance(value, dict) and bool(
        value.get("choices")
        or isinstance(value.get("output"), list)
        or value.get("role") == "assistant"
    )


def unwrap_response(response: Any) -> tuple[list[Any], bool]:
    """Its messages or items, and whether the token limit cut it."""
    if isinstance(response, str) and not response.lstrip().startswith(("{", "[")):
        return _listed(response, "assistant"), False
    response = _body(response, "response")
    if isinstance(response, list):
        return response, False
    if not is_response(response):
        error = response.get("error") if isinstance(response, dict) else None
        cause = f"the request failed ({error})" if error else "the response holds no message"
        raise InputError(f"{cause}. Remove it.")
    if choices := response.get("choices"):
        response = choices[0] if isinstance(choices, list) else None
        if not isinstance(response, dict) or not isinstance(response.get("message"), dict):
            raise InputError("the response holds no `message`. Join a stream's chunks first.")
        if len(choices) > 1:
            notice_once("Of a response with several `choices`, only the first is read.")
        items = [{"role": "assistant"} | response["message"]]
    else:
        items = response["output"] if isinstance(response.get("output"), list) else [response]
    return items, any(response.get(k) in _CUT for k in ("finish_reason", "stop_reason", "status"))


def _reference(response: Any) -> Json:
    items, cut = unwrap_response(response)
    if cut:
        raise InputError("the response was cut at its token limit. Remove it.")
    return one_turn(items)


def _body(value: Any, key: str) -> Any:
    """Proxies and batch files wrap it, as an object or as text."""
    value = decoded(value, key)
    return decoded(value["body"], key) if isinstance(value, dict) and value.get("body") else value


def _listed(messages: Any, role: str) -> Any:
    if isinstance(messages, str):
        return [{"role": role, "content": messages}]
    return messages if isinstance(messages, list) else [messages]
