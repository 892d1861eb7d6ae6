"""Bare JSON, as Llama 3 writes it."""

from feasible_mass.formats.syntax import Syntax

SYNTAX = Syntax(
    "llama", "", "", "parameters", "; ", "llama3_json", optional_prefix="<|python_tag|>"
)
