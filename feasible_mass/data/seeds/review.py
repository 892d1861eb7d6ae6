"""Turns a server's log into a table to correct, which is then read as seeds."""

import csv
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from feasible_mass.core import strict_json
from feasible_mass.core.config import Config
from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Call, Example, Json
from feasible_mass.data.chat import read_prompt
from feasible_mass.data.csv_records import no_formula
from feasible_mass.data.files import records_of
from feasible_mass.data.findings import Finding, remarks_of_a_row
from feasible_mass.data.messages import as_history, read_call


@dataclass(frozen=True)
class Exchange:
    example: Example  # it ends with the user's words
    calls: list[Call]  # made or withheld
    reply: str  # the model's own
    withheld: str
    confidence: float | None

    @property
    def urgency(self) -> tuple[bool, float]:
        """Withheld calls sort first, and then the least confident answers."""
        return not self.withheld, 1.0 if self.confidence is None else self.confidence


def read_exchanges(path: Path, skipped: list[Finding]) -> Iterator[Exchange]:
    def skip(source: str, error: InputError) -> None:
        skipped.append(Finding(source, None, "skipped", str(error)))

    for source, record in records_of(path, skip):
        match record:
            case {"request": dict(request), "response": {"choices": [{"feasible_mass": dict()}]}}:
                try:
                    with remarks_of_a_row():
                        yield _exchange(source, request, record["response"]["choices"][0])
                except InputError as error:
                    skip(source, error)
            case _:
                raise InputError(f"{source}: this is not a line of `serve --log`. Name such a log.")


def _exchange(source: str, request: Json, choice: Json) -> Exchange:
    example, ours, message = (
        read_prompt(request, source),
        choice["feasible_mass"],
        choice["message"],
    )
    if example.messages[-1]["role"] != "user":
        raise InputError("it answers no request of the user's, so it cannot be a seed")
    made = message.get("tool_calls") or list(filter(None, [ours.get("candidate")]))
    is_own_reply = not (made or ours.get("withheld"))
    reply = message.get("content") or "" if is_own_reply else ""
    calls = list(map(read_call, made))
    return Exchange(example, calls, reply, ours.get("withheld") or "", ours.get("confidence"))


def write_table(file: IO[str], exchanges: list[Exchange]) -> list[Exchange]:
    """Write each request once, the most urgent first. Return those exchanges."""
    times, distinct = Counter[str](), dict[str, Exchange]()
    for each in sorted(exchanges, key=lambda each: each.urgency):
        distinct.setdefault(key := strict_json.dumps(each.example.turns), each)
        times[key] += 1
    rows = [_row(each, times[key]) for key, each in distinct.items()]
    writer = csv.DictWriter(file, list(rows[0]), quoting=csv.QUOTE_ALL)
    writer.writeheader()
    writer.writerows(rows)
    return list(distinct.values())


def _row(exchange: Exchange, times: int) -> dict[str, Any]:
    *history, request = exchange.example.messages
    arguments = [call.arguments for call in exchange.calls]
    is_a_refusal = exchange.reply.strip() == Config().withheld_reply
    cells = {
        "checked": "",
        "request": request["content"],
        "tool": ", ".join(call.name for call in exchange.calls) or "none",
        "arguments": strict_json.dumps(arguments if arguments[1:] else arguments[0])
        if arguments
        else "",
        "reply": "" if is_a_refusal else exchange.reply,
        "withheld": exchange.withheld,
        "confidence": "" if exchange.confidence is None else f"{exchange.confidence:.3f}",
        "times": str(times),
        "history": strict_json.dumps(as_history(history)) if history else "",
    }
    return {heading: no_formula(cell) for heading, cell in cells.items()}
