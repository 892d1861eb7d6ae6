"""One HTTP request from its body to its last byte, within the server's limits."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from starlette.requests import ClientDisconnect

from feasible_mass.core.records import Json
from feasible_mass.engine.scheduler import Cancelled, Ticket
from feasible_mass.serving.http_errors import HUNG_UP, TIMEOUT, HttpError
from feasible_mass.serving.metrics import Metrics
from feasible_mass.serving.service import Service

Event = list[Json] | Json | HttpError  # a stream's chunks, or how the request ended
_PATIENCE = 10.0


@dataclass(frozen=True)
class Limits:
    max_body_bytes: int
    max_requests: int  # running or waiting
    max_seconds: float

    @property
    def patience(self) -> float:
        """The seconds for a request's headers, and the longest pause in its body."""
        return min(self.max_seconds, _PATIENCE)

    @property
    def too_slow(self) -> HttpError:
        message = f"the request took over {self.max_seconds:g} seconds. Ask for less, or try later."
        return HttpError(429, message, TIMEOUT)


def json_response(body: Json, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """ASCII alone, since a request may hold half of a surrogate pair and an error may quote it."""
    return Response(json.dumps(body), status, headers, "application/json")


class Exchanges:
    """Admits requests, and gives each a thread in which to wait for the model."""

    def __init__(self, service: Service, limits: Limits) -> None:
        self._service, self._limits, self._open = service, limits, 0
        self._arriving = 0  # bytes, of the bodies that are not whole yet
        self._threads = ThreadPoolExecutor(limits.max_requests)
        self._watchers: set[asyncio.Task[None]] = set()
        models = service.models.values()
        self.metrics = Metrics(lambda: self._open, lambda: sum(m.scheduler.passes for m in models))

    async def respond(self, request: Request) -> Response:
        start = time.monotonic()
        self._check_room()
        raw = await self._body(request)
        self._check_room()  # a slow sender holds no place until its body is whole
        self._open += 1
        events = self._start(request, raw, start)
        if isinstance(first := await events.get(), HttpError):
            raise first
        if isinstance(first, list):
            lines = self._lines(first, events, start)
            return StreamingResponse(
                lines, media_type="text/event-stream", headers={"Cache-Control": "no-cache"}
            )
        self._count(first, start)
        return json_response(first)

    def _check_room(self) -> None:
        most = self._limits.max_requests
        if self._open >= most or self._arriving > most * self._limits.max_body_bytes:
            raise HttpError(429, f"{most} requests are open already. Try again.", "queue_full")

    async def _body(self, request: Request) -> bytes:
        most, body = self._limits.max_body_bytes, bytearray()
        too_large = HttpError(413, f"the body is over {most} bytes. Send less.", "body_too_large")
        if int(request.headers.get("content-length", 0)) > most:
            raise too_large
        try:
            async with (
                asyncio.timeout(self._limits.max_seconds),
                asyncio.timeout(self._limits.patience) as pause,
            ):
                async for part in request.stream():
                    body += part
                    self._arriving += len(part)
                    if len(body) > most:
                        raise too_large
                    self._check_room()
                    pause.reschedule(asyncio.get_running_loop().time() + self._limits.patience)
        except TimeoutError:
            raise HttpError(429, "the body arrived too slowly. Send it at once.", TIMEOUT) from None
        except ClientDisconnect:
            raise HttpError(HUNG_UP, "the client hung up.", "hung_up") from None
        finally:
            self._arriving -= len(body)
        return bytes(body)

    def _start(self, request: Request, raw: bytes, start: float) -> asyncio.Queue[Event]:
        """Start the work, and a watch that ends it once its client or its time is gone."""
        loop, deadline = asyncio.get_running_loop(), start + self._limits.max_seconds
        ticket = Ticket(deadline=deadline)
        events: asyncio.Queue[Event] = asyncio.Queue()

        def send(event: Event) -> None:
            if event and not ticket.is_cancelled:
                loop.call_soon_threadsafe(events.put_nowait, event)

        def work() -> Event | None:
            try:
                return self._service.complete(raw, ticket, send)
            except Cancelled:
                return None
            except TimeoutError:
                return self._limits.too_slow
            except Exception as error:
                return HttpError.of(error)

        def ended(done: asyncio.Future[Event | None]) -> None:
            self._open -= 1
            if event := done.result():
                events.put_nowait(event)

        async def watch() -> None:
            try:
                async with asyncio.timeout(deadline - time.monotonic()):
                    await request.receive()  # it also returns once the response has been sent
                events.put_nowait(HttpError(HUNG_UP, "the client hung up.", "hung_up"))
            except TimeoutError:
                events.put_nowait(self._limits.too_slow)
            ticket.cancel()

        loop.run_in_executor(self._threads, work).add_done_callback(ended)
        self._watchers.add(watcher := asyncio.create_task(watch()))
        watcher.add_done_callback(self._watchers.discard)
        return events

    async def _lines(
        self, event: Event, events: asyncio.Queue[Event], start: float
    ) -> AsyncIterator[str]:
        try:
            while isinstance(event, list):
                yield "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in event)
                event = await events.get()
        finally:
            if isinstance(event, dict):
                self._count(event, start)
            else:
                self.metrics.count(event.status if isinstance(event, HttpError) else HUNG_UP)
        yield f"data: {json.dumps(event.body) if isinstance(event, HttpError) else '[DONE]'}\n\n"

    def _count(self, completion: Json, start: float) -> None:
        self.metrics.count(200)
        self.metrics.observe(completion, time.monotonic() - start)
