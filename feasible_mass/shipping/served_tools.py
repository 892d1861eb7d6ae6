"""The tools that an export's grammar is written for."""

from feasible_mass.data.load import Loader
from feasible_mass.data.tools import read_tools, read_tools_file
from feasible_mass.errors import InputError, notice, some_of
from feasible_mass.records import Json


def tools_to_serve(
    tools_file: str | None, training_data: list[str], learned: list[Json]
) -> list[Json]:
    """The tools file, or else those that the adapter has learned, or else all that the training
    data offers, if that makes one list."""
    if tools_file:
        return read_tools_file(str(tools_file))
    if learned:
        notice(f"The grammar is for the {len(learned)} tools that the adapter has learned.")
        return read_tools(learned)
    try:
        examples = [e for name in training_data for e in Loader(split="train").examples(name)]
        if tools := read_tools(list({id(t): t for e in examples for t in e.tools}.values())):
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
