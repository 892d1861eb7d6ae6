"""One JSON list of calls between two tags, as Phi-4-mini writes it."""

from feasible_mass.formats.syntax import Syntax

SYNTAX = Syntax(
    "phi4_mini",
    "<|tool_call|>",
    "<|/tool_call|>",
    "arguments",
    ", ",
    vllm_parser="phi4_mini_json",
    before="<|tool_call|>[",
    after="]<|/tool_call|>",
)
