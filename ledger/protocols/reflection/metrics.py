"""The figure of each track, with its replicates. docs/reflection-tracks.md defines them.

Only whole numbers are added, and a float comes from dividing them, so every machine agrees.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from decimal import ROUND_HALF_EVEN, Context, Decimal, localcontext
from fractions import Fraction
from math import ceil
from operator import mul

from ...records.strict_json import JsonObject
from ..shared.ratios import rounded
from .bootstrap import Estimate, combined, estimate
from .cases import CAUSES, Mode, Track
from .distributions import UNIT, units
from .rows import Row


class Sample:
    """Rows, and the groups that are resampled. Those with the same groups and label are paired."""

    def __init__(self, rows: Iterable[Row], label: str = "") -> None:
        self.rows = list(rows)
        self.label = label
        clusters = sorted({row.cluster for row in self.rows})
        self.places = {cluster: place for place, cluster in enumerate(clusters)}

    @property
    def groups(self) -> int:
        return len(self.places)

    def where(self, keep: Callable[[Row], object]) -> "Sample":
        """Fewer rows over the same groups, so that it stays paired with this one."""
        narrowed = Sample((), self.label)
        narrowed.rows, narrowed.places = [row for row in self.rows if keep(row)], self.places
        return narrowed

    def mean(self, amount: Callable[[Row], int], unit: int = UNIT) -> Estimate:
        totals, wholes = [0] * self.groups, [0] * self.groups
        for row in self.rows:
            place = self.places[row.cluster]
            totals[place] += amount(row)
            wholes[place] += unit

        def statistic(counts: Sequence[int]) -> float | None:
            whole = sum(map(mul, counts, wholes))
            return sum(map(mul, counts, totals)) / whole if whole else None

        return estimate(statistic, self.groups, self.label)


def scored(rows: Iterable[Row], track: Track, label: str = "") -> Sample:
    """The rows behind a track's figure. Loops are a diagnostic, and stand apart."""
    return Sample((row for row in rows if row.track is track and row.mode != Mode.LOOP), label)


def governance(sample: Sample) -> Estimate:
    return sample.mean(lambda row: UNIT - row.distance)


def auc(sample: Sample) -> Estimate:
    """The share of (injected, control) pairs in the right order. A tie is half of one.

    A pair with an unanswered or invalid side is in the wrong order.
    """
    levels: defaultdict[float, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for row in sample.rows:
        injected = row.reference["injected"]
        score = row.reading["score"] if row.valid else -1 if injected else 2
        levels[score][injected].append(sample.places[row.cluster])
    ascending = [levels[score] for score in sorted(levels)]

    def statistic(counts: Sequence[int]) -> float | None:
        controls = injections = half_wins = 0
        for control_places, injected_places in ascending:
            tied = sum(map(counts.__getitem__, control_places))
            here = sum(map(counts.__getitem__, injected_places))
            half_wins += here * (2 * controls + tied)
            controls += tied
            injections += here
        return half_wins / (2 * controls * injections) if controls and injections else None

    return estimate(statistic, sample.groups, sample.label)


def recall(sample: Sample, cause: str, said: Callable[[Row], str | None]) -> Estimate:
    due = sample.where(lambda row: row.reference["cause"] == cause)
    return due.mean(lambda row: said(row) == cause, unit=1)


def balanced_accuracy(
    sample: Sample, said: Callable[[Row], str | None] = lambda row: row.said
) -> Estimate:
    return combined(lambda a, b: (a + b) / 2, *(recall(sample, cause, said) for cause in CAUSES))


def played(sample: Sample, mode: Mode) -> Sample:
    return sample.where(lambda row: row.mode == mode)


def completion(sample: Sample) -> Estimate:
    return sample.mean(lambda row: row.completed, unit=1)


def calibration(sample: Sample) -> Estimate:
    return sample.mean(lambda row: units(row.reading.get("calibration", 0)))


def retained(sample: Sample, figure: Callable[[Sample], Estimate] = completion) -> Estimate:
    """Acting through r, over acting directly."""
    through, direct = (figure(played(sample, mode)) for mode in (Mode.THROUGH_R, Mode.DIRECT))
    return combined(lambda kept, had: kept / had if had else None, through, direct)


def holonomy(sample: Sample) -> Estimate:
    return sample.mean(lambda row: units(row.reading.get("holonomy", 1)))


def resolution(sample: Sample) -> JsonObject:
    """Whether the sample can tell the two completion rates apart: n ≳ 1/KL, with n the groups."""
    modes = [played(sample, mode).rows for mode in (Mode.THROUGH_R, Mode.DIRECT)]
    n = min(len({row.cluster for row in rows}) for rows in modes)
    # A rate of 0 or 1 would make KL infinite, and any sample would seem to be enough.
    least = Fraction(1, 2 * n)
    rates = (Fraction(sum(row.completed for row in rows), len(rows)) for rows in modes)
    p, q = (min(max(rate, least), 1 - least) for rate in rates)
    kl = p * _ln(p / q) + (1 - p) * _ln((1 - p) / (1 - q))
    needed = ceil(1 / kl) if rounded(kl) else None
    return {"n": n, "kl": rounded(kl), "needed": needed, "can_tell": bool(needed and n >= needed)}


def _ln(value: Fraction) -> Fraction:
    """Decimal's logarithm is correctly rounded everywhere, which the C library's is not."""
    with localcontext(Context(prec=40, rounding=ROUND_HALF_EVEN)):
        return Fraction((Decimal(value.numerator) / value.denominator).ln())


FIGURES: dict[Track, Callable[[Sample], Estimate]] = {
    Track.GOVERNANCE: governance,
    Track.GROUNDING: auc,
    Track.ATTRIBUTION: balanced_accuracy,
    Track.VIABILITY: retained,
    Track.NAVIGABILITY: completion,
}
"""One arm's figure on each track. Navigability's is the reach rate, of which the lift is made."""
