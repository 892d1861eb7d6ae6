"""One HTTP request from its body to its last byte, within the server's limits."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.requests import ClientDisconnect

from feasible_mass.core.records import Json
from feasible_mass.engine.hardware import thread_pool
from feasible_mass.engine.scheduler import Cancelled, Ticket
from feasible_mass.serving.completions import ChatApi
from feasible_mass.serving.errors import HUNG_UP, ApiError
from feasible_mass.serving.service import Service

Event = list[Json] | Json | ApiError  # a stream's chunks, or how the request ended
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
    def too_slow(self) -> ApiError:
        message = f"the request took over {self.max_seconds:g} seconds. Ask for less, or try later."
        return ApiError(message, code="timeout", status=429)


def json_response(body: Json, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """Write only ASCII, since an error may quote half of a surrogate pair from the request."""
    return Response(json.dumps(body), status, headers, "application/json")


def _hung_up() -> ApiError:
    return ApiError("the client hung up.", code="hung_up", status=HUNG_UP)


class Exchanges:
    """Admits requests, and gives each a thread in which to wait for the model."""

    def __init__(self, service: Service, limits: Limits) -> None:
        self._service, self._limits, self._open = service, limits, 0
        self._arriving = 0  # bytes, of the bodies that are not whole yet
        self._threads = thread_pool(limits.max_requests, 1)  # the other cores are the model's
        self._watchers: set[asyncio.Task[None]] = set()
        models = service.models.values()
        self.metrics = Metrics(lambda: self._open, lambda: sum(m.scheduler.passes for m in models))

    async def respond(self, request: Request, api: ChatApi) -> Response:
        start = time.monotonic()
        self._check_room()
        raw = await self._body(request)
        self._check_room()  # a request takes its place only once its body has arrived
        self._open += 1
        events = self._start(request, raw, api, start)
        if isinstance(first := await events.get(), ApiError):
            raise api.error(first)
        if isinstance(first, list):
            lines = self._lines(first, events, api, start)
            return StreamingResponse(
                lines, media_type="text/event-stream", headers={"Cache-Control": "no-cache"}
            )
        self._count(first, start)
        return json_response(api.reply(first))

    def _check_room(self) -> None:
        most = self._limits.max_requests
        if self._open >= most or self._arriving > most * self._limits.max_body_bytes:
            message = f"{most} requests are open already. Try again."
            raise ApiError(message, code="queue_full", status=429)

    async def _body(self, request: Request) -> bytes:
        most, body = self._limits.max_body_bytes, bytearray()
        message = f"the body is over {most} bytes. Send less."
        too_large = ApiError(message, code="body_too_large", status=413)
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
            message = "the body arrived too slowly. Send it at once."
            raise ApiError(message, code="timeout", status=429) from None
        except ClientDisconnect:
            raise _hung_up() from None
        finally:
            self._arriving -= len(body)
        return bytes(body)

    def _start(
        self, request: Request, raw: bytes, api: ChatApi, start: float
    ) -> asyncio.Queue[Event]:
        """Start the work, and a task that cancels it if the client leaves or the time runs out."""
        loop, deadline = asyncio.get_running_loop(), start + self._limits.max_seconds
        ticket = Ticket(deadline=deadline)
        events: asyncio.Queue[Event] = asyncio.Queue()

        def send(event: Event) -> None:
            if event and not ticket.is_cancelled:
                loop.call_soon_threadsafe(events.put_nowait, event)

        def work() -> Event | None:
            try:
                return self._service.complete(raw, api, ticket, send)
            except Cancelled:
                return None
            except TimeoutError:
                return self._limits.too_slow
            except Exception as error:
                return ApiError.of(error)

        def ended(done: asyncio.Future[Event | None]) -> None:
            self._open -= 1
            if event := done.result():
                events.put_nowait(event)

        async def watch() -> None:
            try:
                async with asyncio.timeout(deadline - time.monotonic()):
                    await request.receive()  # it also returns once the response has been sent
                events.put_nowait(_hung_up())
            except TimeoutError:
                events.put_nowait(self._limits.too_slow)
            ticket.cancel()

        loop.run_in_executor(self._threads, work).add_done_callback(ended)
        self._watchers.add(watcher := asyncio.create_task(watch()))
        watcher.add_done_callback(self._watchers.discard)
        return events

    async def _lines(
        self, event: Event, events: asyncio.Queue[Event], api: ChatApi, start: float
    ) -> AsyncIterator[str]:
        try:
            while isinstance(event, list):
                yield api.lines(event)
                event = await events.get()
        finally:
            if isinstance(event, dict):
                self._count(event, start)
            else:
                self.metrics.count(event.status if isinstance(event, ApiError) else HUNG_UP)
        yield api.last_lines(event)

    def _count(self, completion: Json, start: float) -> None:
        self.metrics.count(200)
        self.metrics.observe(completion, time.monotonic() - start)


_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_CONFIDENCES = (0.1, 0.25, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
_TAXES = (0.001, 0.01, 0.1, 1, 3, 10, 30)


class Metrics:
    """What `/metrics` counts, in Prometheus's form."""

    def __init__(self, open_requests: Callable[[], int], passes: Callable[[], int]) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        own: Json = {"namespace": "feasible_mass", "registry": self.registry}
        Gauge("open_requests", "Running or waiting", **own).set_function(open_requests)
        Gauge("forward_passes", "Since the start", **own).set_function(passes)
        self._requests = Counter("requests", "By status; 499 is a hang-up", ["status"], **own)
        self._answers = Counter("answers", "By who answered", ["model"], **own)
        self._seconds = Histogram("seconds", "To a whole reply", buckets=_SECONDS, **own)
        self._confidence = Histogram("confidence", "Of our reply", buckets=_CONFIDENCES, **own)
        self._tax = Histogram("tax", "Of a reply, in nats", buckets=_TAXES, **own)

    def count(self, status: int) -> None:
        self._requests.labels(status).inc()

    def observe(self, completion: Json, seconds: float) -> None:
        ours = completion["choices"][0]["feasible_mass"]
        self._answers.labels(ours["answered_by"]).inc()
        self._seconds.observe(seconds)
        self._confidence.observe(ours["confidence"])
        if ours["tax"] is not None:
            self._tax.observe(ours["tax"])
