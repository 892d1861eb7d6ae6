"""FunctionGemma's calls, which are Gemma 4's with other control tokens."""

from feasible_mass.formats.syntaxes.gemma4 import gemma_syntax

SYNTAX = gemma_syntax("functiongemma", "<start_function_call>", "<end_function_call>", "<escape>")
