"""OpenAI's Responses API. Its request becomes a chat completion's, and so takes the same path."""

import json
from collections.abc import Iterable
from threading import Lock
from typing import Any

from cachetools import LRUCache

from feasible_mass.core.errors import abridged
from feasible_mass.core.records import Json
from feasible_mass.data.findings import remark
from feasible_mass.data.messages import in_namespace
from feasible_mass.data.parts import kind_of
from feasible_mass.serving.completions import ChatApi
from feasible_mass.serving.errors import ApiError
from feasible_mass.serving.response_events import Events, response_of

STORE_BYTES = 64 * 2**20
_ENTRY_BYTES = 300  # of memory, beside an entry's text
_CHAT_NAMES = {"max_output_tokens": "max_completion_tokens"}
_OWN_NAMES = {
    "messages": "input",
    "response_format": "text",
    "max_completion_tokens": "max_output_tokens",
}
_KEPT_ELSEWHERE = "Send the instructions and the earlier items, or `previous_response_id`"
_REFUSED = {"conversation": _KEPT_ELSEWHERE, "prompt": _KEPT_ELSEWHERE, "background": "Remove it"}


class Store:
    """The latest responses with their conversations, and their output items, in memory."""

    def __init__(self, most_bytes: int = STORE_BYTES) -> None:
        self._texts = LRUCache[str, str](most_bytes, lambda text: len(text) + _ENTRY_BYTES)
        self._lock, self.most_for_one = Lock(), most_bytes // 4

    def add(self, response: Json, items: list[Any]) -> None:
        entries = {each["id"]: each for each in response["output"]}
        entries[response["id"]] = {"response": response, "items": items + response["output"]}
        texts = {name: json.dumps(entry) for name, entry in entries.items()}
        with self._lock:
            for name, text in texts.items():
                if len(text) + _ENTRY_BYTES <= self.most_for_one:
                    self._texts[name] = text

    def get(self, name: object) -> Json | None:
        with self._lock:
            text = self._texts.get(str(name))
        return json.loads(text) if text else None

    def entry(self, name: object, param: str | None = None) -> Json:
        if (entry := self.get(name)) and "response" in entry:
            return entry
        raise ApiError(
            f"the response {abridged(str(name), 80)!r} is not stored. The server keeps only its "
            "latest ones, until it stops. Send the earlier items in `input`.",
            param,
            "previous_response_not_found" if param else "not_found",
            400 if param else 404,
        )

    def delete(self, name: str) -> None:
        items = self.entry(name)["response"]["output"]
        with self._lock:
            for each in (name, *(item["id"] for item in items)):
                self._texts.pop(each, None)


