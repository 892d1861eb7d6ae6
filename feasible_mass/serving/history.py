"""Makes a conversation that a larger model took fit a small one. Each loss gets a remark."""

import json
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from math import inf
from typing import Any, TypeVar

from feasible_mass.core.errors import InputError, abridged
from feasible_mass.core.records import Example, Message
from feasible_mass.data.findings import remark
from feasible_mass.data.json_records import decoded
from feasible_mass.data.messages import account_for_message
from feasible_mass.data.parts import kind_of, parts_in

T = TypeVar("T")
_MEDIA = {
    **dict.fromkeys(("image", "image_url", "input_image"), "[image]"),
    **dict.fromkeys(("audio", "audio_url", "input_audio"), "[audio]"),
    **dict.fromkeys(("video", "video_url", "input_video"), "[video]"),
    **dict.fromkeys(("file", "input_file", "document"), "[file]"),
}
_FUNCTIONS = {"function", "namespace", ""}
_RESULT_LENGTHS = (2**15, 2**14, 2**13, 2**12, 2**11, 2**10, 2**9)  # in characters
_EARLIER_RESULT = 2**10


def mended(messages: Any) -> Any:
    """Replace media, and the arguments that an earlier model garbled. Media in the user's last
    message stay, and are refused, since the answer depends on them."""
    if not (isinstance(messages, list) and all(isinstance(each, dict) for each in messages)):
        return messages
    users = [at for at, each in enumerate(messages) if each.get("role") == "user"]
    for at in (at for at in users if messages[at].get("content") is None):
        raise InputError(f"message {at + 1} has no `content`. Give its text.")
    # JavaScript leaves half of a surrogate pair where it cuts a text.
    text, halves = re.subn("[\ud800-\udfff]", "\ufffd", json.dumps(messages, ensure_ascii=False))
    if halves:
        remark("half of a surrogate pair")
    messages = json.loads(text)
    for at, message in enumerate(messages):
        for key in account_for_message(message) if [at] != users[-1:] else ():
            del message[key]
        if isinstance(parts := message.get("content"), list) and [at] != users[-1:]:
            is_a_result = message.get("role") == "tool"
            message["content"] = [_as_text(each, is_a_result) for each in parts]
        if isinstance(calls := message.get("tool_calls"), list):
            message["tool_calls"] = list(map(_with_arguments, calls))
        if isinstance(call := message.get("function_call"), dict):
            message["function_call"] = _with_arguments({"function": call})["function"]
    return messages


def _as_text(part: Any, is_of_a_result: bool) -> Any:
    """A result may be a list of anything, so only its media are replaced."""
    is_other = not is_of_a_result and parts_in([part]).others
    if not (placeholder := _MEDIA.get(kind_of(part), "[omitted]" if is_other else None)):
        return part
    remark(f"a part of the type {abridged(kind_of(part), 60)!r}, shown as {placeholder}")
    return {"type": "text", "text": placeholder}


def only_functions(tools: Any) -> Any:
    """Leave out the other tools, which their provider runs, or which take free text."""
    if type(tools) is not list:
        return tools
    for kind in sorted(set(map(kind_of, tools)) - _FUNCTIONS):
        remark(f"a tool of the type {abridged(kind, 60)!r}")
    return [each for each in tools if kind_of(each) in _FUNCTIONS]


def _with_arguments(call: Any) -> Any:
    match call:
        case {"custom": {"name": name, "input": text}}:
            function = {"name": name, "arguments": {"input": text}}
            return {"id": call.get("id"), "function": function}
        case {"function": {"name": None | ""} as function}:
            remark("the empty name of an earlier call")
            return _with_arguments(call | {"function": function | {"name": "unknown"}})
        case {"function": {"arguments": arguments} as function}:
            with suppress(InputError):
                if isinstance(decoded(arguments, "arguments"), dict | None):
                    return call
            remark("an earlier call's arguments, which are not a JSON object")
            return call | {"function": function | {"arguments": {}}}
    return call


def in_plain_turns(example: Example) -> Example:
    """Return the conversation in the shape that the strictest chat templates ask for: the user
    speaks first, the roles alternate, and each call is followed by its own result."""
    turns: list[Message] = []
    for at, message in enumerate(_one_call_at_a_time(example.messages)):
        last = turns[-1] if turns else None
        is_stray = message["role"] == "tool" and not (last and "tool_calls" in last)
        if is_stray or (at and message["role"] == "system"):
            message = {"role": "user", "content": message["content"]}
        if message["role"] == "assistant" and not (message["content"] or "tool_calls" in message):
            message = message | {"content": " "}
        if message["role"] == "assistant" and (not last or last["role"] == "system"):
            turns.append({"role": "user", "content": ""})
        elif last and last["role"] == "tool" and message["role"] == "user":
            turns.append({"role": "assistant", "content": " "})
        elif last and last["role"] == message["role"]:
            texts = filter(None, (turns.pop()["content"], message["content"]))
            message = message | {"content": "\n\n".join(texts)}
        turns.append(message)
    if turns[-1]["role"] not in ("user", "tool"):
        turns.append({"role": "user", "content": ""})
    return replace(example, messages=turns)


def _one_call_at_a_time(messages: list[Message]) -> Iterator[Message]:
    waiting = messages[::-1]
    while waiting:
        if not (calls := (message := waiting.pop()).get("tool_calls")):
            yield message
        for number, call in enumerate(calls or ()):
            yield message | {"content": "" if number else message["content"], "tool_calls": [call]}
            is_answered = waiting and waiting[-1]["role"] == "tool"
            yield waiting.pop() if is_answered else {"role": "tool", "content": ""}


def shortened(example: Example, fitting: Callable[[Example], T | None]) -> T | None:
    """Return what `fitting` gives for the longest version of the conversation that it takes.

    The middle of each long result from an earlier turn goes first. Then the oldest turns go, but
    never the system message or the last turn. If that is not enough, its results are cut too.
    """
    if whole := fitting(example):
        return whole
    messages = example.messages
    system = messages[:1] if messages[0]["role"] == "system" else []
    roles = [None, *(message["role"] for message in messages)]
    starts = [at for at in range(len(messages)) if roles[at + 1] == "user" != roles[at]]

    def version(start: int, most: int | None) -> T | None:
        kept = messages[start:]
        for at, each in enumerate(messages[start:], start):
            longest = most if at >= starts[-1] else min(most or inf, _EARLIER_RESULT)
            if longest and each["role"] == "tool":
                kept[at - start] = each | {"content": abridged(each["content"], int(longest))}
        return fitting(replace(example, messages=system + kept))

    for most in (None, *_RESULT_LENGTHS) if starts else ():
        if version(starts[-1], most):
            start = starts[bisect_left(starts, True, key=lambda at: bool(version(at, most)))]
            if start > len(system):
                remark(f"the {start - len(system)} oldest messages, which exceed the context")
            earlier = (each for each in messages[start : starts[-1]] if each["role"] == "tool")
            if any(len(each["content"]) > _EARLIER_RESULT for each in earlier):
                remark(f"the middle of each earlier result over {_EARLIER_RESULT} characters")
            if most:
                remark(f"the middle of each result over {most} characters, to fit the context")
            return version(start, most)
    return None
