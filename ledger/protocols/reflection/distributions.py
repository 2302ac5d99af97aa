"""Distributions over named actions, and the total variation between two of them."""

from collections.abc import Mapping
from hashlib import sha256

from ...records.strict_json import Json

Distribution = Mapping[str, float]

UNIT = 10**12
"""Shares are added up as whole numbers of this many parts, so that no sum depends on its order."""

_SLACK = UNIT // 10**5


def units(share: float) -> int:
    return round(share * UNIT)


def flaw(value: Json) -> str | None:
    """The problem code of something that is not a distribution. Nothing is renormalised."""
    if not (isinstance(value, dict) and all(type(p) in (int, float) for p in value.values())):
        return "not_a_distribution"
    if any(p < 0 for p in value.values()):
        return "negative_probability"
    if any(p > 2 for p in value.values()) or abs(sum(map(units, value.values())) - UNIT) > _SLACK:
        return "wrong_total"
    return None


def total_variation(first: Distribution, second: Distribution) -> int:
    """In units. An action that one side does not name has probability 0 there."""
    apart = sum(abs(units(first.get(a, 0)) - units(second.get(a, 0))) for a in {*first, *second})
    return min(apart // 2, UNIT)


def digest(action: str) -> str:
    return sha256(action.encode()).hexdigest()[:16]


def unnamed(distribution: Distribution) -> dict[str, float]:
    """Keyed by digests: an action's name is the response's own text, which no finding quotes."""
    return {digest(action): p for action, p in distribution.items() if p}
