"""How a cell's tax is spread: along the outputs, over them, and over the parts of a call."""

from collections import Counter
from collections.abc import Iterator
from itertools import accumulate
from math import exp
from statistics import fmean
from typing import NamedTuple, get_args

import numpy as np

from feasible_mass.core.records import FREE, Output
from feasible_mass.formats.outline import Part
from feasible_mass.formats.syntax import Syntax
from feasible_mass.formats.token_text import shared_length

PARTS: tuple[Part, ...] = get_args(Part)
TAX_BOUNDS = (0.01, 0.1, 0.3, 1, 3, 10, 30)  # between the classes of `spread`, in nats
_LEAST_SHARE = 0.2  # of the outputs. A step that fewer reach says little
_MOST_TELLING_FIRST: tuple[Part, ...] = ("values", "tool name", "keys", "opening", "structure")


class TokenTax(NamedTuple):
    tax: float
    part: Part
    field: tuple[str, str] | None  # the tool and the argument


class Override(NamedTuple):
    at: int  # the first character in which the output differs from the model's wish
    wanted: str  # the rest of the token that it wished for


def token_starts(output: Output) -> list[int] | None:
    """Return where each token begins and the last one ends, or None without stored tokens."""
    if not output.tokens or not "".join(output.tokens).startswith(output.output):
        return None
    return list(accumulate(map(len, output.tokens), initial=0))


def placed_overrides(output: Output) -> dict[int, Override] | None:
    """Return the overrides by step, or None for a constrained output without a trace."""
    if output.overrides is None:
        return {} if output.decoding == FREE else None
    starts, tokens, top = token_starts(output), output.tokens, output.top_tokens
    if not (starts and tokens and top and all(0 <= at < len(tokens) for at in output.overrides)):
        return None if output.overrides else {}
    found = {}
    for step in output.overrides:
        start, taken, wanted = starts[step], tokens[step], top[output.top_at(step)][0]
        if taken.startswith(" {") and wanted.lstrip().startswith("{"):
            start, taken, wanted = start + 1, taken[1:], wanted.lstrip()
        same = shared_length(taken, wanted)
        found[step] = Override(start + same, wanted[same:])
    return found


def mean_z_by_step(outputs: list[Output]) -> list[float]:
    paths = sorted((output.log_z or () for output in outputs), key=len, reverse=True)
    length = len(paths[int(_LEAST_SHARE * len(paths))])
    return [fmean(exp(path[at]) for path in paths if at < len(path)) for at in range(length)]


def spread(outputs: list[Output]) -> list[float]:
    """Return the share of the outputs in each class."""
    classes = np.digitize([output.tax or 0.0 for output in outputs], TAX_BOUNDS)
    return (np.bincount(classes, minlength=len(TAX_BOUNDS) + 1) / len(outputs)).tolist()


def token_taxes(output: Output, syntax: Syntax) -> list[TokenTax] | None:
    """Return each token's tax and part. One that spans several counts for the most telling."""
    starts, text = token_starts(output), output.output
    if not (starts and output.log_z and len(output.log_z) == len(starts) - 1):
        return None
    found = syntax.outline(text)
    fields: list[tuple[str, str] | None] = [None] * len(text)
    for values in found.calls:
        name = next((text[v.start : v.end].strip('"') for v in values if v.path == ("name",)), "")
        for value in values:
            if len(value.path) == 2:
                own = name, str(value.path[1])
                fields[value.lead : value.end] = [own] * (value.end - value.lead)
    taxes, overrides = [], placed_overrides(output) or {}
    for step, log_z in enumerate(output.log_z):
        start, end = starts[step], max(starts[step + 1], starts[step] + 1)
        spanned = found.parts[start:end]
        part: Part = min(spanned, key=_MOST_TELLING_FIRST.index) if spanned else "stop"
        at = min(overrides[step].at, end - 1) if step in overrides else start
        field = fields[at] or fields[start] if end <= len(text) else None
        taxes.append(TokenTax(-log_z, part if step else "opening", field))
    return taxes


def tax_by_part(taxes: list[list[TokenTax]]) -> list[float]:
    """Return the mean tax of an output in each of `PARTS`, in nats."""
    sums = dict.fromkeys(PARTS, 0.0)
    for token in _all(taxes):
        sums[token.part] += token.tax
    return [total / len(taxes) for total in sums.values()]


def tax_by_field(taxes: list[list[TokenTax]]) -> dict[tuple[str, str], tuple[int, float]]:
    """Return for each field how many outputs write it, and its tax in all."""
    counts = Counter(field for each in taxes for field in {token.field for token in each} if field)
    sums = dict.fromkeys(counts, 0.0)
    for token in _all(taxes):
        if token.field:
            sums[token.field] += token.tax
    return {field: (counts[field], sums[field]) for field in counts}


def _all(taxes: list[list[TokenTax]]) -> Iterator[TokenTax]:
    return (token for each in taxes for token in each)
