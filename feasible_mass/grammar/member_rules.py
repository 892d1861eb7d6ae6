"""EBNF for which members of an object may follow which. A rule is what is left to write."""

from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from feasible_mass.core.records import Schema

MOST_IN_ANY_ORDER = 8  # keys. Each subset of them takes a rule
MOST_COUNTED = 64  # a higher limit on the number of members is not enforced


class _Left(NamedTuple):
    keys: tuple[str, ...]
    written: int  # members, as far as that matters


def member_rules(
    name: str,
    shape: Schema,
    declared: dict[str, str],
    others: list[str],
    comma: str,
    is_ordered: bool,
) -> list[str]:
    """Return the rules, of which `NAME_0` is the first. `declared` has a rule for each key's
    member, and `others` may stand anywhere and repeat."""
    required, keys = set(shape.get("required", [])), tuple(declared)
    if not is_ordered and len(keys) > MOST_IN_ANY_ORDER:
        others = others + [declared[key] for key in keys if key not in required]
        keys = tuple(key for key in keys if key in required)
    is_ordered = is_ordered or len(keys) > MOST_IN_ANY_ORDER
    least, most = shape.get("minProperties", 0), shape.get("maxProperties", inf)
    least, most = min(least, MOST_COUNTED), most if most <= MOST_COUNTED else inf
    counted = max(1, least if most == inf else int(most))
    states = [_Left(keys, 0)]
    numbers = {states[0]: 0}

    def rule(left: _Left) -> str:
        if numbers.setdefault(left, len(states)) == len(states):
            states.append(left)
        return f"{name}_{numbers[left]}"

    def can_end(left: _Left) -> bool:
        has_enough = bool(others) or left.written + len(left.keys) >= least
        return has_enough and left.written + len(required.intersection(left.keys)) <= most

    def options(left: _Left) -> Iterator[str]:
        steps = [(each, left.keys) for each in others]
        for key in left.keys[:1] if is_ordered else left.keys:
            steps.append((declared[key], tuple(each for each in left.keys if each != key)))
        for member, rest in steps:
            if can_end(onward := _Left(rest, left.written + 1)):
                onward = onward._replace(written=min(onward.written, counted))
                yield f"{comma if left.written else ''} {member} {rule(onward)}"
        if is_ordered and left.keys:
            if left.keys[0] not in required and can_end(
                onward := left._replace(keys=left.keys[1:])
            ):
                yield rule(onward)
        elif required.isdisjoint(left.keys) and left.written >= least:
            yield '""'

    return [f"{rule(left)} ::= {' | '.join(options(left))}" for left in states]
