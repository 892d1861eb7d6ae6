"""A reply as OpenAI's chat completion, whole or as the chunks of a stream."""

import re
import time
from math import exp

from feasible_mass.core import strict_json
from feasible_mass.core.records import Json, Output
from feasible_mass.serving.chat_request import ChatRequest
from feasible_mass.serving.reply import Reply, call_id
from feasible_mass.serving.served_model import ServedModel
from feasible_mass.serving.turn import Turn

_BEFORE_MARKUP = re.compile(r"\A[^<{]*")


def completion_of(
    name: str, model: ServedModel, request: ChatRequest, turn: Turn, reply: Reply, output: Output
) -> Json:
    logprobs = model.logprobs(output, request.top_logprobs) if request.logprobs else None
    choice = choice_of(name, reply)
    choice["logprobs"] = None if logprobs is None else {"content": logprobs, "refusal": None}
    read, written = len(turn.task.job.prompt_ids), len(reply.token_ids)
    written += len(output.prompt_ids or ()) - read if output.thought is not None else 0
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    return _header(turn, name) | {"object": "chat.completion", "choices": [choice], "usage": usage}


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
    }
    return {
        "index": 0,
        "message": {"refusal": None} | reply.message,
        "logprobs": None,
        "finish_reason": "tool_calls" if reply.calls else reply.finish_reason,
        "feasible_mass": ours,
    }


def _header(turn: Turn, name: str) -> Json:
    return {"id": f"chatcmpl-{turn.id}", "created": int(time.time()), "model": name}


class Chunks:
    """Turns an output that grows into deltas, each of which holds only what is new."""

    def __init__(self, name: str, turn: Turn, with_usage: bool) -> None:
        self._turn, self._heads, self._with_usage = turn, turn.heads, with_usage
        self._header = _header(turn, name) | {"object": "chat.completion.chunk"}
        self._header |= {"usage": None} if with_usage else {}
        self._content = 0  # the characters that have been sent, and those of each call
        self._arguments: list[int] = []

    def so_far(self, token_ids: list[int]) -> list[Json]:
        text = self._turn.task.call_format.text(token_ids).rstrip("\ufffd")  # half a character
        content, calls = self._split(text)
        turn, form = self._turn, self._turn.choices.form
        if turn.task.example.tools and (form is None or form.json_schema is None):
            content = _BEFORE_MARKUP.findall(content)[0]  # what follows may be a garbled call
        return self._new(content if turn.streams_text else "", calls if turn.streams_calls else [])

    def last(self, completion: Json, text: str) -> list[Json]:
        """Return what remains. Where nothing was sent yet, that is the completion's message."""
        choice, message = completion["choices"][0], completion["choices"][0]["message"]
        if self._content and choice["feasible_mass"]["withheld"]:
            chunks = [self._chunk({"content": f" {message['content']}"})]
        elif self._content or self._arguments:
            chunks = self._new(*self._split(text))
        else:
            self._header["model"] = completion["model"]
            delta = {key: message.get(key) for key in ("role", "content", "refusal")}
            delta |= {key: message[key] for key in message.keys() & {"reasoning_content"}}
            if calls := message.get("tool_calls"):
                delta["tool_calls"] = [call | {"index": at} for at, call in enumerate(calls)]
            chunks = [self._chunk(delta)]
        ending = {key: choice.get(key) for key in ("finish_reason", "logprobs", "feasible_mass")}
        usage: Json = self._header | {"choices": [], "usage": completion.get("usage")}
        return [*chunks, self._chunk({}, ending), *[usage] * self._with_usage]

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
        may_be_a_call = any(each.startswith(text[: len(each)]) for each in self._turn.task.openings)
        return "" if may_be_a_call else text, calls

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
