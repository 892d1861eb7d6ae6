"""Answers one request, from its body to its completion and its line in the log."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Lock

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError, abridged, notice_once, some_of
from feasible_mass.core.records import Json
from feasible_mass.data.findings import remarks_of_a_row
from feasible_mass.engine.scheduler import Ticket
from feasible_mass.serving.completions import ChatApi, Chunks, completion_of, joined
from feasible_mass.serving.dialects import plain_request
from feasible_mass.serving.errors import ApiError
from feasible_mass.serving.fallback import Fallback
from feasible_mass.serving.request import ChatRequest, ignored_among, read_body
from feasible_mass.serving.served_model import ServedModel

_IDENTIFYING = ("user", "safety_identifier")  # they name a person, and teach a model nothing


class RequestLog:
    """The file of `serve --log`. Only its owner can read it, and it holds only whole lines."""

    def __init__(self, path: Path) -> None:
        if path.is_dir() or path.suffix.lower() in (".gz", ".parquet", ".arrow", ".csv"):
            raise InputError(f"--log is {path}, but a log is plain JSON Lines. Name a .jsonl file.")
        self._path, self._lock = path, Lock()
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "ab+", opener=_private) as file:
            if path.is_file():
                path.chmod(0o600)
            file.seek(max(0, file.tell() - 1))
            if file.read() not in (b"", b"\n"):  # an earlier server was killed in mid-line
                file.write(b"\n")

    def add(self, request: Json, completion: Json) -> None:
        request = {key: value for key, value in request.items() if key not in _IDENTIFYING}
        record = {"id": completion["id"], "labelled_by": completion["model"]}
        text = strict_json.dumps(record | {"request": request, "response": completion})
        try:
            with self._lock:
                self._append(f"{text}\n".encode(errors="backslashreplace"))
        except OSError as error:
            notice_once(
                f"{self._path} cannot be written ({error.strerror}), so exchanges are lost."
            )

    def _append(self, line: bytes) -> None:
        """Open the file each time, so that it can be rotated. Undo a partial write."""
        with open(self._path, "ab", buffering=0, opener=_private) as file:
            size = file.tell()
            try:
                while line:
                    line = line[file.write(line) :]
            except OSError:
                with suppress(OSError):
                    file.truncate(size)
                raise


@dataclass
class Service:
    models: dict[str, ServedModel]
    fallback: Fallback | None = None
    log: RequestLog | None = None

    def complete(
        self, raw: bytes, api: ChatApi, ticket: Ticket, send: Callable[[list[Json]], None]
    ) -> Json:
        """Return the completion. For a stream, `send` gets its chunks first. Each request runs
        this in a thread of its own."""
        # Read and render
        with remarks_of_a_row() as remarks:
            body = api.chat_request(read_body(raw))
            model = self.models[name := self.model_named(str(body.get("model") or ""))]
            body, respell = plain_request(body, model.source.settings.learned_schemas)
            first = model.turn(request := ChatRequest.of(body))
        first = replace(first, streams_calls=first.streams_calls and api.streams_calls)
        chunks, ignored, completions = Chunks(name, first), ignored_among(remarks), []
        is_live = request.n == 1 and not (self.fallback or respell)
        if request.stream and is_live and (first.streams_text or first.streams_calls):
            ticket.on_tokens = lambda token_ids: send(chunks.so_far(token_ids))

        for turn in first.samples():
            # Decode and guard
            reply = replace(model.answer(turn, ticket), ignored=ignored)
            completion = completion_of(name, turn, reply)

            # Pass a doubtful one on
            guards, deadline = model.guards, ticket.deadline
            is_doubtful = reply.withheld or (reply.confidence or 0) < guards.min_confidence
            if self.fallback and is_doubtful:
                completion = self.fallback.completion(body, turn, guards, completion, deadline)

            # Log
            if self.log:
                self.log.add(body, completion)
            completions.append(completion)

        # Send
        completion = joined(completions)
        if respell:
            completion["choices"] = list(map(respell, completion["choices"]))
        api.keep(completion)
        if request.stream:
            send(chunks.last(completion, reply.text))
        return completion

    def model_named(self, name: str) -> str:
        """A single model answers to any name, so that a client need not change it."""
        if name not in self.models and len(self.models) > 1:
            message = f"no model is named {abridged(name)!r}. Use {some_of(list(self.models), 9)}."
            raise ApiError(message, "model", "model_not_found", 404)
        return name if name in self.models else next(iter(self.models))


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
