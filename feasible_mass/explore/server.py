"""Serves the explorer's page on loopback, and answers no other page."""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError, first_line
from feasible_mass.core.records import Tool
from feasible_mass.explore.explorer import Explorer
from feasible_mass.explore.request import (
    MOST_BYTES,
    MOST_NEW_TOKENS,
    MOST_SAMPLES,
    PageRequest,
    read_request,
)
from feasible_mass.report import html
from feasible_mass.report.html import Payload

LOOPBACK = "127.0.0.1"
# Any port, since a tunnel may change it. Another name may be a site's own, pointed at this machine.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")


class Server(ThreadingHTTPServer):
    def __init__(self, port: int) -> None:
        """Take the port at once, so that a fault shows before a model loads."""
        try:
            super().__init__((LOOPBACK, port), _Handler)
        except (OSError, OverflowError) as error:
            raise InputError(
                f"port {port} cannot be used ({error}). Give another --port."
            ) from None
        self.page = ""
        self.routes: dict[str, Callable[[PageRequest], Payload]] = {}
        self.worker = ThreadPoolExecutor(1)  # torch would start its threads anew in each request's

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.server_port}/"

    def offer(self, explorer: Explorer, models: list[str], tools: list[Tool]) -> None:
        self.routes = {
            "/graph": explorer.graph,
            "/step": explorer.step,
            "/samples": explorer.samples,
        }
        self.page = html.render(
            __package__,
            "explorer",
            ["presets.js", "graph.js", "ask.js", "steps.js", "samples.js", "explorer.js"],
            True,
            models=models,
            tools=strict_json.dumps([tool["function"] for tool in tools], 1) if tools else "",
            limits={"bytes": MOST_BYTES, "tokens": MOST_NEW_TOKENS, "samples": MOST_SAMPLES},
        )


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 30

    def do_GET(self) -> None:
        if not self._is_own():
            self._refuse(HTTPStatus.FORBIDDEN, f"Open {self.server.url} itself.")
        elif self.path != "/":
            self._refuse(HTTPStatus.NOT_FOUND, "There is only one page, at /.")
        else:
            self._send(HTTPStatus.OK, "text/html", self.server.page)

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not self._is_own() or self.headers.get_content_type() != "application/json":
            self._refuse(HTTPStatus.FORBIDDEN, "Only the explorer's own page may ask, in JSON.")
        elif self.path not in self.server.routes:
            self._refuse(HTTPStatus.NOT_FOUND, "There is no such route.")
        elif not re.fullmatch(r"[0-9]{1,9}", length) or int(length) > MOST_BYTES:
            limit = f"A request must state its length, of at most {MOST_BYTES} bytes."
            self._refuse(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, limit)
        else:
            self._answer(self.rfile.read(int(length)))

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing: a line for each token would bury the terminal."""

    def _is_own(self) -> bool:
        host = self.headers.get("Host", "")
        origin = self.headers.get("Origin", f"http://{host}")
        return bool(_OWN_HOST.fullmatch(host)) and origin == f"http://{host}"

    def _answer(self, body: bytes) -> None:
        """Run the route. A bad grammar gets an ordinary answer, which the page shows."""
        try:
            route = self.server.routes[self.path]
            answer = self.server.worker.submit(route, read_request(body)).result()
        except InputError as error:
            answer = {"error": str(error)}
        except Exception as error:  # or the page would report that the server is gone
            answer = {"error": f"This could not be run ({first_line(error)}). Try another grammar."}
        self._send(HTTPStatus.OK, "application/json", strict_json.dumps(answer))

    def _refuse(self, status: HTTPStatus, message: str) -> None:
        self._send(status, "application/json", strict_json.dumps({"error": message}))

    def _send(self, status: HTTPStatus, kind: str, text: str) -> None:
        body = text.encode(errors="backslashreplace")
        with suppress(ConnectionError):  # the page was closed
            self.send_response(status)
            self.send_header("Content-Type", f"{kind}; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Content-Security-Policy", "frame-ancestors 'none'")
            self.send_header("X-Content-Type-Options", "nosniff")
            self.send_header("Cache-Control", "no-store")
            self.end_headers()
            self.wfile.write(body)
