"""How a report writes a number that is not a count."""

from collections.abc import Mapping
from fractions import Fraction
from math import isqrt

PLACES = 6


def rounded(value: Fraction | float) -> float:
    """To six places, a tie going to the even digit. Exact, so every machine agrees."""
    return float(round(Fraction(value), PLACES))


def ratio(part: int, whole: int) -> float | None:
    """None when there is nothing to divide by."""
    return rounded(Fraction(part, whole)) if whole else None


Groups = Mapping[tuple[int, int], int]
"""(part, whole) → how many groups came to that. Only proportions matter, not the unit."""

_Z_SQUARED = Fraction("1.959963984540054") ** 2
_ROOT_SCALE = 10**30


def share_bounds(groups: Groups) -> tuple[Fraction, Fraction]:
    """Bounds for the sum of the parts over the sum of the wholes. With no groups, 0 and 1."""
    parts = sum(part * count for (part, _), count in groups.items())
    wholes = sum(whole * count for (_, whole), count in groups.items())
    if not wholes:
        return Fraction(0), Fraction(1)
    squares = sum(whole**2 * count for (_, whole), count in groups.items())
    residuals = sum(
        (part * wholes - parts * whole) ** 2 * count for (part, whole), count in groups.items()
    )
    share = Fraction(parts, wholes)
    size = Fraction(wholes**2, squares)
    spread = Fraction(residuals, wholes**2 * squares)
    return share - _margin(share, spread, size), share + _margin(1 - share, spread, size)


def _margin(room: Fraction, spread: Fraction, size: Fraction) -> Fraction:
    """The distance to a bound, where `room` is the distance to that end of the scale."""
    if not room:
        return Fraction(0)
    a = size + _Z_SQUARED
    b = _Z_SQUARED * (room - spread / room)
    c = _Z_SQUARED * spread
    return (b + _root(b * b + 4 * a * c)) / (2 * a)


def _root(value: Fraction) -> Fraction:
    return Fraction(isqrt(int(value * _ROOT_SCALE**2)), _ROOT_SCALE)
