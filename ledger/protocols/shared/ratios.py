"""How a report writes a number that is not a count."""

from fractions import Fraction

PLACES = 6


def rounded(value: Fraction | float) -> float:
    """To six places, a tie going to the even digit. Exact, so every machine agrees."""
    return float(round(Fraction(value), PLACES))


def ratio(part: int, whole: int) -> float | None:
    """None when there is nothing to divide by."""
    return rounded(Fraction(part, whole)) if whole else None
