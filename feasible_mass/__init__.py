"""Fine-tune small language models to call tools, and measure what a grammar adds.

The names in `__all__` are the Python interface. Every submodule is internal.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from feasible_mass.mass.reference import log_feasible_mass

__all__ = ["log_feasible_mass"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that commands that need no model start without torch.
    if name == "log_feasible_mass":
        from feasible_mass.mass.reference import log_feasible_mass

        return log_feasible_mass
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
