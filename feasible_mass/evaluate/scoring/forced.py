"""The arguments whose values the grammar forced on a model, as when 85 becomes 80."""

from collections.abc import Iterator
from math import log

from feasible_mass.core.records import Output
from feasible_mass.evaluate.scoring.tax_profile import Override, placed_overrides
from feasible_mass.formats.outline import Value
from feasible_mass.formats.syntax import Syntax

_LOW_Z = log(0.2)


def forced_arguments(output: Output, syntax: Syntax) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Yield each argument that the model wanted to give another value, or to leave out, as its
    call's number and its keys."""
    log_z, text = output.log_z or (), output.output
    overrides = [o for step, o in (placed_overrides(output) or {}).items() if log_z[step] < _LOW_Z]
    for override in overrides:
        for number, values in enumerate(syntax.outline(text).calls):
            arguments = [value for value in values if len(value.path) > 1]
            changed = [each for each in reversed(arguments) if changes(override, each, text)]
            # It would have ended the object, but another argument was required.
            added = [v for v in arguments if v.lead == override.at and override.wanted[:1] == "}"]
            if found := next(iter(added + changed), None):
                yield number, tuple(key for key in found.path[1:] if key is not None)


def changes(override: Override, value: Value, text: str) -> bool:
    """Say whether the override changed the value, and not just the spacing or what follows."""
    first, spacing = text[value.start], override.wanted[:1].isspace()
    if override.at == value.end:
        return first not in '"{[' and not spacing and override.wanted[:1] not in ",}]"
    if first == '"' and value.start < override.at < value.end:
        return True
    is_spacing = spacing or text[override.at : override.at + 1].isspace()
    return value.start <= override.at < value.end and not is_spacing
