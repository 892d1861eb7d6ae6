"""Glaive's function-calling v2: the tools in one string, and the chat in another."""

import re

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Json
from feasible_mass.data.embedded import decoded, json_or_literal

_SPEAKER = re.compile(r"(?:^|(?<=\|>))[ \t]*(USER|ASSISTANT|FUNCTION RESPONSE):", re.MULTILINE)
_ROLES = {"USER": "user", "ASSISTANT": "assistant", "FUNCTION RESPONSE": "tool"}
_INTRODUCTION = re.compile(
    r"^\s*SYSTEM:|You are a helpful assistant,? with (no access to external functions\.|"
    r"access to the following functions\.( Use them if required *[-:.]?)?)"
)
_TOOL_START = re.compile(r'\{\s*"(name|type|description)"')
_QUOTED_ARGUMENTS = re.compile(r"""(.*?"arguments":\s*)'(.*)'(\s*\})""", re.DOTALL)


def matches(record: Json) -> bool:
    return isinstance(record.get("chat"), str)


def read(record: Json) -> Json:
    record = dict(record)
    system, tools = _tools_apart(_INTRODUCTION.sub("", str(record.pop("system", ""))))
    before, *parts = _SPEAKER.split(record.pop("chat"))
    if before.strip() or not parts:
        raise InputError("`chat` does not start with USER: or ASSISTANT:. Name each speaker.")
    messages: list[Json] = [{"role": "system", "content": system}] if system else []
    for speaker, said in zip(parts[::2], parts[1::2], strict=True):
        text, calls = said.strip().removesuffix("<|endoftext|>"), []
        if speaker == "ASSISTANT":
            text, *calls = text.split("<functioncall>")
        message = {"role": _ROLES[speaker], "content": text.strip()}
        messages.append(message | {"tool_calls": list(map(_call, calls))})
    return record | {"messages": messages} | ({"tools": tools} if tools else {})


def _tools_apart(system: str) -> tuple[str, list[Json]]:
    tools = []
    while start := _TOOL_START.search(system):
        try:
            tool, end = strict_json.decode_at(system, start.start())
        except ValueError as error:
            raise InputError(f"a tool in `system` is not JSON ({error}). Correct it.") from None
        tools.append(tool)
        system = system[: start.start()] + system[end:]
    return system.strip(), tools


def _call(text: str) -> Json:
    """Parse a call whose arguments are JSON in single quotes, with apostrophes maybe escaped."""
    text = text.strip().removesuffix("</functioncall>").strip()
    if quoted := _QUOTED_ARGUMENTS.fullmatch(text):
        arguments = re.sub(r"\\(.)", lambda m: "'" if m[1] == "'" else m[0], quoted[2])
        text = quoted[1] + strict_json.dumps(decoded(arguments, "arguments")) + quoted[3]
    return json_or_literal(text, "a <functioncall>")
