"""Reads the pieces of a message: its content parts, and the reason why it ended.

The spellings are those of OpenAI, Anthropic, Gemini, Bedrock, Ollama, Vercel's SDK and
OpenTelemetry.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from feasible_mass.core.records import Json
from feasible_mass.data.findings import account_for, remark

REASONING = ("reasoning", "thinking", "redacted_thinking", "redacted-reasoning")
_TEXTS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_CALLS = ("functionCall", "function_call", "toolUse")  # keys of an untyped part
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
_RESULT_KEYS = HARMLESS | {*_ID_KEYS, *_VALUE_KEYS, "name", "toolName", "is_error", "isError"}

ENDING_KEYS = frozenset(
    {"finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason", "done"}
)
_CUT = "was cut by its token limit"
REFUSED = "is a refusal"
_FILTERED = "was cut by a content filter"
_ENDINGS = {
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens", "incomplete"), _CUT),
    **dict.fromkeys(("model_length", "model_context_window_exceeded"), "hit the context limit"),
    **dict.fromkeys(("content_filter", "content_filtered", "guardrail_intervened"), _FILTERED),
    **dict.fromkeys(("safety", "recitation", "blocklist", "prohibited_content", "spii"), _FILTERED),
    **dict.fromkeys(
        ("error", "abort", "in_progress", "queued", "other", "language"), "ended early"
    ),
    **dict.fromkeys(("malformed_function_call", "unexpected_tool_call"), "holds an invalid call"),
    "pause_turn": "was paused halfway",
    "refusal": REFUSED,
}


class Result(NamedTuple):
    """A tool's result."""

    value: Any
    call_id: Any
    is_error: bool


@dataclass
class Parts:
    """A message's content, sorted by type."""

    texts: list[str] = field(default_factory=list)
    calls: list[Any] = field(default_factory=list)  # not yet parsed
    results: list[Result] = field(default_factory=list)
    others: list[str] = field(default_factory=list)  # the types of all other parts
    refuses: bool = False


def kind_of(item: Any) -> str:
    """Return the `type` of an object, or "" for anything else."""
    return str(item.get("type") or "") if isinstance(item, dict) else ""


def first_of(holder: Json, keys: tuple[str, ...]) -> Any:
    """Return the value of the first of `keys` that is present and not null."""
    return next((holder[key] for key in keys if holder.get(key) is not None), None)


def remark_on_reasoning() -> None:
    remark("the assistant's reasoning or thinking")


def parts_in(content: list[Any]) -> Parts:
    """Sort a list of content parts. Reasoning is left out, with a remark."""
    parts = Parts()
    for part in content:
        part = part if isinstance(part, dict) else {"text": part}
        kind = kind_of(part)
        if kind in REASONING or part.get("thought") or part.get("reasoningContent"):
            remark_on_reasoning()
        elif kind in ("tool_use", "tool-call", "tool_call"):
            parts.calls.append(part)
        elif kind in ("tool_result", "tool-result", "tool_call_response"):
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
        elif kind == "text" and isinstance(part.get("content"), str):
            parts.texts.append(part["content"])
            account_for(part, HARMLESS | {"content"}, "a content part")
        else:
            parts.others.append(kind or next((k for k, v in part.items() if v is not None), ""))
    return parts


def result_in(part: Json) -> Result:
    account_for(part, _RESULT_KEYS | {"call_id"}, "a tool's result")
    value, is_error = first_of(part, _VALUE_KEYS), says_error(part)
    if "toolCallId" in part and kind_of(value) in _VERCEL_OUTPUTS and "value" in value:
        value, is_error = value["value"], is_error or value["type"].startswith("error")
    return Result(value, first_of(part, ("call_id", *_ID_KEYS)), is_error)


def says_error(result: Json) -> bool:
    return bool(result.get("is_error") or result.get("isError")) or result.get("status") == "error"


def ending_of(holder: Any) -> str | None:
    """Return why a response, choice or message is incomplete, as words that follow "the response".
    Return None if it finished normally.
    """
    if not isinstance(holder, dict):
        return None
    for key in sorted(holder.keys() & {*ENDING_KEYS, "status"}):
        if cause := _ENDINGS.get(str(holder[key]).lower().replace("-", "_")):
            return f"{cause} (`{key}`: {holder[key]})"
    if holder.get("done") is False:
        return "is a stream that ends before the reply does"
    return REFUSED if holder.get("refusal") else None
