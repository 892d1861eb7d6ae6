"""The tools that an export's grammar is written for."""

from pathlib import Path

from feasible_mass.core.errors import InputError, some_of
from feasible_mass.core.notices import notice
from feasible_mass.core.records import Tool
from feasible_mass.data.load import Loader
from feasible_mass.data.tools import read_tools, read_tools_file
from feasible_mass.engine.adapter_folder import AdapterSettings, resolved_config


def tools_to_serve(tools_file: str | None, adapter: Path) -> list[Tool]:
    """Return the tools of the file, or else those that the adapter has learned, or else all that
    its training data offers, if that makes one list."""
    training_data = (trained := resolved_config(adapter)).dataset_name
    if tools_file := tools_file or trained.tools:
        return read_tools_file(tools_file)
    if learned := AdapterSettings.of(adapter).learned_tools:
        notice(f"The grammar is for the {len(learned)} tools that the adapter has learned.")
        return read_tools(learned)
    try:
        examples = Loader(split="train").examples_of_each(training_data)
        if tools := read_tools(list({repr(t): t for e in examples for t in e.tools}.values())):
            notice(
                f"The grammar is for the {len(tools)} tools that are now in "
                f"{some_of(training_data)}. --tools names others."
            )
            return tools
        cause = "none are recorded."
    except InputError as error:
        cause = str(error)
    notice(f"No grammar is written. For one, pass --tools. The tools of training: {cause}")
    return []
