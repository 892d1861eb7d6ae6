"""What an adapter's folder records beside its weights."""

from pathlib import Path

from feasible_mass.config import read_config
from feasible_mass.data.files import read_object
from feasible_mass.errors import InputError, notice_once
from feasible_mass.records import CallRules, Json, ToolChoice

ADAPTER_FILE, WEIGHTS_FILE = "adapter_config.json", "adapter_model.safetensors"
SETTINGS_FILE, RESOLVED_CONFIG_FILE = "call_format.json", "resolved_config.yaml"
_TOKENIZER_FILES = (
    *("tokenizer_config.json", "tokenizer.json", "tokenizer.model", "chat_template.jinja"),
    *("special_tokens_map.json", "added_tokens.json", "vocab.json", "merges.txt"),
)


def shippable_files(folder: Path) -> list[Path]:
    """Named one by one, so that checkpoints, logs and whatever quotes the data stay behind."""
    names = (ADAPTER_FILE, WEIGHTS_FILE, SETTINGS_FILE, *_TOKENIZER_FILES)
    return [folder / name for name in names if (folder / name).is_file()]


def resolved_config(folder: Path) -> Json:
    """Empty for an adapter that was trained elsewhere."""
    path = folder / RESOLVED_CONFIG_FILE
    return read_config(str(path)) if path.is_file() else {}


def learned_tools(folder: Path) -> list[Json]:
    """Empty unless the adapter is a specialist."""
    path = folder / SETTINGS_FILE
    return read_object(path).get("learned_tools", []) if path.is_file() else []


def call_rules(settings: Json, tool_choice: ToolChoice | None, parallel: bool | None) -> CallRules:
    """A rule that is None is the adapter's own."""
    if tool_choice not in (None, "required", "auto"):
        raise InputError(f"tool_choice is {tool_choice!r}. Give 'required' or 'auto'.")
    if parallel is None:
        parallel = settings.get("parallel_tool_calls")
    if parallel is None and settings and "trained_on_parallel_calls" not in settings:
        notice_once("One call is allowed. For several, set `parallel_tool_calls`.")
    return CallRules(
        tool_choice or settings.get("tool_choice") or "required",
        bool(settings.get("trained_on_parallel_calls") if parallel is None else parallel),
    )
