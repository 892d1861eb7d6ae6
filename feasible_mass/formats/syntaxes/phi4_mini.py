"""One JSON list of calls between two tags, as Phi-4-mini writes it."""

from feasible_mass.formats.syntax import Syntax

SYNTAX = Syntax(
    "phi4_mini",
    "<|tool_call|>",
    "<|/tool_call|>",
    "arguments",
    ", ",
    vllm_parser="",  # its phi4_mini_json reads `functools[...]`, which its own template asks for
    before="<|tool_call|>[",
    after="]<|/tool_call|>",
)
