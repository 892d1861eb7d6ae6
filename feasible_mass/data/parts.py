"""The parts of a message's content, as OpenAI, Anthropic, Gemini, Bedrock and Vercel write them."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from feasible_mass.core.records import Json
from feasible_mass.data.remarks import account_for, remark

REASONING = ("reasoning", "thinking", "redacted_thinking", "redacted-reasoning")
_TEXTS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_CALLS = ("functionCall", "function_call", "toolUse")  # as keys of a part without a type
_RESULTS = ("functionResponse", "function_response", "toolResult")
_ID_KEYS = ("tool_use_id", "toolCallId", "toolUseId", "id")
_VALUE_KEYS = ("content", "output", "result", "response")
_VERCEL_OUTPUTS = ("text", "json", "content", "error-text", "error-json")
HARMLESS = frozenset(
    {
        *("type", "id", "status", "index", "cache_control", "annotations", "citations", "logprobs"),
        *("providerOptions", "providerMetadata", "thoughtSignature", "thought_signature", "caller"),
    }
)
_OF_A_RESULT = HARMLESS | {*_ID_KEYS, *_VALUE_KEYS, "name", "toolName", "is_error", "isError"}


class Result(NamedTuple):
    value: Any
    call_id: Any
    is_error: bool


@dataclass
class Parts:
    texts: list[str] = field(default_factory=list)
    calls: list[Any] = field(default_factory=list)  # as they are written
    results: list[Result] = field(default_factory=list)
    others: list[str] = field(default_factory=list)  # the types of those that are none of these
    refuses: bool = False


def kind_of(item: Any) -> str:
    return str(item.get("type") or "") if isinstance(item, dict) else ""


def first_of(holder: Json, keys: tuple[str, ...]) -> Any:
    return next((holder[key] for key in keys if holder.get(key) is not None), None)


def remark_on_reasoning() -> None:
    remark("the assistant's reasoning or thinking")


def parts_in(content: list[Any]) -> Parts:
    parts = Parts()
    for part in content:
        part = part if isinstance(part, dict) else {"text": part}
        kind = kind_of(part)
        if kind in REASONING or part.get("thought") or part.get("reasoningContent"):
            remark_on_reasoning()
        elif kind in ("tool_use", "tool-call", "tool_call"):
            parts.calls.append(part)
        elif kind in ("tool_result", "tool-result"):
            parts.results.append(result_in(part))
        elif not kind and isinstance(call := first_of(part, _CALLS), dict):
            parts.calls.append(call)
            account_for(part, HARMLESS | {*_CALLS, "thought"}, "a content part")
        elif not kind and isinstance(result := first_of(part, _RESULTS), dict):
            parts.results.append(result_in(result))
            account_for(part, HARMLESS | {*_RESULTS}, "a content part")
        elif (key := _TEXTS.get(kind or "text")) and isinstance(part.get(key), str):
            parts.texts.append(part[key])
            parts.refuses |= kind == "refusal"
            account_for(part, HARMLESS | {key, "thought"}, "a content part")
        else:
            parts.others.append(kind or next((k for k, v in part.items() if v is not None), ""))
    return parts


def result_in(part: Json) -> Result:
    account_for(part, _OF_A_RESULT | {"call_id"}, "a tool's result")
    value, is_error = first_of(part, _VALUE_KEYS), says_error(part)
    if "toolCallId" in part and kind_of(value) in _VERCEL_OUTPUTS and "value" in value:
        value, is_error = value["value"], is_error or value["type"].startswith("error")
    return Result(value, first_of(part, ("call_id", *_ID_KEYS)), is_error)


def says_error(result: Json) -> bool:
    return bool(result.get("is_error") or result.get("isError")) or result.get("status") == "error"
