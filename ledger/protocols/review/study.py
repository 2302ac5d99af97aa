"""The study that is reviewed: each case's runs in two arms, and the effect between the arms.

A reviewer never sees any of it. All sums are exact.
"""

import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from fractions import Fraction
from hashlib import shake_256
from itertools import product
from math import lcm
from operator import add
from typing import TypedDict, cast

from ...records.reports import Bounds
from ...records.strict_json import JsonObject
from ..contract import Keys
from ..shared.shares import rounded

ARMS = ("with", "without")
DRAWS = 10_000
CONFIDENCE_PERCENT = 90

_TAIL = DRAWS * (100 - CONFIDENCE_PERCENT) // 200
_WORDS = struct.Struct(f"<{DRAWS}I")
_LARGEST_TABLE = 4096

Scores = Sequence[Fraction]
# `with` is a keyword, so these two cannot be written as classes.
CaseEffect = TypedDict(
    "CaseEffect", {"case": str, "with": float, "without": float, "effect": float}
)
Effect = TypedDict(
    "Effect",
    {
        "with": float | None,
        "without": float | None,
        "effect": float | None,
        "interval": Bounds | None,
        "by_case": list[CaseEffect] | None,
    },
)
"""Each arm's mean score, and with minus without. All are null if a run has no score."""


class Exclusion(TypedDict):
    """A run that does not count, and why."""

    case: str
    arm: str
    run: int
    reasons: list[str]


@dataclass(frozen=True, slots=True)
class StudyRun:
    """One answer to one case, in one arm."""

    arm: str
    number: int
    excluded: Sequence[str] = ()
    """The reasons why it does not count, if there are any."""
    judged: Mapping[str, bool | None] = field(default_factory=dict)
    """The criteria that the reviewer judges, with the automated judge's verdict if it gave one."""
    kept: Mapping[str, bool] = field(default_factory=dict)
    """The scored criteria that keep their automated verdict."""
    unscored: Sequence[str] = ()
    """Those of `judged` that are no part of the score."""
    agrees: bool | None = None
    """For a decision: whether it matched its reference. That is then its automated score."""
    label: str | None = None
    """Its answer's label in the packet."""
    redactions: int = 0

    def score(self, verdicts: Mapping[str, bool | None]) -> Fraction | None:
        """The share of scored criteria that pass, given verdicts on those that are judged."""
        scored = [verdicts.get(name) for name in self.judged if name not in self.unscored]
        scored += self.kept.values()
        if not scored or None in scored:
            return None
        return Fraction(scored.count(True), len(scored))

    @property
    def automated_score(self) -> Fraction | None:
        return self.score(self.judged) if self.agrees is None else Fraction(self.agrees)

    def as_json(self) -> JsonObject:
        return asdict(self) | {"excluded": list(self.excluded), "unscored": list(self.unscored)}


@dataclass(frozen=True, slots=True)
class StudyCase:
    """One case of a study, with its runs in both arms. It is stored as the case's reference."""

    id: str
    runs: Sequence[StudyRun]

    @classmethod
    def from_reference(cls, case_id: str, reference: JsonObject) -> "StudyCase":
        return cls(case_id, [StudyRun(**run) for run in reference["runs"]])

    def as_reference(self) -> JsonObject:
        return {"runs": [run.as_json() for run in self.runs]}

    def eligible(self, arm: str | None = None) -> list[StudyRun]:
        return [run for run in self.runs if not run.excluded and arm in (None, run.arm)]


def exclusions(cases: Iterable[StudyCase]) -> list[Exclusion]:
    return [
        {"case": case.id, "arm": run.arm, "run": run.number, "reasons": list(run.excluded)}
        for case in cases
        for run in case.runs
        if run.excluded
    ]


def stops(case: StudyCase) -> Iterator[str]:
    """Why the stop rule ends the review: an arm with over one run excluded, or with none left."""
    for arm in ARMS:
        excluded = [run for run in case.runs if run.arm == arm and run.excluded]
        if len(excluded) > 1 or not case.eligible(arm):
            why = "; ".join(f"run {run.number}: {', '.join(run.excluded)}" for run in excluded)
            counts = f"{len(excluded)} excluded and {len(case.eligible(arm))} left"
            yield f'the arm "{arm}" has {counts}' + (f" ({why})" if why else "")


Scorer = Callable[[StudyCase, StudyRun], Fraction | None]


def estimate(cases: Sequence[StudyCase], scorer: Scorer) -> Effect:
    """The effect: the mean over cases of with minus without. All null if a run has no score."""
    scores: dict[str, list[Scores]] = {}
    for case in sorted(cases, key=lambda case: case.id):
        scores[case.id] = []
        for arm in ARMS:
            given = [scorer(case, run) for run in case.eligible(arm)]
            if not given or None in given:
                return cast(Effect, dict.fromkeys(Effect.__annotations__))
            scores[case.id].append([score for score in given if score is not None])
    means = {case: [_mean(arm) for arm in arms] for case, arms in scores.items()}
    overall = [_mean(arm) for arm in zip(*means.values(), strict=True)]
    effect = {
        **_figures(overall),
        "interval": [rounded(end) for end in _interval(list(scores.values()))],
        "by_case": [{"case": case.id, **_figures(means[case.id])} for case in cases],
    }
    return cast(Effect, effect)


def automated(cases: Sequence[StudyCase]) -> Effect:
    """The effect by the automated judge's verdicts."""
    return estimate(cases, lambda _, run: run.automated_score)


def lies_above_zero(figures: Keys) -> bool:
    return figures["interval"] is not None and figures["interval"][0] > 0


def _mean(scores: Scores) -> Fraction:
    return sum(scores, Fraction()) / len(scores)


def _figures(means: Scores) -> dict[str, float]:
    with_it, without = means
    return {
        "with": rounded(with_it),
        "without": rounded(without),
        "effect": rounded(with_it - without),
    }


def _interval(cases: Sequence[Sequence[Scores]]) -> tuple[Fraction, Fraction]:
    """Percentiles of the effect, with runs resampled within case and arm.

    The draws depend on no seed, so there is none to choose after the results are known.
    """
    shares = [
        [sign * score / len(scores) for score in scores]
        for arms in cases
        for sign, scores in zip((1, -1), arms, strict=True)
    ]
    scale = lcm(*(share.denominator for stratum in shares for share in stratum))
    totals, fixed = [0] * DRAWS, 0
    for position, stratum in enumerate(shares):
        values = sorted(int(share * scale) for share in stratum)
        if values[0] == values[-1]:
            fixed += sum(values)
            continue
        for picked in _resampled(position, values):
            totals = list(map(add, totals, picked))
    totals.sort()
    whole = scale * len(cases)
    return Fraction(fixed + totals[_TAIL - 1], whole), Fraction(fixed + totals[-_TAIL], whole)


def _resampled(stratum: int, values: list[int]) -> Iterator[list[int]]:
    """Columns whose sum is, for each draw, the total of one resample of `values`.

    Each 32-bit word of the hash picks several runs at once, from a table of their sums.
    """
    count = len(values)
    at_once = 1
    while count ** (at_once + 1) <= _LARGEST_TABLE:
        at_once += 1
    for first in range(0, count, at_once):
        sums = list(map(sum, product(values, repeat=min(at_once, count - first))))
        size = len(sums)
        stream = shake_256(b"review bootstrap 1 %d %d" % (stratum, first)).digest(_WORDS.size)
        yield [sums[word % size] for word in _WORDS.unpack(stream)]
