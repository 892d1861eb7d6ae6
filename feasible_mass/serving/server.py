"""The routes of `feasible-mass serve`, and the socket that they listen on."""

import asyncio
import errno
import signal
import socket
import time
from hmac import compare_digest
from typing import Any

import uvicorn
from fastapi import APIRouter, Depends, FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from uvicorn.protocols.http.h11_impl import H11Protocol

from feasible_mass.core.errors import InputError, notice_once
from feasible_mass.core.records import Json
from feasible_mass.evaluate.endpoint import OWNER
from feasible_mass.serving.completions import ChatApi
from feasible_mass.serving.errors import ApiError
from feasible_mass.serving.exchange import Exchanges, Limits, json_response
from feasible_mass.serving.responses_api import ResponsesApi, Store
from feasible_mass.serving.service import Service


def app_of(service: Service, limits: Limits, key: str | None) -> FastAPI:
    exchanges, store, created = Exchanges(service, limits), Store(), int(time.time())

    async def admit(request: Request) -> None:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        is_right = compare_digest(given.strip().encode("latin-1"), (key or "").encode())
        if key and not (scheme.lower() == "bearer" and is_right):
            message = "the API key is missing or wrong. Send the server's."
            raise ApiError(message, code="invalid_api_key", status=401)
        if not key and "origin" in request.headers:  # any site may post to a loopback port
            message = "a web page needs an API key. Give the server one."
            raise ApiError(message, code="forbidden", status=403)

    def described(name: str) -> Json:
        return {"id": name, "object": "model", "created": created, "owned_by": OWNER}

    app, guarded = FastAPI(openapi_url=None), APIRouter(dependencies=[Depends(admit)])

    @guarded.post("/v1/chat/completions")
    async def chat(request: Request) -> Response:
        return await exchanges.respond(request, ChatApi())

    @guarded.post("/v1/responses")
    async def respond(request: Request) -> Response:
        return await exchanges.respond(request, ResponsesApi(store))

    @guarded.get("/v1/responses/{name}")
    async def stored(name: str) -> Response:
        return json_response(store.entry(name)["response"])

    @guarded.delete("/v1/responses/{name}")
    async def delete(name: str) -> Response:
        store.delete(name)
        return json_response({"id": name, "object": "response", "deleted": True})

    @guarded.get("/v1/models")
    async def models() -> Response:
        return json_response({"object": "list", "data": list(map(described, service.models))})

    @guarded.get("/v1/models/{name:path}")
    async def model(name: str) -> Response:
        return json_response(described(service.model_named(name)))

    @guarded.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(exchanges.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/health")
    async def health() -> Response:
        return json_response({"status": "ok"})

    @app.exception_handler(ApiError)
    async def failed(_: Request, error: ApiError) -> Response:
        exchanges.metrics.count(error.status)
        return json_response(error.body, error.status, error.headers)

    @app.exception_handler(HTTPException)
    async def unknown(request: Request, error: HTTPException) -> Response:
        message = (
            f"{request.method} {request.url.path} does not exist. Use POST /v1/chat/completions or "
            "/v1/responses."
        )
        return await failed(
            request, ApiError(message, code="unknown_url", status=error.status_code)
        )

    app.include_router(guarded)
    return app


def bound_socket(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        bound = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise InputError(
            f"cannot listen on {host}:{port} ({error}). Give another --port."
        ) from None
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a small reply waits 40 ms
    return bound


def server_of(app: FastAPI, limits: Limits) -> uvicorn.Server:
    class Impatient(H11Protocol):
        """Closes a connection whose headers do not arrive in time. uvicorn waits for ever."""

        _timer: asyncio.TimerHandle | None = None

        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            self._await_headers()

        def on_response_complete(self) -> None:
            self._await_headers()
            super().on_response_complete()

        def connection_lost(self, exc: Exception | None) -> None:
            if self._timer:
                self._timer.cancel()
            super().connection_lost(exc)

        def _await_headers(self) -> None:
            if self._timer:
                self._timer.cancel()
            self._timer = self.loop.call_later(limits.patience, self._close_if_idle)

        def _close_if_idle(self) -> None:
            if not self.cycle or self.cycle.response_complete:
                self.transport.close()

    grace = int(limits.max_seconds) + 5  # for a client that has stopped reading
    config = uvicorn.Config(
        app, http=Impatient, log_level="warning", lifespan="off", timeout_graceful_shutdown=grace
    )
    return uvicorn.Server(config)


def _report_once_without_files(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """asyncio would log a traceback for each connection that waits to be accepted."""
    if getattr(context.get("exception"), "errno", None) in (errno.EMFILE, errno.ENFILE):
        notice_once("There are too many connections for the limit on open files. New ones wait.")
    else:
        loop.default_exception_handler(context)


def run_until_stopped(server: uvicorn.Server, bound: socket.socket) -> None:
    """On SIGTERM uvicorn lets running requests end, and then calls the handler that it found."""
    signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
    with asyncio.Runner() as runner:
        runner.get_loop().set_exception_handler(_report_once_without_files)
        runner.run(server.serve([bound]))
