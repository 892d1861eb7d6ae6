"""The command that serves an export with vLLM, and a request to it. Written for vLLM 0.36."""

import shlex
import shutil
from pathlib import Path

from feasible_mass.core import strict_json
from feasible_mass.core.errors import InputError, notice
from feasible_mass.core.files import write_object
from feasible_mass.core.records import Json, Message, Tool
from feasible_mass.engine.adapter_folder import PeftSettings
from feasible_mass.formats.call_format import CallFormat
from feasible_mass.formats.syntax import Syntax

SERVED_NAME = "toolcall"
_PROCESSOR = "feasible_mass_grammar"
_RANK_LIMITS = (16, 32, 64, 128, 256, 320, 512)  # the default, and the larger ones on offer


def check_can_serve(adapter: PeftSettings) -> None:
    unsupported = [key for key in ("modules_to_save", "use_dora") if getattr(adapter, key)]
    if unsupported or _rank(adapter) > _RANK_LIMITS[-1]:
        cause = f"`{unsupported[0]}`" if unsupported else f"a rank above {_RANK_LIMITS[-1]}"
        raise InputError(f"vLLM serves no adapter with {cause}. Pass --merge.")


def serve_command(
    syntax: Syntax, base: str, revision: str | None, adapter: PeftSettings | None, has_grammar: bool
) -> str:
    """Return the command to run in the export's folder. Without `adapter`, it is merged."""
    # vLLM would load merged weights in half precision, which rounds away part of the adapter.
    lines = [["vllm", "serve", ".", "--served-model-name", SERVED_NAME, "--dtype", "float32"]]
    if adapter:
        limit = next(limit for limit in _RANK_LIMITS if limit >= _rank(adapter))
        lines = [
            ["vllm", "serve", base, *(["--revision", revision] if revision else [])],
            ["--enable-lora", "--lora-modules", f"{SERVED_NAME}=.", "--max-lora-rank", str(limit)],
        ]
    if not syntax.vllm_parser:
        notice(
            f"vLLM has no parser for the syntax {syntax.name}, so it returns the calls as text. "
            "Use `feasible-mass serve`, or train with --call_syntax hermes."
        )
    lines += [
        ["--host", "127.0.0.1", "--chat-template", "./chat_template.jinja"],
        ["--chat-template-content-format", "string"],  # our template takes no list of parts
        ["--enable-auto-tool-choice", "--tool-call-parser", syntax.vllm_parser or "hermes"],
        ["--generation-config", "vllm"],  # not the model's own sampling and penalties
    ]
    if has_grammar:
        # Otherwise a `strict` tool, or `parallel_tool_calls: false`, brings vLLM's own grammar.
        lines[0][:0] = ["env", "PYTHONPATH=.", "VLLM_ENFORCE_STRICT_TOOL_CALLING=0"]
        lines.append(["--logits-processors", f"{_PROCESSOR}:GrammarProcessor"])
    return " \\\n    ".join(map(shlex.join, lines))


def write_processor(folder: Path, call_format: CallFormat) -> None:
    """Write the logits processor that applies the folder's `grammar.json`."""
    tokens = {
        "stop": call_format.stop_ids,
        "tags": call_format.tag_ids,
        "hidden": call_format.hidden_ids,
    }
    write_object(folder / "grammar_tokens.json", tokens)
    shutil.copyfile(Path(__file__).with_name("vllm_grammar.py"), folder / f"{_PROCESSOR}.py")


def request(messages: list[Message], tools: list[Tool], tag: Json, stop_ids: list[int]) -> Json:
    """Return a request. Under `auto` vLLM only parses the output, and our grammar shapes it."""
    # With `strict`, vLLM would put its own grammar in the place of ours.
    functions = ({k: v for k, v in each["function"].items() if k != "strict"} for each in tools)
    return {
        "model": SERVED_NAME,
        "messages": messages,
        "tools": [{"type": "function", "function": each} for each in functions],
        "tool_choice": "auto",
        "temperature": 0,
        "stop_token_ids": stop_ids,
        "structured_outputs": {"structural_tag": strict_json.dumps(tag)},
    }


def _rank(adapter: PeftSettings) -> int:
    return max([adapter.r, *(adapter.rank_pattern or {}).values()])
