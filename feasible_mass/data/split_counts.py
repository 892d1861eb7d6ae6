"""What a split put on each side, and whether its test set can carry a decision."""

from collections import Counter
from math import ceil, sqrt

from feasible_mass.core.errors import printable, some_of
from feasible_mass.data.split import Stratum

_LABELS = {"no_call": "no call", "after_result": "reply to a result"}
_MOST_ROWS = 40
_Z = 1.96
_FEWEST = ceil((_Z * 0.5 / 0.1) ** 2)  # for a 95% interval of ±10 points at any accuracy


def count_lines(strata: list[Stratum], held_out: list[bool]) -> list[str]:
    counts = Counter(zip(strata, held_out, strict=True))
    ordered = sorted(set(strata), key=lambda stratum: (stratum[0] != "call", stratum))
    largest = {stratum for stratum, _ in Counter(strata).most_common(_MOST_ROWS)}
    rows = {_label(s): [s] for s in ordered if s in largest}
    if rest := [stratum for stratum in ordered if stratum not in largest]:
        rows[f"({len(rest)} rarer ones)"] = rest
    lines = ["  Train   Test"]
    for label, own in rows.items():
        train, test = (sum(counts[stratum, held] for stratum in own) for held in (False, True))
        lines.append(f"{train:7} {test:6}  {label}")
    return lines


def warnings(strata: list[Stratum], held_out: list[bool], by_tool: bool) -> list[str]:
    tested = [stratum for stratum, held in zip(strata, held_out, strict=True) if held]
    has_calls = any(kind == "call" for kind, _ in strata)
    n, found = sum(kind == "call" or not has_calls for kind, _ in tested), []
    if n < _FEWEST:
        margin = min(100, 100 * _Z * 0.5 / sqrt(n)) if n else 100
        found.append(
            f"The test set is too small to tell ten points apart: with {n} "
            f"{'calls' if has_calls else 'examples'}, an accuracy is known to about ±{margin:.0f} "
            f"points. It takes {_FEWEST} or more. Add examples, or raise --test_size."
        )
    if not by_tool and (untested := sorted(set(strata) - set(tested))):
        found.append(f"The test set has no example of {some_of(list(map(_label, untested)))}.")
    return found


def _label(stratum: Stratum) -> str:
    kind, tools = stratum
    return printable(tools) if kind == "call" else f"({_LABELS[kind]})"
