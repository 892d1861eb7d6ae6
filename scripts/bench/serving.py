"""`serve` beside `transformers serve` and `llama-server`, on the same weights in float32."""

import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import torch

from bench.servers import Server, body_for, ours, running, shuffled
from feasible_mass.core.records import Call, Example
from feasible_mass.data.messages import read_call
from feasible_mass.evaluate.scoring.matching import is_correct
from feasible_mass.formats.lenient import find_calls

LOADS = {1: 40, 8: 64, 32: 128}  # clients: the requests that they send between them
WARM_UP = 128


def commands(adapter: str, export: Path, llama_server: str) -> dict[str, list[object]]:
    """Return each server's command. The others run as they come, and with their fast options."""
    hf = [sys.executable, "-m", "transformers.cli.transformers", "serve", export]
    hf += ["--device", "cpu", "--dtype", "float32"]
    found: dict[str, list[object]] = {"ours": ours(adapter), "transformers": [*hf]}
    found["transformers-batching"] = [*hf, "--continuous-batching", "--cb-block-size", 32]
    found["transformers-batching"] += ["--cb-num-blocks", 512, "--cb-max-batch-tokens", 256]
    if not (program := shutil.which(llama_server)):
        print(f"llama-server: not run, because {llama_server} was not found")
        return found
    llama = [program, "--jinja", "--threads", torch.get_num_threads(), "--kv-unified"]
    llama += ["--parallel", max(LOADS), "--ctx-size", 256 * max(LOADS), "--model"]
    found["llama"] = [*llama, export / "model-f32.gguf"]
    found["llama-ngram"] = [*found["llama"], "--spec-type", "ngram-mod"]
    found["llama-q8_0"] = [*llama, export / "model-q8_0.gguf"]
    return found


def report_serving(
    adapter: str, data: str, warm_up: str, llama_server: str, only: list[str], scratch: Path
) -> None:
    """Every server gets the same requests, and none twice. They take turns at each load."""
    export, examples = scratch / "export", shuffled(data)
    exporting = ["-m", "feasible_mass", "export", adapter, "--gguf", "f32", "q8_0", "--out", export]
    subprocess.run([sys.executable, *map(str, exporting)], check=True, capture_output=True)
    with ExitStack() as stack:
        servers = {
            name: stack.enter_context(running(command, scratch / f"{name}.log"))
            for name, command in commands(adapter, export, llama_server).items()
            if name in only or not only
        }
        for name, server in servers.items():  # those that speculate learn from what they write
            count = WARM_UP if name in ("ours", "llama-ngram") else 4
            _load(server, export, shuffled(warm_up)[:count], 8)
        for clients, count in LOADS.items():
            batch, examples = examples[:count], examples[count:]
            print(f"{clients} clients, {len(batch)} requests:")
            for name, server in servers.items():
                print(f"  {name}: {_load(server, export, batch, clients)}")


def _load(server: Server, model: Path, examples: list[Example], clients: int) -> str:
    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        seconds, right = zip(*pool.map(partial(_ask, server, model), examples), strict=True)
    rate, (p50, p95) = (
        len(examples) / (time.perf_counter() - start),
        np.percentile(seconds, (50, 95)),
    )
    return f"{rate:.2f} calls/s, p50 {p50:.2f} s, p95 {p95:.2f} s, {sum(right)} right"


def _ask(server: Server, model: Path, example: Example) -> tuple[float, bool]:
    """A call counts even where a server leaves it in the text."""
    start = time.perf_counter()
    response = server.post(body_for(example, model))
    seconds = time.perf_counter() - start
    if not response.is_success:
        raise SystemExit(f"a server answered {response.status_code}: {response.text}")
    message = response.json()["choices"][0]["message"]
    calls: list[Call] = list(map(read_call, message.get("tool_calls") or ()))
    return seconds, is_correct(calls or find_calls(message.get("content") or ""), example)
