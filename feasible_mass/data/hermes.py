"""Tools, calls and results that stand between Hermes's tags in a conversation's text."""

import re
from contextlib import suppress
from typing import Any

from feasible_mass import strict_json
from feasible_mass.data.embedded import json_or_literal
from feasible_mass.data.messages import read_messages
from feasible_mass.errors import InputError
from feasible_mass.records import Json

_TOOLS = re.compile(r"<tools>\s*([\[{].*?[\]}])\s*</tools>", re.DOTALL)
_OPENING = re.compile(r"You are a function calling AI model|# Tools\n")
_SENTENCE_END = re.compile(r"[.!?]\s|\n\n")
_CALL = re.compile(r"<tool_call>(?:\s|\\n)*(?=\{)")
_CALL_END = re.compile(r"(?:\s|\\n)*(?:</tool_call>|\Z)")
_RESULT = re.compile(r"<tool_response>(.*?)</tool_response>", re.DOTALL)


def unpack(messages: list[Json]) -> tuple[list[Json], list[Any]]:
    """The messages without such tags, and the tools that the system text held."""
    if not any("<tool" in message["content"] for message in messages):
        return messages, []
    unpacked, tools = [], []
    for message in messages:
        role, text = message["role"], message["content"]
        if role == "system" and (listed := _TOOLS.search(text)):
            tools += _tools(listed[1])
            if own := _own_words(text):
                unpacked.append(message | {"content": own})
        elif role == "assistant" and "tool_calls" not in message and _CALL.search(text):
            unpacked += read_messages([message | _calls(text)])
        elif role in ("tool", "user") and text.strip() and not _RESULT.sub("", text).strip():
            unpacked += read_messages(list(map(_result, _RESULT.findall(text))))
        else:
            unpacked.append(message)
    return unpacked, tools


def _tools(text: str) -> list[Any]:
    """A list, or objects one after the other."""
    listed = text if text.startswith("[") else "[" + re.sub(r"\}\s+\{", "}, {", text) + "]"
    return json_or_literal(listed, "the text in <tools>")


def _own_words(system: str) -> str:
    """Less the instructions for calling, which the model's own template gives again."""
    before = system[: system.index("<tools>")]
    start = max((found.end() for found in _SENTENCE_END.finditer(before)), default=0)
    if opening := _OPENING.search(before):
        start = opening.start()
    end = max(system.rfind(tag) + len(tag) for tag in ("</tools>", "</tool_call>") if tag in system)
    after = re.sub(r"^ XML tags.*", "", system[end:])
    return "\n\n".join(filter(None, (system[:start].strip(), after.strip())))


def _calls(text: str) -> Json:
    prose, calls = [], []
    while start := _CALL.search(text):
        prose.append(text[: start.start()])
        try:  # first as JSON, in whose strings the closing tag may stand
            call, end = strict_json.decode_at(text, start.end())
        except ValueError:
            end = _CALL_END.search(text, start.end()).start()  # type: ignore[union-attr]
            call = json_or_literal(text[start.end() : end], "a <tool_call>")
        if not (closing := _CALL_END.match(text, end)):
            raise InputError("a <tool_call> holds more than one call. Give each its own.")
        calls.append(call)
        text = text[closing.end() :]
    return {"content": "\n".join(filter(None, map(str.strip, [*prose, text]))), "tool_calls": calls}


def _result(text: str) -> Json:
    with suppress(ValueError):
        result = strict_json.loads(text)
        if isinstance(result, dict) and result.keys() - {"tool_call_id"} == {"name", "content"}:
            return {"role": "tool", "content": result["content"]}
    return {"role": "tool", "content": text.strip()}
