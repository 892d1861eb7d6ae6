"""Requests for one tool each: cut out of public examples, or read from model-written files."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from feasible_mass.core import strict_json
from feasible_mass.core.records import Example, Function, Json, Message, Schema
from feasible_mass.data.synthetic.values import words_of

_MOST_TOOL_CHARACTERS = 1100
_MOST_TALK_CHARACTERS = 520
_NEXT_TASK = re.compile(
    r"(?:^|(?<=[.?!:])\s+|(?<=[.?!]['\"])\s+)(?:(?:First|Second|Third|Last)(?:ly)?|Next|Then"
    r"|Finally|Additionally|Also|After that|Afterwards?|Furthermore|Moreover|In addition(?! to))"
    r"\b,? "
)
_NUMBER = re.compile(r"(?<![\w.-])-?\d+(?:,\d{3})*(?:\.\d+)?(?!\w|[.:/-]\d)")

_TYPES = {"int": "integer", "num": "number", "str": "string", "bool": "boolean"}
_CLAUSE = re.compile(r"\{(\w+):([^}]*)\}")


class Slot(NamedTuple):
    """Where the text states an argument."""

    start: int
    end: int
    key: str


@dataclass(frozen=True)
class Request:
    tool: Function
    text: str
    calls: list[Json]  # the arguments of each call
    earlier: list[Message] = field(default_factory=list)  # the messages before `text`
    near_misses: list[str] = field(default_factory=list)  # similar requests that it cannot serve
    clauses: dict[str, str] = field(default_factory=dict)  # the words that state an optional key

    @property
    def name(self) -> str:
        return self.tool["name"]

    @property
    def properties(self) -> dict[str, Schema]:
        return self.tool["parameters"].get("properties", {})

    def slots(self) -> list[Slot]:
        """Return the position of each argument that the text states exactly once, in order."""
        if len(self.calls) != 1:
            return []
        places = {key: _places(value, self.text) for key, value in self.calls[0].items()}
        found = [Slot(*spans[0], key) for key, spans in places.items() if len(spans) == 1]
        return sorted(
            slot
            for slot in found
            if not any(o != slot and o.start < slot.end and slot.start < o.end for o in found)
        )


def is_number(value: Any) -> bool:
    return type(value) in (int, float)


def stems(text: str) -> set[str]:
    return {word[:5] for word in words_of(text).split() if len(word) > 2}


def requests_in(example: Example) -> Iterator[Request]:
    """Yield the example's requests. Long ones are dropped, as are those whose reference seems to
    leave out an argument.
    """
    if not example.calls:
        return
    tools = {tool["function"]["name"]: tool["function"] for tool in example.tools}
    *earlier, last = example.messages
    arguments = [call.arguments for call in example.calls]
    if len({call.name for call in example.calls}) == 1:
        tool = tools[example.calls[0].name]
        found = [Request(tool, last["content"], arguments, _needed(earlier, last, arguments))]
    else:
        tasks = _tasks(last["content"], len(arguments))
        pairs = zip(example.calls, tasks, strict=False)
        found = [Request(tools[call.name], task, [call.arguments]) for call, task in pairs]
        found = [request for request in map(_without_the_name, found) if _stands_alone(request)]
    for request in found:
        talk = request.text + "".join(message["content"] for message in request.earlier)
        if (
            len(strict_json.dumps(request.tool)) <= _MOST_TOOL_CHARACTERS
            and len(talk) <= _MOST_TALK_CHARACTERS
            and not _may_lack_an_argument(request)
        ):
            yield request


def _may_lack_an_argument(request: Request) -> bool:
    """Return whether the text has a number that no call uses, while an argument is unset."""
    used = strict_json.dumps(request.calls)
    unused = any(each.replace(",", "") not in used for each in _NUMBER.findall(request.text))
    return unused and len(request.calls[0]) < len(request.properties)


def _needed(earlier: list[Message], last: Message, arguments: list[Json]) -> list[Message]:
    """Return the earlier messages, without ACEBench's system date if no call depends on it."""
    years = re.findall(r"20\d\d", strict_json.dumps(arguments))
    if any(year not in last["content"] for year in years):
        return earlier
    return [message for message in earlier if message["role"] != "system"]


def _tasks(text: str, count: int) -> list[str]:
    """Split a request into `count` tasks at words such as "Next", after an optional intro."""
    parts = [part.strip() for part in _NEXT_TASK.split(text) if part.strip()]
    if len(parts) - count not in (0, 1):
        return []
    return [part[0].upper() + part[1:] for part in parts[-count:]]


def _without_the_name(request: Request) -> Request:
    named = rf",? (?:using|with|by using|by calling) the ['\"]?{re.escape(request.name)}['\"]? \w+"
    return Request(request.tool, re.sub(named, "", request.text), request.calls)


def _stands_alone(request: Request) -> bool:
    """Return whether a part of a request reads as a whole task, and states every value."""
    values = [value for value in request.calls[0].values() if not isinstance(value, bool)]
    return (
        request.name not in request.text
        and not re.search(r"\bAPIs?\b", request.text)
        and len(stems(request.text) & stems(f"{request.name} {request.tool['description']}")) > 1
        and all(_places(value, request.text) for value in values)
    )


def _places(value: Any, text: str) -> list[tuple[int, int]]:
    if is_number(value):
        numbers = _NUMBER.finditer(text)
        return [each.span() for each in numbers if float(each[0].replace(",", "")) == value]
    if isinstance(value, str) and value:
        return [each.span() for each in re.finditer(rf"(?<!\w){re.escape(value)}(?!\w)", text)]
    return []


def written_requests(file: str = "written.txt") -> Iterator[Request]:
    """Yield the requests of written.txt or informal.txt, whose blocks have these lines:

        @ name | description
        key: type | description      `key?` is optional. A type is in _TYPES, `a/b` or `[type]`
        > request | values | values  each call's arguments as JSON, in order. null omits one
        > request                    a near miss, which the tool cannot serve

    In a request, `{key:words}` marks the words that state an optional argument.
    """
    _, *blocks = Path(__file__).with_name(file).read_text(encoding="utf-8").split("\n@ ")
    for block in blocks:
        head, *lines = (line.split(" | ") for line in block.strip().splitlines())
        tool = _written_tool(head, [line for line in lines if not line[0].startswith("> ")])
        asked = [(text[2:], calls) for text, *calls in lines if text.startswith("> ")]
        misses = [text for text, calls in asked if not calls]
        for text, calls in asked:
            if calls:
                arguments = [_written_arguments(tool, each) for each in calls]
                clauses = dict(_CLAUSE.findall(text))
                yield Request(tool, _CLAUSE.sub(r"\2", text), arguments, [], misses, clauses)


def _written_tool(head: list[str], arguments: list[list[str]]) -> Function:
    fields = [(*signature.split(": "), about) for signature, about in arguments]
    parameters = {
        "type": "object",
        "properties": {
            key.rstrip("?"): _written_schema(kind) | {"description": about}
            for key, kind, about in fields
        },
        "required": [key for key, _, _ in fields if not key.endswith("?")],
    }
    return {"name": head[0], "description": head[1], "parameters": parameters}


def _written_schema(kind: str) -> Schema:
    if kind.startswith("["):
        return {"type": "array", "items": _written_schema(kind[1:-1])}
    return {"type": "string", "enum": kind.split("/")} if "/" in kind else {"type": _TYPES[kind]}


def _written_arguments(tool: Function, values: str) -> Json:
    pairs = zip(tool["parameters"]["properties"], json.loads(f"[{values}]"), strict=False)
    return {key: value for key, value in pairs if value is not None}
