"""The command that serves an export with vLLM, and a request to it. Written for vLLM 0.35."""

import shlex

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Json, Message, Tool
from feasible_mass.formats.syntax import Syntax
from feasible_mass.runs.adapter_folder import PeftSettings

SERVED_NAME = "toolcall"
_RANK_LIMITS = (16, 32, 64, 128, 256, 320, 512)  # the default, and the larger ones on offer


def check_can_serve(adapter: PeftSettings) -> None:
    unsupported = [key for key in ("modules_to_save", "use_dora") if getattr(adapter, key)]
    if unsupported or _rank(adapter) > _RANK_LIMITS[-1]:
        cause = f"`{unsupported[0]}`" if unsupported else f"a rank above {_RANK_LIMITS[-1]}"
        raise InputError(f"vLLM serves no adapter with {cause}. Pass --merge.")


def serve_command(
    syntax: Syntax, base: str, revision: str | None, adapter: PeftSettings | None
) -> str:
    """Return the command to run in the export's folder. Without `adapter`, it is merged."""
    lines = [["vllm", "serve", ".", "--served-model-name", SERVED_NAME]]
    if adapter:
        limit = next(limit for limit in _RANK_LIMITS if limit >= _rank(adapter))
        lines = [
            ["vllm", "serve", base, *(["--revision", revision] if revision else [])],
            ["--enable-lora", "--lora-modules", f"{SERVED_NAME}=.", "--max-lora-rank", str(limit)],
        ]
    lines += [
        ["--host", "127.0.0.1", "--chat-template", "./chat_template.jinja"],
        ["--enable-auto-tool-choice", "--tool-call-parser", syntax.vllm_parser],
        ["--generation-config", "vllm"],  # not the model's own sampling and penalties
    ]
    return " \\\n    ".join(map(shlex.join, lines))


def request(messages: list[Message], tools: list[Tool], tag: Json, stop_ids: list[int]) -> Json:
    """Return a request. Under `auto` vLLM only parses the output, and our grammar shapes it."""
    return {
        "model": SERVED_NAME,
        "messages": messages,
        "tools": tools,
        "tool_choice": "auto",
        "temperature": 0,
        "stop_token_ids": stop_ids,
        "structured_outputs": {"structural_tag": strict_json.dumps(tag)},
    }


def _rank(adapter: PeftSettings) -> int:
    return max([adapter.r, *(adapter.rank_pattern or {}).values()])
