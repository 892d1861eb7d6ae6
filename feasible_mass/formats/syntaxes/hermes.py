"""JSON between `<tool_call>` tags, as Hermes, Qwen and Granite write it."""

from feasible_mass.formats.syntax import Syntax

SYNTAX = Syntax("hermes", "<tool_call>", "</tool_call>", "arguments", "\n", vllm_parser="hermes")
