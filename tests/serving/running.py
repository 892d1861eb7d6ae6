"""Servers on a loopback port, in a thread of the test's process."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import httpx2
import pytest

from feasible_mass.serving.exchange import Limits
from feasible_mass.serving.server import app_of, bound_socket, server_of
from feasible_mass.serving.service import RequestLog, Service


@contextmanager
def serving(models, key=None, fallback=None, log=None, **limits):
    """Yield the base URL."""
    limits = Limits(**{"max_body_bytes": 2**20, "max_requests": 64, "max_seconds": 60} | limits)
    service = Service(models, fallback, log and RequestLog(log))
    server = server_of(app_of(service, limits, key), limits)
    with bound_socket("127.0.0.1", 0) as bound:
        url = f"http://127.0.0.1:{bound.getsockname()[1]}/v1"
        (thread := Thread(target=server.run, args=([bound],))).start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def stand_in(answer, headers=None):
    """Yield a base URL and the requests that it got. `answer` turns a body into a message, or
    into a status and an error. The list `headers` gets each request's path and headers."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            seen.append((body, self.headers["Authorization"]))
            if headers is not None:
                headers.append(f"{self.path}\n{self.headers}")
            if isinstance(given := answer(body), tuple):
                status, reply = given[0], {"error": given[1]}
            else:
                choice = {"index": 0, "message": {"role": "assistant"} | given}
                choice["finish_reason"] = "tool_calls" if "tool_calls" in given else "stop"
                usage = {"prompt_tokens": 9, "completion_tokens": 3, "total_tokens": 12}
                status, reply = 200, {"choices": [choice], "usage": usage}
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Retry-After-Ms", "1")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", seen
        finally:
            server.shutdown()


def calling(name, arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"content": None, "tool_calls": [{"id": "1", "type": "function", "function": function}]}


def eventually(holds):
    for _ in range(3000):
        if holds():
            return True
        time.sleep(0.01)
    return False


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not on the PATH")


@contextmanager
def listening(command_for, route):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def is_ready():
        with suppress(httpx2.TransportError):
            return httpx2.get(f"http://127.0.0.1:{port}{route}").is_success
        return server.poll() is not None

    with subprocess.Popen(list(map(str, command_for(port)))) as server:
        try:
            assert eventually(is_ready) and server.poll() is None
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()
