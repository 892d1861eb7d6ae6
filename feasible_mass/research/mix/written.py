"""Reads written.txt and informal.txt, whose blocks have these lines:

@ name | description
key: type | description      `key?` is optional; a type is in _TYPES, an enum `a/b`, or `[type]`
> request | values | values  each call's arguments as JSON, in order; null leaves one out
> request                    a near miss, which the tool cannot serve

In a request, `{key:words}` marks the words that state an optional argument, and may be cut with it.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from feasible_mass.core.records import Function, Json, Schema
from feasible_mass.research.mix.requests import Request

_TYPES = {"int": "integer", "num": "number", "str": "string", "bool": "boolean"}
_CLAUSE = re.compile(r"\{(\w+):([^}]*)\}")


def written_requests(file: str = "written.txt") -> Iterator[Request]:
    _, *blocks = Path(__file__).with_name(file).read_text(encoding="utf-8").split("\n@ ")
    for block in blocks:
        head, *lines = (line.split(" | ") for line in block.strip().splitlines())
        tool = _tool(head, [line for line in lines if not line[0].startswith("> ")])
        asked = [(text[2:], calls) for text, *calls in lines if text.startswith("> ")]
        misses = [text for text, calls in asked if not calls]
        for text, calls in asked:
            if calls:
                arguments = [_arguments(tool, each) for each in calls]
                clauses = dict(_CLAUSE.findall(text))
                yield Request(tool, _CLAUSE.sub(r"\2", text), arguments, [], misses, clauses)


def _tool(head: list[str], arguments: list[list[str]]) -> Function:
    fields = [(*signature.split(": "), about) for signature, about in arguments]
    parameters = {
        "type": "object",
        "properties": {
            key.rstrip("?"): _schema(kind) | {"description": about} for key, kind, about in fields
        },
        "required": [key for key, _, _ in fields if not key.endswith("?")],
    }
    return {"name": head[0], "description": head[1], "parameters": parameters}


def _schema(kind: str) -> Schema:
    if kind.startswith("["):
        return {"type": "array", "items": _schema(kind[1:-1])}
    return {"type": "string", "enum": kind.split("/")} if "/" in kind else {"type": _TYPES[kind]}


def _arguments(tool: Function, values: str) -> Json:
    pairs = zip(tool["parameters"]["properties"], json.loads(f"[{values}]"), strict=False)
    return {key: value for key, value in pairs if value is not None}
