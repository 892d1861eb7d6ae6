"""Fine-tune small language models to call tools, and measure what a grammar adds.

The names in `__all__` are the Python interface. Every submodule is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from feasible_mass.calling.caller import ToolCaller
    from feasible_mass.calling.processor import FeasibleMassProcessor
    from feasible_mass.calling.reply import Reply
    from feasible_mass.errors import InputError
    from feasible_mass.mass.reference import log_feasible_mass

__all__ = ["FeasibleMassProcessor", "InputError", "Reply", "ToolCaller", "log_feasible_mass"]

_HOMES = {
    "FeasibleMassProcessor": "calling.processor",
    "InputError": "errors",
    "Reply": "calling.reply",
    "ToolCaller": "calling.caller",
    "log_feasible_mass": "mass.reference",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that commands that need no model start without torch.
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
