"""Why a logged reply ended, where that was not because it was finished."""

from typing import Any

ENDING_KEYS = frozenset(
    {"finish_reason", "finishReason", "stop_reason", "stopReason", "done_reason", "done"}
)
CUT = "was cut by its token limit"
BROKEN_OFF = "is a stream that ends before the reply does"
REFUSED = "is a refusal"
_FILTERED = "was cut by a content filter"
_CAUSES = {
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens", "incomplete"), CUT),
    **dict.fromkeys(("model_length", "model_context_window_exceeded"), "was cut by the context"),
    **dict.fromkeys(("content_filter", "content_filtered", "guardrail_intervened"), _FILTERED),
    **dict.fromkeys(("safety", "recitation", "blocklist", "prohibited_content", "spii"), _FILTERED),
    **dict.fromkeys(
        ("error", "abort", "in_progress", "queued", "other", "language"), "ended early"
    ),
    **dict.fromkeys(("malformed_function_call", "unexpected_tool_call"), "holds a faulty call"),
    "pause_turn": "was paused halfway",
    "refusal": REFUSED,
}


def ending_of(holder: Any) -> str | None:
    """Return what went wrong with a response, a choice or a message, or None if it is whole."""
    if not isinstance(holder, dict):
        return None
    for key in sorted(holder.keys() & {*ENDING_KEYS, "status"}):
        if cause := _CAUSES.get(str(holder[key]).lower().replace("-", "_")):
            return f"{cause} (`{key}`: {holder[key]})"
    if holder.get("done") is False:
        return BROKEN_OFF
    return REFUSED if holder.get("refusal") else None
