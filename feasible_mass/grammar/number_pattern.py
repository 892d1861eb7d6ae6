"""A regular expression for the JSON numbers between two bounds."""

from decimal import Decimal
from itertools import groupby
from math import inf

_MOST_PLACES = 30  # on either side of the point. Beyond, a number needs an exponent


def number_pattern(low: float, high: float, whole: bool) -> str:
    """Return the regex. Both bounds are included, and either may be infinite."""
    options = []
    if high >= 0:
        options += _magnitudes(max(low, 0), high, whole)
    if low < 0 or (low == 0 and not whole):
        options += [f"-{each}" for each in _magnitudes(max(-high, int(whole)), -low, whole)]
    return _either(options)


def _magnitudes(low: float, high: float, whole: bool) -> list[str]:
    """Return regexes for unsigned numbers, bounded by each float's shortest digits."""
    start, end = abs(Decimal(repr(low))), None if high == inf else abs(Decimal(repr(high)))
    if whole:
        return _positional(start, end, whole)
    smallest, largest = Decimal(10) ** -_MOST_PLACES, Decimal(10) ** _MOST_PLACES
    plain_start = start and max(start, smallest)
    plain_end = end and (min(end, largest) if end >= smallest else Decimal(0))
    in_reach = plain_start <= min(largest, largest if plain_end is None else plain_end)
    plain = _positional(plain_start, plain_end, whole) if in_reach else []
    return plain + (_scientific(start, end) if end != 0 else [])


def _positional(low: Decimal, high: Decimal | None, whole: bool) -> list[str]:
    (low_width, low_digits), (high_width, high_digits) = _places(low), _places(high or Decimal(0))
    if high is not None and low_width == high_width:
        return [_between(low_digits, high_digits, low_width, whole)]
    options = [_between(low_digits, None, low_width, whole)]
    if high is None or high_width - low_width > 1:
        most = "" if high is None else high_width - 2
        options.append(f"[1-9][0-9]{{{low_width},{most}}}" + _rest("[0-9]", 0, whole))
    return options if high is None else [*options, _between("1", high_digits, high_width, whole)]


def _scientific(low: Decimal, high: Decimal | None) -> list[str]:
    """Return regexes with an exponent and one digit before the point, as JSON writers have it."""
    first, low_digits = _mantissa(low or Decimal("1e-324"))
    last, high_digits = _mantissa(high or Decimal("1.7976931348623157e308"))
    if first == last:
        return [_between(low_digits, high_digits, 1, False) + _exponents(first, last)]
    options = [
        _between(low_digits, None, 1, False) + _exponents(first, first),
        _between("1", high_digits, 1, False) + _exponents(last, last),
    ]
    if last - first > 1:
        options.append(_between("1", None, 1, False) + _exponents(first + 1, last - 1))
    return options


def _exponents(low: int, high: int) -> str:
    options = []
    if high >= 0:
        options.append(r"\+?0?" + _either(_magnitudes(max(low, 0), high, True)))
    if low < 0:
        options.append("-0?" + _either(_magnitudes(max(-high, 1), -low, True)))
    return "[eE]" + _either(options)


def _places(number: Decimal) -> tuple[int, str]:
    """Return how many digits stand before its point, and all its digits but trailing zeros."""
    before, _, after = f"{number:f}".partition(".")
    return len(before), (before + after).rstrip("0")


def _mantissa(number: Decimal) -> tuple[int, str]:
    return number.adjusted(), "".join(map(str, number.as_tuple().digits)).rstrip("0")


def _between(low: str, high: str | None, before_point: int, whole: bool) -> str:
    """Return digits from `low` to `high`, both continued by zeros. None sets no upper bound."""
    if not low and not high:
        return _rest("[0-9]" if high is None else "0", before_point, whole)
    first, last = int(low[:1] or 0), 9 if high is None else int(high[:1] or 0)

    def bounds_after(digit: int) -> tuple[str, str | None]:
        return low[1:] * (digit == first), None if high is None or digit < last else high[1:]

    options = []
    for after, group in groupby(range(first, last + 1), bounds_after):
        digits = "".join(map(str, group))
        options.append(f"[{digits}]" + _between(*after, before_point - 1, whole))
    regex = r"\." * (before_point == 0) + _either(options)
    return f"({regex})?" if before_point <= 0 and not low else regex


def _rest(digit: str, before_point: int, whole: bool) -> str:
    if before_point < 0:
        return f"{digit}*"
    return digit * before_point + ("" if whole else rf"(\.{digit}+)?")


def _either(options: list[str]) -> str:
    return f"({'|'.join(options)})"
