"""A chat completion as a response of the Responses API, whole or as the events of a stream."""

from collections.abc import Iterator
from itertools import count

from feasible_mass.core.records import Json
from feasible_mass.serving.errors import ApiError

# The request's parameters that a response repeats, with their defaults.
_REPEATED: Json = {
    **dict.fromkeys(("instructions", "max_output_tokens", "previous_response_id", "reasoning")),
    **{"tools": [], "tool_choice": "auto", "parallel_tool_calls": True, "metadata": {}},
    **{"temperature": 0, "top_p": 1, "store": True, "text": {"format": {"type": "text"}}},
}
# For each kind of part, the key of its text.
_TEXT_KEYS = {"reasoning_text": "text", "output_text": "text", "refusal": "refusal"}
_ARGUMENTS = "response.function_call_arguments"


def response_of(body: Json, completion: Json, namespaces: dict[str, Json]) -> Json:
    """`namespaces` has the `namespace` and the `name` of each tool that is in one."""
    choice, usage = completion["choices"][0], completion.get("usage") or {}
    is_cut = choice["finish_reason"] == "length"
    output = _items(completion, choice["message"], namespaces)
    for item in output:
        item["status"] = "incomplete" if is_cut else "completed"
        if item["type"] == "message" and "text" in item["content"][0]:
            item["content"][0]["logprobs"] = (choice["logprobs"] or {}).get("content") or []
    read, written = (usage.get(key) or 0 for key in ("prompt_tokens", "completion_tokens"))
    return _opening(body, completion) | {
        "status": "incomplete" if is_cut else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if is_cut else None,
        "output": output,
        "usage": {
            "input_tokens": read,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": written,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": read + written,
        },
        "feasible_mass": choice["feasible_mass"],
    }


def _opening(body: Json, completion: Json) -> Json:
    return {key: body.get(key, default) for key, default in _REPEATED.items()} | {
        "id": _id("resp", completion),
        "object": "response",
        "created_at": completion["created"],
        "model": completion["model"],
        **{"status": "in_progress", "error": None, "incomplete_details": None},
        **{"output": [], "usage": None},
    }


def _id(prefix: str, completion: Json) -> str:
    return f"{prefix}_{completion['id'].removeprefix('chatcmpl-')}"


def _items(completion: Json, message: Json, namespaces: dict[str, Json]) -> list[Json]:
    """Return the output items of a message, or of a chunk's delta."""
    items: list[Json] = []
    if thought := message.get("reasoning_content"):
        content = [{"type": "reasoning_text", "text": thought}]
        items.append(
            {"id": _id("rs", completion), "type": "reasoning", "summary": [], "content": content}
        )
    text, refusal = message.get("content"), message.get("refusal")
    if text is not None or refusal:
        part: Json = {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
        content = [{"type": "refusal", "refusal": refusal} if text is None else part]
        item = {"type": "message", "role": "assistant", "content": content}
        items.append({"id": _id("msg", completion)} | item)
    for number, call in enumerate(message.get("tool_calls") or ()):
        function, name = call["function"], _id("fc", completion) + str(call.get("index", number))
        item = {"id": name, "type": "function_call", "call_id": call.get("id"), **function}
        items.append(item | namespaces.get(function.get("name"), {}))
    return items


class Events:
    """Turns a stream's chunks into events. An item is done when the next one begins."""

    def __init__(self, body: Json, namespaces: dict[str, Json]) -> None:
        self._body, self._namespaces, self._numbers = body, namespaces, count()
        self._opening: Json = {}
        self._sent: list[Json] = []  # the items, as far as they have been sent

    def of_chunk(self, chunk: Json) -> Iterator[Json]:
        if not self._opening:
            self._opening = _opening(self._body, chunk)
            yield self._event("response.created", response=self._opening)
            yield self._event("response.in_progress", response=self._opening)
        for item in _items(chunk, chunk["choices"][0]["delta"], self._namespaces):
            part = item["content"][0] if "content" in item else None
            key = _TEXT_KEYS[part["type"]] if part else "arguments"
            more = (part or item)[key]
            if not self._sent or self._sent[-1]["id"] != item["id"]:
                if self._sent:
                    yield from self._done(self._sent[-1] | {"status": "completed"})
                (part or item)[key] = ""
                self._sent.append(item)
                empty: Json = {"content": []} if part else {}
                added = item | empty | {"status": "in_progress"}
                yield self._event("response.output_item.added", **self._index, item=added)
                if part:
                    yield self._of_part("response.content_part.added", part=dict(part))
            sent = self._sent[-1]
            (sent["content"][0] if part else sent)[key] += more
            if more and part:
                yield self._of_part(f"response.{part['type']}.delta", delta=more, logprobs=[])
            elif more:
                yield self._of_item(f"{_ARGUMENTS}.delta", delta=more)

    def of_response(self, response: Json) -> Iterator[Json]:
        if self._sent:
            yield from self._done(self._sent[-1] | {"status": response["status"]})
        yield self._event(f"response.{response['status']}", response=response)

    def of_error(self, error: ApiError) -> Iterator[Json]:
        code = "rate_limit_exceeded" if error.status == 429 else "server_error"
        failure = {"status": "failed", "error": {"code": code, "message": str(error)}}
        # OpenAI's SDK raises for an event that has an `error`.
        yield self._event("error", **error.body, code=error.code, message=str(error), param=None)
        yield self._event("response.failed", response=self._opening | failure)

    def _done(self, item: Json) -> Iterator[Json]:
        for part in item.get("content", ()):
            text = {(key := _TEXT_KEYS[part["type"]]): part[key]}
            yield self._of_part(f"response.{part['type']}.done", **text, logprobs=[])
            yield self._of_part("response.content_part.done", part=part)
        if "arguments" in item:
            yield self._of_item(
                f"{_ARGUMENTS}.done", name=item["name"], arguments=item["arguments"]
            )
        yield self._event("response.output_item.done", **self._index, item=item)

    @property
    def _index(self) -> Json:
        return {"output_index": len(self._sent) - 1}

    def _of_part(self, kind: str, **fields: object) -> Json:
        return self._of_item(kind, content_index=0, **fields)

    def _of_item(self, kind: str, **fields: object) -> Json:
        return self._event(kind, item_id=self._sent[-1]["id"], **self._index, **fields)

    def _event(self, kind: str, **fields: object) -> Json:
        return {"type": kind, "sequence_number": next(self._numbers), **fields}
