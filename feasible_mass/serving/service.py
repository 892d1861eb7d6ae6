"""What the server does with one request's body, in a thread of that request's own."""

import json
from collections.abc import Callable
from dataclasses import dataclass

from feasible_mass.core import strict_json
from feasible_mass.core.errors import abridged, first_line, some_of
from feasible_mass.core.records import Json
from feasible_mass.data.parts import kind_of
from feasible_mass.engine.scheduler import Ticket
from feasible_mass.serving.chat_request import ChatRequest, ParameterError
from feasible_mass.serving.completions import Chunks, completion_of
from feasible_mass.serving.fallback import Fallback
from feasible_mass.serving.request_log import RequestLog
from feasible_mass.serving.served_model import ServedModel

NO_SUCH_MODEL = "model_not_found"


@dataclass
class Service:
    models: dict[str, ServedModel]
    fallback: Fallback | None = None
    log: RequestLog | None = None

    def complete(self, raw: bytes, ticket: Ticket, send: Callable[[list[Json]], None]) -> Json:
        """Return the completion. Where a stream is asked for, `send` gets its chunks before."""
        request = ChatRequest.of(body := _body_of(raw))
        name = self.model_named(request.model)
        turn = (model := self.models[name]).turn(request)
        chunks = Chunks(name, turn, bool(request.stream_options.include_usage))
        if request.stream and (turn.streams_text or turn.streams_calls) and not self.fallback:
            ticket.on_tokens = lambda token_ids: send(chunks.so_far(token_ids))
        reply, output = model.answer(turn, ticket)
        completion = completion_of(name, model, request, turn, reply, output)
        guards = model.guards
        if self.fallback and (reply.withheld or (reply.confidence or 0) < guards.min_confidence):
            completion = self.fallback.completion(body, turn, guards, completion, ticket.deadline)
        if self.log:
            self.log.add(body, completion)
        if request.stream:
            send(chunks.last(completion, reply.text))
        return completion

    def model_named(self, name: str) -> str:
        """A single model answers to any name, so that a client need not change it."""
        if name not in self.models and len(self.models) > 1:
            message = f"no model is named {abridged(name)!r}. Use {some_of(list(self.models), 9)}."
            raise ParameterError(message, "model", NO_SUCH_MODEL)
        return name if name in self.models else next(iter(self.models))


def _body_of(raw: bytes) -> Json:
    try:
        body = strict_json.loads(raw.decode(json.detect_encoding(raw)))
    except ValueError as error:
        raise ParameterError(
            f"the body is not JSON ({first_line(error)}). Send an object."
        ) from None
    if not isinstance(body, dict):
        raise ParameterError("the body is no JSON object. Send one with `messages`.")
    for tool in body["tools"] if isinstance(body.get("tools"), list) else ():
        if (kind := kind_of(tool)) not in ("function", ""):
            message = f"a tool of the type {abridged(kind)!r} is not supported. Offer functions."
            raise ParameterError(message, "tools", "unsupported_value")
    for at, each in enumerate(body["messages"]) if isinstance(body.get("messages"), list) else ():
        if isinstance(each, dict) and each.get("role") == "user" and each.get("content") is None:
            raise ParameterError(f"message {at + 1} has no `content`. Give its text.", "messages")
    return body
