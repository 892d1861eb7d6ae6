"""The keys of a row that no reader takes out: those that an example keeps, and harmless ones."""

from feasible_mass.data.answer_forms import FORM_KEY
from feasible_mass.data.catalogs import CATALOGS_KEY
from feasible_mass.data.endings import ENDING_KEYS
from feasible_mass.data.request_settings import SETTING_KEYS
from feasible_mass.data.responses import ID_KEYS

# They say how a reply was sampled, billed or logged, and nothing of what it should be.
HARMLESS_KEYS = frozenset(
    """model temperature top_p top_k topP topK min_p n seed stop stop_sequences stopSequences
    max_tokens max_completion_tokens max_output_tokens maxOutputTokens candidateCount stream
    stream_options logprobs top_logprobs presence_penalty frequency_penalty parallel_tool_calls
    reasoning_effort thinkingConfig thinking_config safetySettings safety_settings options
    keep_alive user metadata store include service_tier prompt_cache_key anthropic_version
    object type method url status status_code headers timestamp time created created_at createdAt
    startTime endTime latency latency_ms duration duration_ms usage usageMetadata modelVersion cost
    system_fingerprint input_token_count output_token_count traceId trace_id session_id""".split()  # noqa: SIM905
)
KEYS_OF_A_ROW = (
    HARMLESS_KEYS
    | ENDING_KEYS
    | {
        *("messages", "tools", "functions", "group", "answers", "marks", "synthetic", FORM_KEY),
        *(CATALOGS_KEY, "labelled_by"),
        *ID_KEYS,
        *SETTING_KEYS,
    }
)
