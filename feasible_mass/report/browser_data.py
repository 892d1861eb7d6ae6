"""The data behind the page's list of examples: a small index, and the details in packed chunks."""

import gzip
from base64 import b64encode
from collections.abc import Callable, Hashable
from dataclasses import asdict
from math import exp
from typing import Any

from feasible_mass.core import strict_json
from feasible_mass.core.errors import abridged
from feasible_mass.core.records import (
    CONSTRAINED,
    FREE,
    GROUNDED,
    Example,
    GroundedValue,
    Json,
    Message,
    Output,
    Sample,
)
from feasible_mass.data.readers.datasets import OMITTED
from feasible_mass.evaluate.runs.results import JudgedFile
from feasible_mass.evaluate.scoring.cells import outcomes_of
from feasible_mass.evaluate.scoring.judge import has_judged_reply
from feasible_mass.evaluate.scoring.summary import CellName, grammar_effect
from feasible_mass.report.diagnosis_tables import tools_of

_CHUNK = 50  # examples in a chunk; the page unpacks only the chunks that it shows
_LONG = 500  # a message with more characters is stored once, however many examples have it


class _Shared(dict[Hashable, int]):
    """Values that many examples have are stored once, and referred to by their number."""

    def number(self, value: Hashable) -> int:
        return self.setdefault(value, len(self))


def index_of(file: JudgedFile) -> Json:
    cells = file.cells
    effects = {  # for the constrained cell of each model that also has a free one
        (d.model, d.decoding): list(map(grammar_effect, cells[CellName(d.model, FREE)], d.samples))
        for d in file.diagnoses
        if d.free and d.decoding in (CONSTRAINED, GROUNDED)
    }
    tools, fields = _Shared(), _Shared()
    rows = [
        {
            "id": example.id,
            "tools": tools.number(tuple(tools_of(example))),
            "fields": [
                fields.number((*cell, wrong.tool, wrong.key))
                for cell, diagnosis in file.by_cell.items()
                for wrong in diagnosis.wrong_fields[example.id]
            ],
            "errors": [outcomes_of(cell[at]) for cell in cells.values()],
            "withheld": [int(cell[at].output.abstained) for cell in cells.values()],
            "taxes": [_short(cell[at].output.tax) for cell in cells.values()],
            "effects": [effects[cell][at] if cell in effects else None for cell in cells],
            "referenced": example.has_reference,
            "absent": bool(example.absent),
        }
        for at, example in enumerate(file.examples)
    ]
    shared = {"tools": list(tools), "fields": list(fields)}
    return {"cells": list(cells), "chunk": _CHUNK, "rows": rows} | shared


def chunks_of(file: JudgedFile) -> list[str]:
    """Return the examples' details in packed chunks. The last holds the values that they share."""
    examples, shared, chunks = file.examples, _Shared(), []
    numbers: dict[int, int] = {}  # by `id()` of a tool list, which many examples share
    for example in examples:
        if id(example.tools) not in numbers:
            own = (shared.number(strict_json.dumps(tool["function"])) for tool in example.tools)
            numbers[id(example.tools)] = shared.number(tuple(own))
    for start in range(0, len(examples), _CHUNK):
        details = [
            _details(file, example, at, shared) | {"tools": numbers[id(example.tools)]}
            for at, example in enumerate(examples[start : start + _CHUNK], start)
        ]
        chunks.append(_packed(details))
    return [*chunks, _packed(list(shared))]


def _packed(value: object) -> str:
    """Return the value as gzipped JSON, in base64."""
    text = strict_json.dumps(value).encode(errors="backslashreplace")
    return b64encode(gzip.compress(text, 6, mtime=0)).decode()


def _details(file: JudgedFile, example: Example, at: int, shared: _Shared) -> Json:
    """Return one example's details. JSON goes as text, or the page would round and reorder it."""
    blamed = {cell: each.wrong_fields[example.id] for cell, each in file.by_cell.items()}
    texts = [
        ("call" if "tool_calls" in m else m["role"], _message_text(m)) for m in example.messages
    ]
    return {
        "messages": [[role, shared.number(t) if len(t) > _LONG else t] for role, t in texts],
        "reference": _reference_lines(example),
        "cells": [
            _output(samples[at]) | {"fields": list(map(asdict, blamed[cell]))}
            for cell, samples in file.cells.items()
        ],
    }


