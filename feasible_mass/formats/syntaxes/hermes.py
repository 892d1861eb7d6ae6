"""JSON between `<tool_call>` tags, as Hermes, Qwen3, Granite and SmolLM3 write it."""

from feasible_mass.formats.syntax import Syntax

SYNTAX = Syntax("hermes", "<tool_call>", "</tool_call>", "arguments", "\n", vllm_parser="hermes")
