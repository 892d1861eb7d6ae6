"""Many clients at `serve`, of which some send nonsense and some hang up."""

import json
import re
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import psutil

from bench.servers import HOST, Server, body_for, ours, running, shuffled
from feasible_mass.core.records import Json

CLIENTS, DISTINCT, READINGS = 32, 500, 8
_KINDS = ["whole"] * 4 + ["stream"] * 3 + ["new tool", "malformed", "hang-up"]


def report_soak(adapter: str, data: str, count: int, scratch: Path) -> None:
    """It fails if a request is lost, or gets another answer than it did before."""
    bodies, answers = list(map(body_for, shuffled(data)[:DISTINCT])), dict[int, str]()
    with running(ours(adapter), scratch / "soak.log") as server:
        process, memory, start = psutil.Process(server.pid), [], time.perf_counter()

        def send(number: int) -> tuple[str, bool]:
            kind, at = Random(number).choice(_KINDS), number % len(bodies)
            if kind in ("whole", "stream"):
                found = _answer(server, bodies[at] | {"stream": kind == "stream"})
                return kind, bool(found) and answers.setdefault(at, found) == found
            others = {"new tool": _with_a_new_tool, "malformed": _malformed, "hang-up": _hang_up}
            return kind, others[kind](server, bodies[at], number)

        outcomes: Counter[tuple[str, bool]] = Counter()
        with ThreadPoolExecutor(CLIENTS) as pool:
            for done, outcome in enumerate(pool.map(send, range(count)), 1):
                outcomes[outcome] += 1
                if done % max(1, count // READINGS) == 0:
                    memory.append(f"{process.memory_info().rss / 2**20:.0f}")
        time.sleep(1)
        counts = re.findall(
            r"feasible_mass_((?:open_|requests_total).*)", server.client.get("/metrics").text
        )
    print(f"soak: {count} requests from {CLIENTS} clients in {time.perf_counter() - start:.0f} s")
    for (kind, ok), times in sorted(outcomes.items()):
        print(f"  {kind}{'' if ok else ' FAILED'}: {times}")
    print(f"  MiB as it goes: {', '.join(memory)}")
    print(f"  {'; '.join(each for each in counts if each[-1].isdigit())}")
    if not all(ok for _, ok in outcomes) or "open_requests 0.0" not in counts:
        raise SystemExit("soak: a request was lost, answered wrongly, or is still open")


def _answer(server: Server, body: Json) -> str:
    """Return the reply's text and calls, or nothing if it is not whole."""
    if not (response := server.post(body)).is_success:
        return ""
    if not body.get("stream"):
        parts = [response.json()["choices"][0]["message"]]
    elif (events := re.findall("data: (.*)", response.text))[-1] == "[DONE]":
        parts = [json.loads(event)["choices"][0]["delta"] for event in events[:-1]]
    else:
        return ""
    calls = (call["function"] for part in parts for call in part.get("tool_calls", ()))
    text = "".join(part.get("content") or "" for part in parts)
    return f"{text}|" + "".join(each.get("name", "") + each["arguments"] for each in calls)


def _tool(name: str, value: Json) -> Json:
    schema = {"type": "object", "properties": {name: value}}
    return {"type": "function", "function": {"name": name, "parameters": schema}}


def _with_a_new_tool(server: Server, body: Json, number: int) -> bool:
    tools = [*body["tools"], _tool(f"tool{number}", {"type": "integer", "maximum": number})]
    return bool(_answer(server, body | {"tools": tools}))


def _malformed(server: Server, body: Json, number: int) -> bool:
    bad_schema = body | {"tools": [_tool("x", {"type": "string", "pattern": f"({number}"})]}
    texts = [json.dumps(body)[:-9], json.dumps(bad_schema), json.dumps(body | {f"x{number}": 1})]
    content, status = Random(-number).choice([*((each, 400) for each in texts), (" " * 2**23, 413)])
    return (
        server.client.post(
            "/v1/chat/completions", content=content, headers={"Connection": "keep-alive"}
        ).status_code
        == status
    )


def _hang_up(server: Server, body: Json, number: int) -> bool:
    """Leave in mid-body, or at some moment while the reply is being written."""
    random = Random(-number)
    text = json.dumps(body | {"stream": random.random() < 0.5})
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: x\r\nContent-Length: {len(text)}\r\n\r\n"
    with socket.create_connection((HOST, server.port)) as connection:
        connection.sendall((head + text[: random.choice([9, None, None, None])]).encode())
        time.sleep(2 * random.random())
    return True
