"""Serves the explorer's page on loopback.

There is no login, so any user of the machine can reach it. Other web sites cannot: a request from
another origin, or for another host name, is refused.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from starlette.requests import ClientDisconnect

from feasible_mass.core import strict_json
from feasible_mass.core.config import Config
from feasible_mass.core.errors import InputError, first_line, notice
from feasible_mass.core.records import Tool
from feasible_mass.data.catalog_files import read_catalog
from feasible_mass.data.tools import read_tools, read_tools_file
from feasible_mass.engine import hardware
from feasible_mass.engine.call_formats import load_call_formats
from feasible_mass.engine.sources import ModelSource
from feasible_mass.engine.weights import load_unfused
from feasible_mass.evaluate.model_names import requested_rules
from feasible_mass.explore.explorer import MOST_NEW_TOKENS, MOST_SAMPLES, Explorer, read_request
from feasible_mass.report.page import render_page
from feasible_mass.serving.exchange import Limits, json_response
from feasible_mass.serving.server import bound_socket, run_until_stopped, server_of

LIMITS = Limits(max_body_bytes=128 * 1024, max_requests=1, max_seconds=30)
_LOOPBACK = "127.0.0.1"
# Any port is fine, since a tunnel may change it. Any other name may be a DNS rebinding attack.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
_HEADERS = {
    "Content-Security-Policy": "frame-ancestors 'none'",  # the page's <meta> tag has the rest
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_SCRIPTS = ["presets.js", "graph.js", "ask.js", "steps.js", "samples.js", "explorer.js"]


def serve_explorer(sources: dict[str, ModelSource], config: Config, port: int) -> None:
    """Load the models and serve the page until Ctrl-C. Bad input fails before any weights load."""
    learned = {name: read_tools(each.settings.learned_tools) for name, each in sources.items()}
    specialist = next((name for name, tools in learned.items() if tools), "")
    tools = read_tools_file(config.tools) if config.tools else learned.get(specialist, [])
    catalogs = {key: read_catalog(file, key) for key, file in config.catalogs.items()}
    device = hardware.best_device(config.use_cpu)
    dtype = hardware.weight_dtype(config.dtype, device)
    no_thinking = config.model_copy(update={"thinking": False})
    formats = load_call_formats(sources, no_thinking, bool(catalogs or config.copy_arguments))
    rules = requested_rules(config, sources).resolve()
    with bound_socket(_LOOPBACK, port) as bound:
        explorers = {}
        for name, source in sources.items():
            model = load_unfused(source, dtype, device)
            explorers[name] = Explorer(
                name, model, formats[name], rules, catalogs, config.copy_arguments
            )
        server = server_of(explorer_app(explorers, tools, specialist), LIMITS)
        url = f"http://{_LOOPBACK}:{bound.getsockname()[1]}/"
        notice(f"The explorer is at {url} until you press Ctrl-C.")
        with suppress(KeyboardInterrupt):
            run_until_stopped(server, bound)


def explorer_app(explorers: dict[str, Explorer], tools: list[Tool], first: str = "") -> FastAPI:
    """The page opens on the `tools`, if there are any, and on the model named `first`."""
    page = render_page(
        __package__,
        "explorer",
        _SCRIPTS,
        may_fetch=True,
        models=list(explorers),
        first=first,
        is_required=next(iter(explorers.values())).rules.tool_choice == "required",
        tools=strict_json.dumps([tool["function"] for tool in tools], 1) if tools else "",
        limits={"bytes": LIMITS.max_body_bytes, "tokens": MOST_NEW_TOKENS, "samples": MOST_SAMPLES},
    )
    routes = {"/graph": Explorer.graph, "/step": Explorer.step, "/samples": Explorer.samples}
    # One thread runs every request, so they take turns and torch reuses its own threads.
    app, worker = FastAPI(openapi_url=None), ThreadPoolExecutor(1)

    @app.middleware("http")
    async def guard(request: Request, call: Callable[[Request], Awaitable[Response]]) -> Response:
        response = _refusal(request) or await call(request)
        response.headers.update(_HEADERS)
        return response

    @app.get("/")
    async def show() -> Response:
        return HTMLResponse(page.encode(errors="backslashreplace"))

    async def answer(request: Request) -> Response:
        """A bad grammar gets status 200 and an `error`, which the page shows."""
        try:
            body = await asyncio.wait_for(request.body(), LIMITS.max_seconds)
        except (TimeoutError, ClientDisconnect):
            return _error("The request's body did not arrive. Send it again.", 408)
        try:
            asked = read_request(body)
            if (name := asked.model or next(iter(explorers))) not in explorers:
                raise InputError(f"No model is named {name!r}. Reload the page.")
            work = worker.submit(routes[request.url.path], explorers[name], asked)
            return json_response(await asyncio.wrap_future(work))
        except InputError as error:
            return _error(str(error))
        except Exception as error:  # otherwise the page would report that the server is down
            return _error(f"This could not be run ({first_line(error)}). Try another grammar.")

    for path in routes:
        app.post(path)(answer)
    return app


def _refusal(request: Request) -> Response | None:
    headers, host = request.headers, request.headers.get("host", "")
    if not _OWN_HOST.fullmatch(host) or headers.get("origin", f"http://{host}") != f"http://{host}":
        return _error(f"Only the explorer's own page is served. Open it at {_LOOPBACK}.", 403)
    if request.method != "POST":
        return None
    if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        return _error("The Content-Type must be application/json.", 403)
    length, most = headers.get("content-length"), LIMITS.max_body_bytes
    if length is None or "transfer-encoding" in headers or int(length) > most:
        return _error(f"A request needs a Content-Length of at most {most} bytes.", 413)
    return None


def _error(message: str, status: int = 200) -> Response:
    return json_response({"error": message}, status)
