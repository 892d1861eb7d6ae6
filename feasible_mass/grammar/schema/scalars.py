"""What several schemas together ask of one string or one number."""

from collections.abc import Callable
from math import ceil, floor, inf, lcm, nextafter
from typing import Any, NamedTuple

from feasible_mass.core.records import Schema
from feasible_mass.grammar.schema.patterns import strings

MAX_MULTIPLE = 1024  # xgrammar's limit for `multipleOf`, and ours for listing the multiples
_NEVER_REACHED = 2**20  # generators write 2^31 - 1 for no limit


class Part(NamedTuple):
    path: str
    schema: Any


ReportGap = Callable[[str, str], None]  # takes a path and a keyword


def given(parts: list[Part], keyword: str) -> list[Part]:
    """Return the keyword's values, each with its own path."""
    return [Part(f"{path}/{keyword}", s[keyword]) for path, s in parts if keyword in s]


def counts(parts: list[Part], what: str) -> tuple[int, float]:
    """Return the tightest minWhat and maxWhat."""
    least = max((int(value) for _, value in given(parts, f"min{what}")), default=0)
    most = min((int(value) for _, value in given(parts, f"max{what}")), default=inf)
    return least, most if most < _NEVER_REACHED else inf


def count_keywords(what: str, least: int, most: float) -> Schema:
    return ({f"min{what}": least} if least else {}) | ({f"max{what}": most} if most < inf else {})


def report(parts: list[Part], keyword: str, gap: ReportGap) -> None:
    for path, schema in parts:
        if keyword in schema:
            gap(path, keyword)


def string_shape(parts: list[Part], gap: ReportGap) -> Schema | None:
    least, most = counts(parts, "Length")
    pattern = next((value for _, value in given(parts, "pattern")), "")
    report([part for part in parts if part.schema.get("pattern") != pattern], "pattern", gap)
    tree, loose = strings(pattern, least, most)
    for keyword in loose:
        report(parts, keyword, gap)
    shape = {"type": "string"} | ({"pattern": pattern} if pattern else {})
    return shape | count_keywords("Length", least, most) if tree else None


def number_shape(parts: list[Part], whole: bool, gap: ReportGap) -> Schema | None:
    """Return a number's simple schema. The next integer or float replaces an exclusive bound."""
    steps = [value for _, value in given(parts, "multipleOf")]
    step = lcm(*(int(each) for each in steps if each % 1 == 0))
    whole = whole or any(each % 1 == 0 for each in steps)
    low = _tightest(parts, "minimum", "exclusiveMinimum", whole, 1)
    high = _tightest(parts, "maximum", "exclusiveMaximum", whole, -1)
    if low > high or inf in (low, -high):
        return None
    shape: Schema = {"type": "integer" if whole else "number"}
    bounds = {"minimum": low, "maximum": high}
    bounds = {key: bound for key, bound in bounds.items() if abs(bound) < inf}
    if step > 1 and len(bounds) == 2 and high - low <= step * MAX_MULTIPLE:
        return {"enum": list(range(int(low + -low % step), int(high) + 1, step))}
    if 1 < step <= MAX_MULTIPLE and not bounds:
        shape["multipleOf"] = step
    if any(each % 1 for each in steps) or step != shape.get("multipleOf", 1):
        report(parts, "multipleOf", gap)
    return shape | bounds


def _tightest(parts: list[Part], inclusive: str, exclusive: str, whole: bool, sign: int) -> float:
    """Return the tightest inclusive bound. `sign` turns an upper bound into a lower one."""
    bounds = []
    for _, schema in parts:
        if inclusive in schema:
            bounds.append((sign * schema[inclusive], schema.get(exclusive) is True))
        if not isinstance(schema.get(exclusive, False), bool):
            bounds.append((sign * schema[exclusive], True))
    if not bounds:
        return -sign * inf
    bound, excluded = max(bounds)
    if whole:
        return sign * (floor(bound) + 1 if excluded else ceil(bound))
    return sign * (nextafter(bound, inf) if excluded else bound)
