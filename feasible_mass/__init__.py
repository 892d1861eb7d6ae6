"""Fine-tune small language models to call tools, and measure what a grammar adds.

The names in `__all__` are the Python interface. Every submodule is internal.
"""

import logging
import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from feasible_mass.core.catalog import Catalog
    from feasible_mass.core.errors import InputError
    from feasible_mass.engine.log_z import log_feasible_mass
    from feasible_mass.serving.caller import ToolCaller
    from feasible_mass.serving.processor import FeasibleMassProcessor
    from feasible_mass.serving.reply import Reply

__all__ = [
    "Catalog",
    "FeasibleMassProcessor",
    "InputError",
    "Reply",
    "ToolCaller",
    "log_feasible_mass",
]

_HOMES = {
    "Catalog": "core.catalog",
    "FeasibleMassProcessor": "serving.processor",
    "InputError": "core.errors",
    "Reply": "serving.reply",
    "ToolCaller": "serving.caller",
    "log_feasible_mass": "engine.log_z",
}

# Keeps oneDNN off its AMX and bfloat16 kernels, under which machines have crashed. It reads this
# at its first product, so torch may have been imported already.
os.environ.setdefault("ONEDNN_MAX_CPU_ISA", "AVX512_CORE_VNNI")

# On import it asks for a bfloat16 kernel, which is never used here.
logging.getLogger("bitsandbytes.backends.cpu.ops").addFilter(
    lambda record: "gemm_4bit_forward" not in record.getMessage()
)


def __getattr__(name: str) -> Any:
    # Imported on first use, so that commands that need no model start without torch.
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
