"""The percentile bootstrap by group. Its draws come from a hash, so every machine agrees.

The draws depend only on a label and the number of groups. So two estimates over the same groups
and label are paired, replicate by replicate, and two with different labels are independent.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from hashlib import shake_256

from ...records.strict_json import JsonObject
from ..shared.ratios import rounded

REPLICATES = 1000
_FEWEST_DEFINED = 950
_FEW_GROUPS = 256

Statistic = Callable[[Sequence[int]], float | None]
"""How many times each group was drawn → a figure, or None where that is undefined."""


@dataclass(frozen=True, slots=True)
class Estimate:
    value: float | None
    replicates: Sequence[float | None]

    @property
    def interval(self) -> list[float] | None:
        """The middle 95% of the replicates. None if over 5% of them are undefined."""
        defined = sorted(each for each in self.replicates if each is not None)
        if self.value is None or len(defined) < _FEWEST_DEFINED:
            return None
        outside = len(defined) // 40
        return [rounded(defined[outside]), rounded(defined[-1 - outside])]

    @property
    def shown(self) -> float | None:
        return None if self.value is None else rounded(self.value)

    def as_json(self) -> JsonObject:
        return {"value": self.shown, "interval": self.interval}


UNDEFINED = Estimate(None, [None] * REPLICATES)


def estimate(statistic: Statistic, groups: int, label: str) -> Estimate:
    """One group says nothing of the spread between groups, so it gets no replicates."""
    value = statistic([1] * groups)
    if value is None or groups < 2:
        return Estimate(value, UNDEFINED.replicates)
    draws = _kept_draws(groups, label) if groups <= _FEW_GROUPS else _draws(groups, label)
    return Estimate(value, [statistic(counts) for counts in draws])


def combined(function: Callable[..., float | None], *parts: Estimate) -> Estimate:
    """A function of several estimates, worked out again in each replicate."""

    def apply(*figures: float | None) -> float | None:
        return None if None in figures else function(*figures)

    return Estimate(
        apply(*(part.value for part in parts)), list(map(apply, *(p.replicates for p in parts)))
    )


def difference(first: Estimate, second: Estimate) -> Estimate:
    return combined(lambda a, b: a - b, first, second)


def _draws(groups: int, label: str) -> Iterator[list[int]]:
    layout = struct.Struct(f">{groups}Q")
    for replicate in range(REPLICATES):
        stream = shake_256(f"reflection 1 {replicate} {label}".encode()).digest(layout.size)
        counts = [0] * groups
        for draw in layout.unpack(stream):
            counts[draw % groups] += 1
        yield counts


@lru_cache(maxsize=16)
def _kept_draws(groups: int, label: str) -> tuple[list[int], ...]:
    return tuple(_draws(groups, label))
