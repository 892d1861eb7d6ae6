"""What the page's browser of examples reads: a small index, and the outputs in packed chunks."""

import gzip
from base64 import b64encode
from collections.abc import Hashable
from dataclasses import asdict
from math import exp

from feasible_mass.core import strict_json
from feasible_mass.core.errors import abridged
from feasible_mass.core.records import (
    FREE,
    Example,
    GroundedValue,
    Message,
    Output,
    Sample,
    main_decoding,
)
from feasible_mass.evaluate.runs.results import JudgedFile
from feasible_mass.evaluate.scoring.diagnosis import tools_of
from feasible_mass.evaluate.scoring.summary import CellName
from feasible_mass.report.html import Payload
from feasible_mass.report.references import reference_lines

CHUNK = 50  # examples. The page unpacks only those that it shows
_LONG = 500  # characters. A longer message is stored with what is shared


class _Shared(dict[Hashable, int]):
    """Values that many examples have are stored once, and referred to by their number."""

    def number(self, value: Hashable) -> int:
        return self.setdefault(value, len(self))


def index_of(file: JudgedFile) -> Payload:
    cells = file.cells
    pairs = {
        CellName(model, main): (cells[CellName(model, FREE)], cells[CellName(model, main)])
        for model, decoding in cells
        if decoding == FREE and (main := main_decoding([d for m, d in cells if m == model]))
    }
    tools, fields = _Shared(), _Shared()
    rows = [
        {
            "id": example.id,
            "tools": tools.number(tuple(tools_of(example))),
            "fields": [
                fields.number((d.model, d.decoding, wrong.tool, wrong.key))
                for d in file.diagnoses
                for wrong in d.wrong_fields[example.id]
            ],
            "errors": [cell[at].judgement.error_kind for cell in cells.values()],
            "taxes": [_short(cell[at].output.tax) for cell in cells.values()],
            "effects": [_effect(*(c[at] for c in pairs.get(cell, ()))) for cell in cells],
            "referenced": example.has_reference,
            "absent": bool(example.absent),
        }
        for at, example in enumerate(file.examples)
    ]
    shared = {"tools": list(tools), "fields": list(fields)}
    return {"cells": list(cells), "chunk": CHUNK, "rows": rows} | shared


def chunks_of(file: JudgedFile) -> list[str]:
    """Return the examples' details in chunks, and last what they share, all packed."""
    examples, shared, chunks = file.examples, _Shared(), []
    numbers: dict[int, int] = {}  # by the id of a list of tools, which the examples keep alive
    for example in examples:
        if id(example.tools) not in numbers:
            own = (shared.number(strict_json.dumps(tool["function"])) for tool in example.tools)
            numbers[id(example.tools)] = shared.number(tuple(own))
    for start in range(0, len(examples), CHUNK):
        details = [
            _details(file, example, at, shared) | {"tools": numbers[id(example.tools)]}
            for at, example in enumerate(examples[start : start + CHUNK], start)
        ]
        chunks.append(_packed(details))
    return [*chunks, _packed(list(shared))]


def _packed(value: object) -> str:
    """Return JSON in gzip in base64."""
    text = strict_json.dumps(value).encode(errors="backslashreplace")
    return b64encode(gzip.compress(text, 6, mtime=0)).decode()


def _effect(*free_and_constrained: Sample) -> str | None:
    outcomes = tuple(sample.judgement.accurate for sample in free_and_constrained)
    return {(False, True): "rescued", (True, False): "broken"}.get(outcomes)  # type: ignore[arg-type]


def _details(file: JudgedFile, example: Example, at: int, shared: _Shared) -> Payload:
    """Return one example's details. JSON goes as text, or the page would round and reorder it."""
    blamed = {(d.model, d.decoding): d.wrong_fields[example.id] for d in file.diagnoses}
    texts = [(message["role"], _message_text(message)) for message in example.messages]
    return {
        "messages": [[role, shared.number(t) if len(t) > _LONG else t] for role, t in texts],
        "reference": reference_lines(example),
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
        "is_false_call": bool(sample.example.absent) and sample.judgement.called,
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
    meant = (
        " or ".join(map(strict_json.dumps, value.matches))
        if value.source == "catalog"
        else "a span"
    )
    line = f"{value.argument}: {strict_json.dumps(value.written)} is {meant}"
    line += "" if value.tax is None else f", at a tax of {value.tax:.2f}"
    found = ", ".join(f"{each.value} {each.probability:.2g}" for each in value.candidates)
    return line + f". Probabilities: {found}" * (len(value.candidates) > 1)


def _rank_taken(output: Output, step: int) -> int | None:
    """Return the place of the step's token among the likeliest, if it is one of them."""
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
    """Round to a tenth of a percent. More digits would double the page."""
    return -9 if log_p < -8 else round(log_p, 3 if log_p > -2 else 2 if log_p > -4 else 1)
