"""Chat completion servers as processes on a loopback port, and requests to them."""

import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from random import Random

import httpx2

from feasible_mass.core.call_rules import CallRules
from feasible_mass.core.records import Example, Json
from feasible_mass.data.load import Loader
from feasible_mass.formats.openai_chat import request_for

HOST = "127.0.0.1"


@dataclass(frozen=True)
class Server:
    port: int
    pid: int
    client: httpx2.Client

    def post(self, body: Json) -> httpx2.Response:
        return self.client.post("/v1/chat/completions", json=body)


def ours(model: object) -> list[object]:
    return [sys.executable, "-m", "feasible_mass", "serve", model, "--use_cpu", "true"]


@contextmanager
def running(command: Sequence[object], log: Path) -> Iterator[Server]:
    """The command must take `--host` and `--port`, and have a route `/health`."""
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    argv = list(map(str, [*command, "--host", HOST, "--port", port]))
    with (
        log.open("w") as said,
        subprocess.Popen(argv, stdout=said, stderr=said) as process,
        # A server may close a connection that has been idle, just as it is used again.
        httpx2.Client(
            base_url=f"http://{HOST}:{port}", timeout=900, headers={"Connection": "close"}
        ) as client,
    ):
        try:
            while not _is_ready(client):
                if process.poll() is not None:
                    raise SystemExit(f"{argv[0]} failed:\n{log.read_text()[-2000:]}")
                time.sleep(0.1)
            yield Server(port, process.pid, client)
        finally:
            process.kill()


def _is_ready(client: httpx2.Client) -> bool:
    with suppress(httpx2.TransportError):
        return client.get("/health").is_success
    return False


def shuffled(data: str) -> list[Example]:
    Random(0).shuffle(examples := list(Loader().examples(data)))
    return examples


def body_for(example: Example, model: object = "") -> Json:
    body = request_for(example, CallRules("auto"))
    del body["parallel_tool_calls"]  # not every server takes it
    return body | {"model": str(model), "temperature": 0, "max_tokens": 128}
