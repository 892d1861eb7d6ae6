"""Public data sets as examples. A converter yields each record's place, with its example or the
reason why it has none."""

from collections.abc import Callable, Iterator
from functools import partial

from feasible_mass.core.errors import InputError
from feasible_mass.core.records import Example
from feasible_mass.research.converters import acebench, clinc, gsm8k, home_llm, seal_tools, snips

Converter = Callable[..., Iterator[tuple[str, Example | InputError]]]
CONVERTERS: dict[str, Converter] = {
    "seal-tools": seal_tools.convert,
    "acebench": acebench.convert,
    **{f"gsm8k-{layout}": partial(gsm8k.convert, layout=layout) for layout in gsm8k.LAYOUTS},
    "snips": snips.convert,
    "clinc": clinc.convert,
    "home-llm": home_llm.convert,
}
WITH_SPLITS = ("snips", "clinc", "home-llm")
