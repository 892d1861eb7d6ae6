"""Extracts tools, calls and results from Hermes's `<tools>`, `<tool_call>` and `<tool_response>`.

This applies to data files only. In a served request, and in the server's log, the tags stay text.
"""

import re
from contextlib import suppress
from typing import Any

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Json, Message
from feasible_mass.data.findings import remark
from feasible_mass.data.json_records import json_or_literal
from feasible_mass.data.messages import read_messages

# These patterns must not rescan to the end of the text from every tag or space: that is quadratic.
_OBJECTS = r"""(?=\[?\s*+\{\s*+["'])"""
_TOOLS = re.compile(rf"<tools>\s*+{_OBJECTS}((?:(?!<tools>).)*?)</tools>", re.DOTALL)
_DUMMY_CALL = re.compile(r"<tool_call>\s*+\{(?:(?!<tool_call>).)*?</tool_call>", re.DOTALL)
_SENTENCE = re.compile(r".+?(?:[.!?] +|$)", re.MULTILINE)
_ON_CALLING = re.compile(
    r"</?tool(s|_call|_response)>|^# Tools$|function calling AI|call one or more functions"
    r"|assumptions about what values|available tools|pydantic model"
)
_CALL = re.compile(rf"<tool_call>(?:\s|\\n)*+{_OBJECTS}")
_CALL_END = re.compile(r"(?<!\s)(?<!\\n)(?:\s|\\n)*+(?:</tool_call>|\Z)")
_RESULT = re.compile(r"<tool_response>((?:(?!<tool_response>).)*?)</tool_response>", re.DOTALL)


def unpack(messages: list[Message], has_tools: bool) -> tuple[list[Message], list[Any]]:
    """Return the messages with the tags parsed, and the tools that the system text listed. In a
    record that has structured tools and calls, the tags stay text.
    """
    if not any("<tool" in message["content"] for message in messages) or (
        has_tools and any("tool_calls" in message for message in messages)
    ):
        return messages, []
    unpacked, tools = [], []
    for message in messages:
        role, text = message["role"], message["content"]
        if role == "system" and (listed := _TOOLS.search(text)):
            tools += _tools(listed[1].strip())
            if own := _without_boilerplate(text):
                unpacked.append(message | {"content": own})
        elif role == "assistant" and "tool_calls" not in message and _CALL.search(text):
            unpacked += read_messages([{**message, **_calls(text)}])
        elif role == "assistant" and text.lstrip().startswith("<tool_call>"):
            raise InputError('a <tool_call> holds no JSON. Write {"name": ..., "arguments": ...}.')
        elif role in ("tool", "user") and text.strip() and not _RESULT.sub("", text).strip():
            unpacked += read_messages(list(map(_result, _RESULT.findall(text))))
        else:
            unpacked.append(message)
    return unpacked, tools


def _tools(text: str) -> list[Any]:
    """Parse a list of tools, or several tools written one after another."""
    tools: list[Any] = []
    while text:
        try:
            value, end = strict_json.decode_at(text, 0)
        except ValueError:
            value, end = json_or_literal(text, "the text in <tools>"), len(text)
        tools += value if isinstance(value, list) else [value]
        text = text[end:].lstrip(", \t\r\n")
    return tools


def _without_boilerplate(system: str) -> str:
    """Remove the tools and the stock sentences on calling, which the chat template adds again."""
    remark("<tools> and the sentences on calling are removed from the system text", "changed")
    text = re.sub(r":\s*(?=<tools>|<tool_call>)", " <tools>\n", system)  # with its lead-in
    text = _DUMMY_CALL.sub("<tool_call>\n", _TOOLS.sub("\n", text))
    text = _SENTENCE.sub(lambda found: "" if _ON_CALLING.search(found[0]) else found[0], text)
    return re.sub(r"(?<! ) *+\n\s*\n", "\n\n", text).strip()


def _calls(text: str) -> Json:
    prose, calls = [], []
    while start := _CALL.search(text):
        prose.append(text[: start.start()])
        try:  # JSON first, because one of its strings may contain the closing tag
            call, end = strict_json.decode_at(text, start.end())
        except ValueError:
            end = _CALL_END.search(text, start.end()).start()  # type: ignore[union-attr]
            call = json_or_literal(text[start.end() : end], "a <tool_call>")
        if not (closing := _CALL_END.match(text, end)):
            raise InputError("text follows the call inside a <tool_call>. Use one tag per call.")
        calls += call if isinstance(call, list) else [call]
        text = text[closing.end() :]
    return {"content": "\n".join(filter(None, map(str.strip, [*prose, text]))), "tool_calls": calls}


def _result(text: str) -> Json:
    with suppress(ValueError):
        result = strict_json.loads(text)
        if isinstance(result, dict) and result.keys() - {"tool_call_id"} == {"name", "content"}:
            return {"role": "tool", "content": result["content"]}
    return {"role": "tool", "content": text.strip()}
