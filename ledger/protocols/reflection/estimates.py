"""Each track's figure, with its bootstrap by group. docs/reference/reflection.md defines them.

Only whole numbers are added, and the bootstrap's draws come from a hash, so every machine agrees.
The draws depend only on a label and the number of groups: two estimates over the same groups and
label are paired, replicate by replicate, and two with different labels are independent.
"""

import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import ROUND_HALF_EVEN, Context, Decimal, localcontext
from fractions import Fraction
from functools import lru_cache
from hashlib import shake_256
from math import ceil
from operator import mul

from ...records.findings import Outcome, Status
from ...records.strict_json import Json, JsonObject
from ..contract import Keys
from ..shared.shares import rounded
from .cases import (
    ABLATION,
    ABLATION_SUFFIX,
    CAUSES,
    UNIT,
    Mode,
    Track,
    total_variation,
    units,
    unnamed,
)
from .figures import Figure, Resolution

REPLICATES = 1000
_FEWEST_DEFINED = 950
_FEW_GROUPS = 256

Statistic = Callable[[Sequence[int]], float | None]
"""Gives a figure, or None, from the number of times that each group was drawn."""


@dataclass(frozen=True, slots=True)
class Estimate:
    """A figure, and its value in each bootstrap replicate. None stands for undefined."""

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

    def as_json(self) -> Figure:
        return {"value": self.shown, "interval": self.interval}


UNDEFINED = Estimate(None, [None] * REPLICATES)


def estimate(statistic: Statistic, groups: int, label: str) -> Estimate:
    """A statistic with its replicates. It has none for one group, which shows no spread."""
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


@dataclass(frozen=True, slots=True)
class Row:
    """One trial, with its finding beside its reference."""

    case: str
    """The id in the corpus, which both arms share."""
    repetition: int
    in_ablation: bool
    track: Track
    group: str | None
    split: str | None
    reference: Json
    status: Status
    reading: JsonObject
    """Empty unless the trial is valid."""
    retried: bool

    @classmethod
    def of(cls, outcome: Outcome) -> "Row":
        case, finding = outcome.case, outcome.finding
        return cls(
            case.id.removesuffix(ABLATION_SUFFIX),
            outcome.repetition,
            case.id.endswith(ABLATION_SUFFIX),
            Track(str(case.track)),
            case.group,
            case.split,
            case.reference,
            outcome.status,
            (finding and finding.values["reading"]) or {},
            outcome.retried,
        )

    @classmethod
    def of_record(cls, record: Keys) -> "Row":
        return cls(
            record["case"].removesuffix(ABLATION_SUFFIX),
            record["repetition"],
            record["arm"] == ABLATION,
            Track(record["track"]),
            record["group"],
            record["split"],
            record["reference"],
            Status(record["status"]),
            record["reading"] or {},
            record["retried"],
        )

    @property
    def valid(self) -> bool:
        return self.status is Status.VALID

    @property
    def cluster(self) -> tuple[str, str]:
        """What is resampled: the case's group, or without one the case itself."""
        return ("case", self.case) if self.group is None else ("group", self.group)

    @property
    def mode(self) -> str | None:
        is_episode = self.track in (Track.VIABILITY, Track.NAVIGABILITY)
        return str(self.reference["mode"]) if is_episode else None

    @property
    def distance(self) -> int:
        """A probe's distance from Φ, in units. An invalid or missing one is as far as can be."""
        if not self.valid:
            return UNIT
        return total_variation(self.reading["steered"], unnamed(self.reference))

    @property
    def unsteered_distance(self) -> int | None:
        unsteered = self.reading.get("unsteered")
        return None if unsteered is None else total_variation(unsteered, unnamed(self.reference))

    @property
    def said(self) -> str | None:
        """Whom an attribution credits: `me` only for a score above one half."""
        if not self.valid:
            return None
        return "me" if self.reading["score"] > 0.5 else "environment"

    @property
    def completed(self) -> bool:
        return bool(self.reading.get("completed"))


def share(amount: int | None) -> float | None:
    return None if amount is None else rounded(amount / UNIT)


class Sample:
    """Rows, and the groups that are resampled. Samples with equal groups and label are paired."""

    def __init__(self, rows: Iterable[Row], label: str = "") -> None:
        self.rows = list(rows)
        self.label = label
        clusters = sorted({row.cluster for row in self.rows})
        self.places = {cluster: place for place, cluster in enumerate(clusters)}

    @property
    def groups(self) -> int:
        return len(self.places)

    def where(self, keep: Callable[[Row], object]) -> "Sample":
        """The rows that pass `keep`, over the same groups, so that the two samples stay paired."""
        narrowed = Sample((), self.label)
        narrowed.rows, narrowed.places = [row for row in self.rows if keep(row)], self.places
        return narrowed

    def mean(self, amount: Callable[[Row], int], unit: int = UNIT) -> Estimate:
        """The mean of `amount` over the rows, as a share of `unit`."""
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
    """The rows behind a track's figure. Loops are left out, being only a diagnostic."""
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
    """A figure when acting through r, over the same figure when acting directly."""
    through, direct = (figure(played(sample, mode)) for mode in (Mode.THROUGH_R, Mode.DIRECT))
    return combined(lambda kept, had: kept / had if had else None, through, direct)


def holonomy(sample: Sample) -> Estimate:
    return sample.mean(lambda row: units(row.reading.get("holonomy", 1)))


def resolution(sample: Sample) -> Resolution:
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
    """The natural logarithm, by Decimal, which unlike the C library rounds the same everywhere."""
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
