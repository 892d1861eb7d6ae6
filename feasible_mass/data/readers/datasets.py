"""Readers for the formats of public data sets: ShareGPT, Glaive v2, xLAM and BFCL.

The Glaive and xLAM readers are tested on records written to those shapes, not on the published
files.
"""

import ast
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Call, Json, Schema, schemas_of
from feasible_mass.data.json_records import decoded, json_or_literal, parse_python, read_records
from feasible_mass.data.messages import (
    as_history,
    assistant_turn,
    calls_in_content,
    read_messages,
    role_of,
)
from feasible_mass.data.readers.logs import read_request
from feasible_mass.data.tools import read_tools
from feasible_mass.grammar.schema.combining import TYPES
from feasible_mass.grammar.schema.standard import PYTHON_TYPES

_SPEAKER = re.compile(r"(?:^|(?<=\|>))[ \t]*(USER|ASSISTANT|FUNCTION RESPONSE):", re.MULTILINE)
_GLAIVE_ROLES = {"USER": "user", "ASSISTANT": "assistant", "FUNCTION RESPONSE": "tool"}
_INTRODUCTION = re.compile(
    r"^\s*SYSTEM:|You are a helpful assistant,? with (no access to external functions\.|"
    r"access to the following functions\.( Use them if required *[-:.]?)?)"
)
_TOOL_START = re.compile(r'\{\s*"(name|type|description)"')
_QUOTED_ARGUMENTS = re.compile(r"""(.*?"arguments":\s*)'(.*)'(\s*\})""", re.DOTALL)

_TYPE_SUFFIX = re.compile(r",\s*(optional|default)\b.*", re.IGNORECASE | re.DOTALL)

OMITTED = ""  # among BFCL's alternatives for an argument: it may be left out


def read_sharegpt(record: Json) -> Json | None:
    """`conversations` of `from` and `value`, as LLaMA-Factory and Hermes write them."""
    if "conversations" not in record and not isinstance(record.get("conversation"), list):
        return None
    written = record.pop("conversations", None) or record.pop("conversation", None)
    turns = decoded(written, "conversations")
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        raise InputError('`conversations` must be a list of {"from", "value"} objects.')
    if record.pop("kto_tag", None) is False:
        raise InputError("its `kto_tag` is false, which marks a bad reply. Remove it.")
    if isinstance(record.get("chosen"), dict):
        record["chosen"] = _sharegpt_message(record["chosen"])
    messages: list[Json] = []
    open_calls = 0
    for message in map(_sharegpt_message, turns):
        role, value = role_of(message), message.get("content")
        contents = _results(value, open_calls) if role == "tool" else [value]
        messages += [message | {"content": content} for content in contents]
        open_calls = open_calls + len(calls_in_content(value)) if role == "call" else 0
    return read_request(record | {"messages": messages})


def _sharegpt_message(turn: Json) -> Json:
    names = {"from": "role", "value": "content"}
    return {names.get(key, key): value for key, value in turn.items() if value is not None}


def _results(observation: Any, calls: int) -> list[Any]:
    """Split an observation that lists one result for each of several parallel calls."""
    if calls > 1 and isinstance(observation, str):
        with suppress(ValueError):
            results = strict_json.loads(observation)
            if isinstance(results, list) and len(results) == calls:
                return results
    return [observation]


def read_glaive(record: Json) -> Json | None:
    """Two strings: `system`, which contains the tools, and `chat`."""
    if not isinstance(record.get("chat"), str):
        return None
    system, tools = _extract_tools(_INTRODUCTION.sub("", str(record.pop("system", ""))))
    before, *parts = _SPEAKER.split(record.pop("chat"))
    if before.strip() or not parts:
        raise InputError("`chat` does not start with USER: or ASSISTANT:. Name each speaker.")
    messages: list[Json] = [{"role": "system", "content": system}] if system else []
    for speaker, said in zip(parts[::2], parts[1::2], strict=True):
        text, calls = said.strip().removesuffix("<|endoftext|>"), []
        if speaker == "ASSISTANT":
            text, *calls = text.split("<functioncall>")
        message = {"role": _GLAIVE_ROLES[speaker], "content": text.strip()}
        messages.append(message | {"tool_calls": list(map(_glaive_call, calls))})
    return record | {"messages": messages} | ({"tools": tools} if tools else {})


def _extract_tools(system: str) -> tuple[str, list[Json]]:
    tools = []
    while start := _TOOL_START.search(system):
        try:
            tool, end = strict_json.decode_at(system, start.start())
        except ValueError as error:
            raise InputError(f"a tool in `system` is not JSON ({error}). Correct it.") from None
        tools.append(tool)
        system = system[: start.start()] + system[end:]
    return system.strip(), tools


def _glaive_call(text: str) -> Json:
    """Parse a call whose arguments are JSON inside single quotes. Apostrophes may be escaped."""
    text = text.strip().removesuffix("</functioncall>").strip()
    if quoted := _QUOTED_ARGUMENTS.fullmatch(text):
        arguments = re.sub(r"\\(.)", lambda m: "'" if m[1] == "'" else m[0], quoted[2])
        text = quoted[1] + strict_json.dumps(decoded(arguments, "arguments")) + quoted[3]
    return json_or_literal(text, "a <functioncall>")


def read_xlam(record: Json) -> Json | None:
    """A `query`, its `answers`, and tools whose parameters are a flat map of Python types."""
    if not isinstance(record.get("query"), str) or "calling" in record:
        return None
    messages: list[Json] = [{"role": "user", "content": record.pop("query")}]
    if "answers" in record:
        messages.append({"role": "assistant", "tool_calls": record.pop("answers")})
    tools = decoded(record.get("tools"), "tools")
    tools = list(map(_xlam_tool, tools)) if isinstance(tools, list) else tools
    return record | {"messages": messages, "tools": tools}


