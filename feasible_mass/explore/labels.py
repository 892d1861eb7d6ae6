"""What a state shows of the characters that it takes."""

from math import inf

from feasible_mass.core.errors import printable
from feasible_mass.grammar.schema.patterns import ANY_CHARACTER, Ranges, category, without

_LONGEST = 34


def shortened(label: str) -> str:
    label = printable(label.replace("\n", "↵"))
    label = "␣" + label[1:] if label.startswith(" ") else label
    label = label[:-1] + "␣" if label.endswith(" ") else label
    return label if len(label) <= _LONGEST else label[: _LONGEST - 1] + "…"


def characters_label(ranges: Ranges) -> str:
    others = without(ANY_CHARACTER.ranges, *ranges)
    for letter in "dsw":
        if category(letter) in (ranges, others):
            return "\\" + (letter if ranges == category(letter) else letter.upper())
    if not others:
        return "any character"
    negated = len(others) < len(ranges) or ranges[-1:] == ANY_CHARACTER.ranges[-1:]
    listed = (
        chr(low) + "-" * (high > low + 1) + chr(high) * (high > low)
        for low, high in (others if negated else ranges)
    )
    return f"[{'^' * negated}{''.join(listed)}]"


def counts_label(least: int, most: float) -> str:
    usual = {(1, 1): "", (0, 1): "?", (0, inf): "*", (1, inf): "+"}
    if (least, most) in usual:
        return usual[least, most]
    return f"{{{least}}}" if least == most else f"{{{least},{'' if most == inf else int(most)}}}"
