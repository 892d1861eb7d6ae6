"""An output's grounded values, each with what it stands for and what it cost."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import exp

import numpy as np

from feasible_mass.core.records import Candidate, Example, GroundedValue, Trace
from feasible_mass.grammar.grounding.arguments import Place
from feasible_mass.grammar.grounding.cursor import Cursor
from feasible_mass.grammar.grounding.names import typed


def values_along(
    start: Cursor, pieces: Sequence[str], trace: Trace, searched: Sequence[dict[str, float]] = ()
) -> list[GroundedValue]:
    """`pieces` holds each token's text, and `searched` each value's candidates with their log p."""
    steps, cursor, example = defaultdict(list), start, start.grounding.example
    for step, piece in enumerate(pieces):
        before, cursor = cursor, cursor.after(piece.encode()) or cursor
        has_begun_another = bool(cursor.texts and (cursor.string or (before.texts and not piece)))
        for at in range(len(before.written), len(cursor.written) + has_begun_another):
            steps[at].append(step)
    values = []
    for at, (place, text) in enumerate(cursor.written):
        found = searched[at] if at < len(searched) else {}
        masses = [log_p - start.grounding.penalty(place, name) for name, log_p in found.items()]
        values.append(
            GroundedValue(
                str(place),
                text,
                "catalog" if place.entry_in(example.catalogs) else "span",
                matches(text, place, example),
                _tax(masses or [sum((trace.log_z or ())[step] for step in steps[at])]),
                sum(trace.log_p[step] for step in steps[at]) if trace.log_p else None,
                tuple(
                    Candidate(value, exp(log_p))
                    for name, log_p in found.items()
                    for value in matches(name, place, example)
                ),
            )
        )
    return values


def _tax(log_masses: Iterable[float]) -> float:
    """A search projects whole values, so its Z is the probability of all the allowed ones. The
    steps' own would miss an absent entry: some other one may be allowed at every step."""
    return abs(min(0.0, float(np.logaddexp.reduce(list(log_masses)))))


def matches(text: str, place: Place, example: Example) -> tuple[str | int, ...]:
    if not (catalog := place.entry_in(example.catalogs)):
        return (text,)
    return tuple(typed(value, place, example) for value in catalog.values_named(text))
