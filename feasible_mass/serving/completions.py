"""A reply as OpenAI's chat completion, whole or as the chunks of a stream."""

import json
import re
import time
from math import exp

from feasible_mass.core import strict_json
from feasible_mass.core.records import Json, schemas_of
from feasible_mass.serving.errors import ApiError
from feasible_mass.serving.reply import Reply, call_id
from feasible_mass.serving.request import Turn

_BEFORE_MARKUP = re.compile(r"\A[^<{]*")


class ChatApi:
    """How one request and its answer are written. Another API translates to and from this one."""

    streams_calls = True  # whether a client can tell that a call which it was sent is cut

    def chat_request(self, body: Json) -> Json:
        return body

    def keep(self, completion: Json) -> None:
        """Take the completion, before the client sees its end."""

    def reply(self, completion: Json) -> Json:
        return completion

    def error(self, error: ApiError) -> ApiError:
        return error

    def lines(self, chunks: list[Json]) -> str:
        return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks)

    def last_lines(self, ending: Json | ApiError) -> str:
        return self.lines([ending.body]) if isinstance(ending, ApiError) else "data: [DONE]\n\n"


def completion_of(name: str, turn: Turn, reply: Reply) -> Json:
    body = {"object": "chat.completion", "choices": [choice_of(name, reply)], "usage": reply.usage}
    return _header(turn, name) | body


def choice_of(name: str, reply: Reply) -> Json:
    """`name` is the model that answered. Only one that ran here has a tax."""
    ours = {
        "tax": reply.tax if reply.log_z else None,
        "min_z": exp(min(reply.log_z)) if reply.log_z else None,
        "confidence": reply.confidence,
        "valid": reply.valid,
        "problem": reply.problem,
        "withheld": reply.withheld,
        "candidate": vars(reply.candidate) if reply.candidate else None,
        "answered_by": name,
        "ignored": reply.ignored,
    }
    return {
        "index": 0,
        "message": {"refusal": None} | reply.message,
        "logprobs": None
        if reply.logprobs is None
        else {"content": reply.logprobs, "refusal": None},
        "finish_reason": "tool_calls" if reply.calls else reply.finish_reason,
        "feasible_mass": ours,
    }


def joined(completions: list[Json]) -> Json:
    """Return one completion with the choices of all. Their prompt counts once."""
    first, *others = completions
    usage = dict(first["usage"] or {})
    more = sum((each["usage"] or {}).get("completion_tokens") or 0 for each in others)
    for key in ("completion_tokens", "total_tokens") if more else ():
        usage[key] = (usage.get(key) or 0) + more
    choices = [each["choices"][0] | {"index": at} for at, each in enumerate(completions)]
    return first | {"choices": choices, "usage": usage or None}


def _header(turn: Turn, name: str) -> Json:
    return {"id": f"chatcmpl-{turn.id}", "created": int(time.time()), "model": name}


class Chunks:
    """Turns an output that grows into deltas, each of which holds only what is new."""

    def __init__(self, name: str, turn: Turn) -> None:
        self._turn, self._with_usage = turn, bool(turn.request.stream_options.include_usage)
        # The text with which each possible call begins, and its tool's name.
        head = turn.task.call_format.syntax.head
        self._heads = {head(tool): tool for tool in schemas_of(turn.task.callable_tools)}
        self._header = _header(turn, name) | {"object": "chat.completion.chunk"}
        self._header |= {"usage": None} if self._with_usage else {}
        self._content = 0  # the characters of the reply that have been sent
        self._arguments: list[int] = []  # the same for each call

    def so_far(self, token_ids: list[int]) -> list[Json]:
        text = self._turn.task.call_format.text(token_ids).rstrip("\ufffd")  # half a character
        content, calls = self._split(text)
        turn, form = self._turn, self._turn.form
        content = _without_a_begun_stop(turn.task.before_stop(content), turn.task.stop)
        if turn.task.example.tools and (form is None or form.json_schema is None):
            content = _BEFORE_MARKUP.findall(content)[0]  # what follows may be a garbled call
        return self._new(content if turn.streams_text else "", calls if turn.streams_calls else [])

    def last(self, completion: Json, text: str) -> list[Json]:
        """Return what remains. Where nothing was sent yet, that is each choice's message."""
        chunks: list[Json] = []
        for choice in completion["choices"]:
            message, index = choice["message"], {"index": choice["index"]}
            if self._content and choice["feasible_mass"]["withheld"]:
                chunks.append(self._chunk({"content": f" {message['content']}"}))
            elif self._content or self._arguments:
                chunks += self._new(*self._split(text))
            else:
                self._header["model"], delta = completion["model"], dict(message)
                if calls := message.get("tool_calls"):
                    delta["tool_calls"] = [call | {"index": at} for at, call in enumerate(calls)]
                chunks.append(self._chunk(delta, index))
            ending = {key: choice[key] for key in ("finish_reason", "logprobs", "feasible_mass")}
            chunks.append(self._chunk({}, index | ending))
        if self._with_usage:
            chunks.append(self._header | {"choices": [], "usage": completion.get("usage")})
        return chunks

    def _split(self, text: str) -> tuple[str, list[tuple[str, str]]]:
        """Return the reply's text, or each call's name and arguments, as far as those are known.
        Calls that are not JSON are known only at the end."""
        syntax = self._turn.task.call_format.syntax
        calls: list[tuple[str, str]] = []
        is_json = syntax.writes_json and text.startswith(syntax.before)
        rest = text.removeprefix(syntax.before) if is_json else ""
        while head := next(filter(rest.startswith, self._heads), None):
            body = rest.removeprefix(head)
            try:
                end = strict_json.decode_at(body, 0)[1]
            except ValueError:
                end = len(body)
            calls.append((self._heads[head], body[:end]))
            rest = body[end + len(syntax.tail + syntax.separator) :]
        return "" if self._turn.task.may_be_a_call(text) else text, calls

    def _new(self, content: str, calls: list[tuple[str, str]]) -> list[Json]:
        deltas: list[Json] = []
        is_first = not (self._content or self._arguments)
        if more := content[self._content :]:
            deltas.append({"content": more})
            self._content = len(content)
        for at, (name, arguments) in enumerate(calls):
            if at == len(self._arguments):
                opening = {"index": at, "id": call_id(self._turn.id, at), "type": "function"}
                deltas.append(
                    {"tool_calls": [opening | {"function": {"name": name, "arguments": ""}}]}
                )
                self._arguments.append(0)
            if more := arguments[self._arguments[at] :]:
                deltas.append({"tool_calls": [{"index": at, "function": {"arguments": more}}]})
                self._arguments[at] = len(arguments)
        if deltas and is_first:
            deltas[0] = {"role": "assistant"} | deltas[0]
        return list(map(self._chunk, deltas))

    def _chunk(self, delta: Json, ending: Json | None = None) -> Json:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": None}
        return self._header | {"choices": [choice | (ending or {})]}


def _without_a_begun_stop(text: str, stops: tuple[str, ...]) -> str:
    """Hold back an end of the text that may be the start of a stop text."""
    starts = range(max(0, len(text) - max(map(len, stops), default=0)), len(text))
    begun = (at for at in starts if any(stop.startswith(text[at:]) for stop in stops))
    return text[: next(begun, len(text))]
