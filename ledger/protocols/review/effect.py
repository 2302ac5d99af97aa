"""The effect of the change, and its bootstrap interval. All sums are exact."""

import struct
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from hashlib import shake_256
from itertools import product
from math import lcm
from operator import add

from ...records.strict_json import JsonObject
from ..shared.ratios import rounded
from .study import ARMS, StudyCase, StudyRun

DRAWS = 10_000
CONFIDENCE_PERCENT = 90

_TAIL = DRAWS * (100 - CONFIDENCE_PERCENT) // 200
_WORDS = struct.Struct(f"<{DRAWS}I")
_LARGEST_TABLE = 4096

Scorer = Callable[[StudyCase, StudyRun], Fraction | None]
Scores = Sequence[Fraction]


def estimate(cases: Sequence[StudyCase], scorer: Scorer) -> JsonObject:
    """The mean over cases of with minus without. Every figure is null if a run has no score."""
    scores: dict[str, list[Scores]] = {}
    for case in sorted(cases, key=lambda case: case.id):
        scores[case.id] = []
        for arm in ARMS:
            given = [scorer(case, run) for run in case.eligible(arm)]
            if not given or None in given:
                return dict.fromkeys(("effect", "interval", *ARMS, "by_case"))
            scores[case.id].append([score for score in given if score is not None])
    means = {case: [_mean(arm) for arm in arms] for case, arms in scores.items()}
    overall = [_mean(arm) for arm in zip(*means.values(), strict=True)]
    return {
        **_figures(overall),
        "interval": [rounded(end) for end in _interval(list(scores.values()))],
        "by_case": [{"case": case.id, **_figures(means[case.id])} for case in cases],
    }


def automated(cases: Sequence[StudyCase]) -> JsonObject:
    return estimate(cases, lambda _, run: run.automated_score)


def lies_above_zero(figures: JsonObject) -> bool:
    return figures["interval"] is not None and figures["interval"][0] > 0


def _mean(scores: Scores) -> Fraction:
    return sum(scores, Fraction()) / len(scores)


def _figures(means: Scores) -> JsonObject:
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
    """Columns that add up to a resample for each draw. One word picks several runs at once."""
    count = len(values)
    at_once = 1
    while count ** (at_once + 1) <= _LARGEST_TABLE:
        at_once += 1
    for first in range(0, count, at_once):
        sums = list(map(sum, product(values, repeat=min(at_once, count - first))))
        size = len(sums)
        stream = shake_256(b"review bootstrap 1 %d %d" % (stratum, first)).digest(_WORDS.size)
        yield [sums[word % size] for word in _WORDS.unpack(stream)]