class ResponsesApi(ChatApi):
    """One request to `/v1/responses`."""

    streams_calls = False  # a client runs a call once it is done, even if a later one is cut

    def __init__(self, store: Store) -> None:
        self._store = store

    def chat_request(self, body: Json) -> Json:
        self._body = {key: value for key, value in body.items() if value is not None}
        chat = {_CHAT_NAMES.get(key, key): value for key, value in self._body.items()}
        for key, remedy in _REFUSED.items():
            if chat.pop(key, None):
                raise ApiError(f"`{key}` is not supported. {remedy}.", key, "unsupported_parameter")
        self._items = self._conversation(chat.pop("input", []), chat.pop("previous_response_id", 0))
        system = chat.pop("instructions", None)
        chat["messages"] = [{"role": "system", "content": system}] if system else []
        for item in self._items:
            _add_item(chat["messages"], item)
        self._namespaces: dict[str, Json] = {}
        if isinstance(tools := chat.get("tools"), list):
            chat["tools"] = [function for tool in tools for function in self._functions(tool)]
        if isinstance(choice := chat.get("tool_choice"), dict):
            chat["tool_choice"] = _tool_choice(choice)
        text, reasoning = (dict(_object(chat, key)) for key in ("text", "reasoning"))
        if form := _object(text, "format"):
            schema = {key: value for key, value in form.items() if key != "type"}
            chat["response_format"] = {"type": kind_of(form)} | (schema and {"json_schema": schema})
        chat |= {"reasoning_effort": reasoning.get("effort"), "verbosity": text.get("verbosity")}
        asks_logprobs = "message.output_text.logprobs" in str(chat.pop("include", ""))
        chat["logprobs"] = asks_logprobs or bool(chat.get("top_logprobs")) or None
        for key in ("truncation", "stream_options", "max_tool_calls", "store"):
            chat.pop(key, None)  # `max_tool_calls` counts only the calls of hosted tools
        self._events = Events(self._body, self._namespaces)
        return {key: value for key, value in chat.items() if value is not None}

    def keep(self, completion: Json) -> None:
        self._response = response_of(self._body, completion, self._namespaces)
        if self._body.get("store", True):
            self._store.add(self._response, self._items)

    def reply(self, completion: Json) -> Json:
        return self._response

    def error(self, error: ApiError) -> ApiError:
        """Name the parameter as this API does."""
        if error.param in _OWN_NAMES:
            message = str(error).replace(f"`{error.param}`", f"`{_OWN_NAMES[error.param]}`")
            return ApiError(message, _OWN_NAMES[error.param], error.code, error.status)
        return error

    def lines(self, chunks: list[Json]) -> str:
        return _lines(event for chunk in chunks for event in self._events.of_chunk(chunk))

    def last_lines(self, ending: Json | ApiError) -> str:
        if isinstance(ending, ApiError):
            return _lines(self._events.of_error(ending))
        return _lines(self._events.of_response(self._response))

    def _conversation(self, given: Any, previous: Any) -> list[Any]:
        """Return the stored items and the request's own, with each reference resolved."""
        if not isinstance(given, str | list):
            raise ApiError("`input` must be a text or a list of items.", "input")
        items = self._store.entry(previous, "previous_response_id")["items"] if previous else []
        given = [{"role": "user", "content": given}] if isinstance(given, str) else given
        size = 0
        users = [at for at, each in enumerate(given) if _role(each) == "user"]
        for at, item in enumerate(given):
            if not (isinstance(item, dict) and item.keys() - {"type"} == {"id"}):
                items.append(item)
            elif (stored := self._store.get(item["id"])) and "type" in stored:
                items.append(stored)
                if (size := size + len(json.dumps(stored))) > self._store.most_for_one:
                    raise ApiError("the items that `input` refers to are too large.", "input")
            elif (users and at < users[-1]) or str(item["id"]).startswith("rs_"):
                remark("a reference to an earlier item that is not stored")
            else:  # it may be a call, which would then be made again
                message = f"item {at + 1} of `input` refers to one that is not stored. Send it."
                raise ApiError(message, "input", "not_found", 404)
        return items

    def _functions(self, tool: Any) -> list[Any]:
        """Return the tool as chat completions have it. A namespace gives several."""
        match tool:
            case {"type": "namespace", "name": str(space), "tools": list(inner)}:
                named = [each for each in inner if isinstance(each, dict) and "name" in each]
                names = [in_namespace(space, str(each["name"])) for each in named]
                for name, each in zip(names, named, strict=True):
                    self._namespaces[name] = {"namespace": space, "name": each["name"]}
                return [_nested(e | {"name": n}) for n, e in zip(names, named, strict=True)]
        return [_nested(tool)]


def _nested(tool: Any) -> Any:
    if kind_of(tool) != "function" or "function" in tool:
        return tool
    function = {key: tool.get(key) for key in ("name", "description", "parameters")}
    function["name"] = function["name"] and in_namespace(tool.get("namespace"), function["name"])
    return {"type": "function", "function": {k: v for k, v in function.items() if v is not None}}


def _tool_choice(choice: Json) -> Json:
    if kind_of(choice) == "allowed_tools" and isinstance(tools := choice.get("tools"), list):
        allowed = {"mode": choice.get("mode", "auto"), "tools": list(map(_nested, tools))}
        return {"type": "allowed_tools", "allowed_tools": allowed}
    return _nested(choice)


def _add_item(messages: list[Any], item: Any) -> None:
    """Add the item as a message. A call joins the assistant's turn before it."""
    kind, last = kind_of(item), messages[-1] if messages else None
    if kind == "function_call":
        name = in_namespace(item.get("namespace"), str(item.get("name") or ""))
        function = {"name": name, "arguments": item.get("arguments")}
        if _role(last) != "assistant":
            messages.append({"role": "assistant", "content": None})
        call = {"id": item.get("call_id"), "type": "function", "function": function}
        messages[-1].setdefault("tool_calls", []).append(call)
    elif kind == "function_call_output":
        result = {"tool_call_id": item.get("call_id"), "content": _content(item.get("output"))}
        messages.append({"role": "tool"} | result)
    elif not isinstance(item, dict):
        raise ApiError("each item of `input` must be an object.", "input")
    elif kind in ("message", "") or _role(item):
        message = {"role": item.get("role"), "content": _content(item.get("content"))}
        if _role(item) == "assistant" and last and "tool_calls" in last and not last["content"]:
            last.update(message)
        else:
            messages.append(message)
    elif kind != "reasoning":
        remark(f"an item of the type {abridged(kind, 60)!r}")


def _content(content: Any) -> Any:
    def part(each: Any) -> Any:
        is_text = kind_of(each) in ("input_text", "output_text")
        return {"type": "text", "text": each.get("text")} if is_text else each

    return list(map(part, content)) if isinstance(content, list) else content


def _role(item: Any) -> Any:
    return item.get("role") if isinstance(item, dict) else None


def _object(holder: Json, key: str) -> Json:
    """Remove and return a parameter that must be an object."""
    if not isinstance(value := holder.pop(key, None) or {}, dict):
        raise ApiError(f"`{key}` must be an object.", key)
    return value


def _lines(events: Iterable[Json]) -> str:
    return "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events)