def _message_text(message: Message) -> str:
    calls = (_call_line(**call["function"]) for call in message.get("tool_calls", []))
    return "\n".join(filter(None, [message["content"], *calls]))


def _call_line(
    name: str, arguments: Json, written: Callable[[Any], str] = strict_json.dumps
) -> str:
    """Write a call as people do: `weather(city="Oslo")`."""
    return f"{name}({', '.join(f'{key}={written(each)}' for key, each in arguments.items())})"


def _output(sample: Sample) -> Json:
    output = sample.output
    return {
        "text": output.output,
        "reply": output.reply,
        "earlier": output.earlier_outputs,
        "values": [_value_line(each) for each in output.values or ()],
        "problem": abridged(sample.judgement.problem or "", 600),
        "tokens": output.tokens,
        "tax": output.log_z and [_short(-log_z) for log_z in output.log_z],
        "overrides": output.overrides,
        "p": output.log_p and [_short(exp(log_p)) for log_p in output.log_p],
        "top": output.top_tokens,
        "top_log_p": output.top_log_p and list(map(_as_shown, output.top_log_p)),
        "top_allowed": output.top_allowed,
        "taken": [_rank_taken(output, step) for step in range(len(output.tokens or ()))],
    }


def _value_line(value: GroundedValue) -> str:
    meant = "a span of the conversation"
    if value.source == "catalog":
        meant = " or ".join(map(strict_json.dumps, value.matches))
    line = f"{value.argument}: {strict_json.dumps(value.written)} is {meant}"
    if value.tax is not None:
        line += f", at a tax of {value.tax:.2f}"
    if len(value.candidates) > 1:
        found = ", ".join(f"{each.value} {each.probability:.2g}" for each in value.candidates)
        line += f". Probabilities: {found}"
    return line


def _rank_taken(output: Output, step: int) -> int | None:
    """Return the rank of the step's token among the stored top tokens, or None."""
    top, text = output.top_at(step), (output.tokens or ())[step]
    texts, log_ps = (output.top_tokens or ())[top], (output.top_log_p or ())[top]
    ranks = list(range(len(texts)))
    if output.log_p:  # the text of a character's last token is the whole character
        ranks = [at for at in ranks if abs(log_ps[at] - output.log_p[step]) < 1e-3]
    alike = (
        at
        for at in ranks
        if text == texts[at] or "\ufffd" in texts[at] or (not step and text.endswith(texts[at]))
    )
    return next(alike, None)


def _short(number: float | None) -> float | None:
    if number is None:
        return None
    return round(number, 4) if number >= 0.1 else float(f"{number + 0:.3g}")


def _as_shown(log_p: float) -> float:
    """Round to about a tenth of a percent. More digits would double the page's size."""
    return -9 if log_p < -8 else round(log_p, 3 if log_p > -2 else 2 if log_p > -4 else 1)


def _reference_lines(example: Example) -> list[str]:
    if example.form or has_judged_reply(example):
        return [example.text]
    answers = example.answers or [
        {call.name: call.arguments} for call in example.calls + example.absent
    ]
    written = _any_of if example.answers else strict_json.dumps
    remark = ", which the catalogue lacks" if example.absent else ""
    return [
        _call_line(name, arguments, written) + remark
        for answer in answers
        for name, arguments in answer.items()
    ]


def _any_of(listed: Any) -> str:
    """Return BFCL's alternatives, which nest inside objects."""
    values = listed if isinstance(listed, list) else [listed]
    given = [_one(value) for value in values if value != OMITTED]
    return " or ".join([*given, "left out"] if OMITTED in values else given)


def _one(value: Any) -> str:
    if isinstance(value, dict):
        items = (f"{strict_json.dumps(key)}: {_any_of(each)}" for key, each in value.items())
        return f"{{{', '.join(items)}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_one, value))}]"
    return strict_json.dumps(value)
