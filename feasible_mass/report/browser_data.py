"""What the page's browser of examples reads: a small index, and the outputs in packed chunks."""

import gzip
from base64 import b64encode
from dataclasses import asdict
from math import exp

from feasible_mass.core import strict_json
from feasible_mass.core.records import CONSTRAINED, FREE, Example, Message, Sample
from feasible_mass.report.html import Payload
from feasible_mass.runs.judged_run import JudgedFile
from feasible_mass.scoring.diagnosis import tools_of
from feasible_mass.scoring.summary import CellName

CHUNK = 50  # examples. The page unpacks only those that it shows


def index_of(file: JudgedFile) -> Payload:
    cells = file.cells
    pairs = {
        model: (cells[CellName(model, FREE)], cells[CellName(model, CONSTRAINED)])
        for model, decoding in cells
        if decoding == FREE and (model, CONSTRAINED) in cells
    }
    rows = [
        {
            "id": example.id,
            "query": _query(example),
            "tools": tools_of(example),
            "errors": [cell[at].judgement.error_kind for cell in cells.values()],
            "taxes": [_short(cell[at].output.tax) for cell in cells.values()],
            "effects": [_effect(*(c[at] for c in pairs.get(model, ()))) for model, _ in cells],
            "referenced": example.has_reference,
        }
        for at, example in enumerate(file.examples)
    ]
    return {"cells": list(cells), "chunk": CHUNK, "rows": rows}


def chunks_of(file: JudgedFile) -> list[str]:
    """Return the examples' details in chunks, each as JSON in gzip in base64."""
    examples = file.examples
    chunks = []
    for start in range(0, len(examples), CHUNK):
        places = range(start, min(start + CHUNK, len(examples)))
        text = strict_json.dumps([_details(file, examples[at], at) for at in places])
        packed = gzip.compress(text.encode(errors="backslashreplace"), 6, mtime=0)
        chunks.append(b64encode(packed).decode())
    return chunks


def _query(example: Example) -> str:
    return next((m["content"] for m in reversed(example.messages) if m["role"] == "user"), "")


def _effect(*free_and_constrained: Sample) -> str | None:
    outcomes = tuple(sample.judgement.accurate for sample in free_and_constrained)
    return {(False, True): "rescued", (True, False): "broken"}.get(outcomes)  # type: ignore[arg-type]


def _details(file: JudgedFile, example: Example, at: int) -> Payload:
    """Return one example's details. JSON goes as text, or the page would round and reorder it."""
    blamed = {(d.model, d.decoding): d.wrong_fields[example.id] for d in file.diagnoses}
    references = example.answers or [{call.name: call.arguments} for call in example.calls]
    return {
        "messages": [[m["role"], _message_text(m)] for m in example.messages],
        "tools": [strict_json.dumps(tool["function"]) for tool in example.tools],
        "reference": [example.text] if example.form else list(map(strict_json.dumps, references)),
        "cells": [
            _output(samples[at]) | {"fields": list(map(asdict, blamed.get(cell, [])))}
            for cell, samples in file.cells.items()
        ],
    }


def _message_text(message: Message) -> str:
    calls = (strict_json.dumps(call["function"]) for call in message.get("tool_calls", []))
    return "\n".join(filter(None, [message["content"], *calls]))


def _output(sample: Sample) -> Payload:
    output = sample.output
    return {
        "text": output.output,
        "earlier": output.earlier_outputs,
        "problem": sample.judgement.problem,
        "tokens": output.tokens,
        "tax": output.log_z and [_short(-log_z) for log_z in output.log_z],
        "overrides": output.overrides,
        "p": output.log_p and [_short(exp(log_p)) for log_p in output.log_p],
        "top": output.top_tokens,
        "top_log_p": output.top_log_p and list(map(_as_shown, output.top_log_p)),
        "top_allowed": output.top_allowed,
    }


def _short(number: float | None) -> float | None:
    return None if number is None else float(f"{number + 0:.3g}")


def _as_shown(log_p: float) -> float:
    """Round to a tenth of a percent. More digits would double the page."""
    return -9 if log_p < -8 else round(log_p, 3 if log_p > -2 else 2 if log_p > -4 else 1)
