"""The command that serves an export with vLLM, and a request to it. Written for vLLM 0.35."""

import shlex

from feasible_mass import strict_json
from feasible_mass.errors import InputError
from feasible_mass.formats.syntax import HERMES, LLAMA, Syntax
from feasible_mass.records import Json

SERVED_NAME = "toolcall"
_PARSERS = {HERMES: "hermes", LLAMA: "llama3_json"}
_RANK_LIMITS = (16, 32, 64, 128, 256, 320, 512)  # the default, and the larger ones on offer


def check_can_serve(adapter: Json) -> None:
    unsupported = [key for key in ("modules_to_save", "use_dora") if adapter.get(key)]
    if unsupported or _rank(adapter) > _RANK_LIMITS[-1]:
        cause = f"`{unsupported[0]}`" if unsupported else f"a rank above {_RANK_LIMITS[-1]}"
        raise InputError(f"vLLM serves no adapter with {cause}. Pass --merge.")


def serve_command(syntax: Syntax, base: str, revision: str | None, adapter: Json | None) -> str:
    """To be run in the export's folder. Without an adapter, that folder is the model."""
    lines = [["vllm", "serve", ".", "--served-model-name", SERVED_NAME]]
    if adapter:
        limit = next(limit for limit in _RANK_LIMITS if limit >= _rank(adapter))
        lines = [
            ["vllm", "serve", base, *(["--revision", revision] if revision else [])],
            ["--enable-lora", "--lora-modules", f"{SERVED_NAME}=.", "--max-lora-rank", str(limit)],
        ]
    lines += [
        ["--host", "127.0.0.1", "--chat-template", "./chat_template.jinja"],
        ["--enable-auto-tool-choice", "--tool-call-parser", _PARSERS[syntax]],
        ["--generation-config", "vllm"],  # not the model's own sampling and penalties
    ]
    return " \\\n    ".join(map(shlex.join, lines))


def request(messages: list[Json], tools: list[Json], tag: Json, stop_ids: list[int]) -> Json:
    """`auto` hands the output to the parser. What may be written is for the grammar to decide."""
    return {
        "model": SERVED_NAME,
        "messages": messages,
        "tools": tools,
        "tool_choice": "auto",
        "temperature": 0,
        "stop_token_ids": stop_ids,
        "structured_outputs": {"structural_tag": strict_json.dumps(tag)},
    }


def _rank(adapter: Json) -> int:
    return max([adapter.get("r", 0), *(adapter.get("rank_pattern") or {}).values()])