def _xlam_tool(tool: Any) -> Any:
    """Convert flat parameters to a schema. Each is required unless optional or given a default."""
    parameters = tool.get("parameters") if isinstance(tool, dict) else None
    if not isinstance(parameters, dict) or not parameters:
        return tool
    parameters = {name: each for name, each in parameters.items() if each is not None}
    if not all(isinstance(each, dict) for each in parameters.values()):
        return tool  # already JSON Schema
    properties, required = {}, []
    for name, parameter in parameters.items():
        parameter = {key: value for key, value in parameter.items() if value is not None}
        written = parameter.get("type", "")
        rest = {key: value for key, value in parameter.items() if key not in ("type", "required")}
        properties[name] = _type_schema(_TYPE_SUFFIX.sub("", str(written))) | rest
        optional = "default" in parameter or re.search("optional|default", str(written), re.I)
        if parameter.get("required", not optional):
            required.append(name)
    return tool | {"parameters": {"type": "object", "properties": properties, "required": required}}


def _type_schema(annotation: str) -> Schema:
    try:
        return _schema(parse_python(annotation))
    except (ValueError, RecursionError):
        return {}


def _schema(node: ast.expr) -> Schema:
    """Return a type annotation's schema. A type that JSON lacks allows anything."""
    match node:
        case ast.Name(name):
            kind = PYTHON_TYPES.get(name.lower(), name.lower())
            return {"type": kind} if kind in TYPES else {}
        case ast.Constant(None):
            return {"type": "null"}
        case ast.BinOp(left, ast.BitOr(), right):
            return {"anyOf": [_schema(left), _schema(right)]}
        case ast.Subscript(ast.Name(name) as outer, inner):
            given = inner.elts if isinstance(inner, ast.Tuple) else [inner]
            is_open = isinstance(given[-1], ast.Constant) and given[-1].value is ...
            return _generic(name.lower(), _schema(outer), [_schema(g) for g in given], is_open)
    return {}


def _generic(name: str, outer: Schema, inner: list[Schema], is_open: bool) -> Schema:
    if name in ("union", "optional"):
        return {"anyOf": inner if name == "union" else [*inner, {"type": "null"}]}
    if name == "tuple" and len(inner) > 1 and not is_open:
        return outer | {"prefixItems": inner, "minItems": len(inner), "maxItems": len(inner)}
    if outer.get("type") == "array":
        return outer | {"items": inner[0]}
    return outer | {"additionalProperties": inner[-1]} if name == "dict" else outer


def read_ground_truth(questions: Path) -> dict[str, Any]:
    """Return BFCL's answers by id, from `possible_answer/` next to the questions, if present."""
    path = questions.parent / "possible_answer" / questions.name
    if not path.exists():
        return {}
    return {str(record.get("id")): record.get("ground_truth") for _, record in read_records(path)}


def is_bfcl(record: Json) -> bool:
    function = record.get("function")  # in a table of requests, that is a tool's name
    is_a_name = isinstance(function, str) and not function.lstrip().startswith(("[", "{"))
    return {"question", "function"} <= record.keys() and "messages" not in record and not is_a_name


def read_bfcl(record: Json) -> Json | None:
    """A single-turn BFCL question, to which the loader has added its `id` and `ground_truth`."""
    if not is_bfcl(record):
        return None
    name, question, answers = record["id"], record.pop("question"), record.pop("ground_truth")
    if isinstance(question, str):
        raise InputError("this looks like ACEBench. Run `feasible-mass convert acebench` on it.")
    if not isinstance(question, list) or len(question) != 1:
        raise InputError("`question` must hold one turn. Use BFCL's single-turn categories.")
    if name.startswith("live_relevance"):
        raise InputError("BFCL's live_relevance has no reference calls. Use another category.")
    if "irrelevance" in name:
        answers = []
    elif answers is None:
        raise InputError(
            f"{name!r} has no answer. Put BFCL's answer file, under the same name, "
            "in a folder `possible_answer` next to this file."
        )
    check_answers(answers)
    schemas = schemas_of(read_tools(tools := record.pop("function")))
    calls = [
        Call(tool, _first_choice(arguments, schemas.get(tool, {})))
        for answer in answers
        for tool, arguments in answer.items()
    ]
    messages = [*as_history(read_messages(question[0])), assistant_turn(calls)]
    return record | {"messages": messages, "tools": tools, "answers": answers or None}


def check_answers(answers: Any) -> None:
    def is_answer(answer: Any) -> bool:
        if not isinstance(answer, dict) or len(answer) != 1:
            return False
        (arguments,) = answer.values()
        return isinstance(arguments, dict) and all(isinstance(a, list) for a in arguments.values())

    if not isinstance(answers, list) or not all(map(is_answer, answers)):
        raise InputError("the answers must be a list of {tool: {argument: [alternatives]}}.")


def _first_choice(value: Any, schema: Schema) -> Any:
    """Pick one reference: each argument's first alternative, without the optional arguments."""
    if isinstance(value, list):
        return [_first_choice(item, schema.get("items", {})) for item in value]
    if not isinstance(value, dict):
        return value
    chosen = {}
    for key, listed in value.items():
        alternatives = listed if isinstance(listed, list) else [listed]
        given = [alternative for alternative in alternatives if alternative != OMITTED]
        if given and (OMITTED not in alternatives or key in schema.get("required", [])):
            chosen[key] = _first_choice(given[0], schema.get("properties", {}).get(key, {}))
    return chosen
