"""The call syntaxes. Each module here defines a `SYNTAX` of its own name."""

from importlib import import_module

from feasible_mass.formats.syntax import Syntax

_NAMES = ("hermes", "llama", "qwen_xml", "gemma4", "functiongemma", "lfm2", "mistral", "phi4_mini")
SYNTAXES: dict[str, Syntax] = {name: import_module(f"{__name__}.{name}").SYNTAX for name in _NAMES}
HERMES = SYNTAXES["hermes"]  # for a model that has no syntax of its own
