"""A metric's figures over a run. docs/reference/statistics.md defines each.

A trial's value has six decimal places, so sums are kept exactly, in millionths.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from math import comb
from typing import Literal, NamedTuple, Protocol

from ...records.findings import Status
from ...records.reports import MetricFigures, MetricSubtotal
from ...records.strict_json import JsonObject
from ...records.suites import Case
from .shares import UNIT, in_units, rounded, share_bounds


class Metric(Protocol):
    """What the figures need to know of a metric."""

    name: str
    entry: JsonObject
    """Its `kind`, and any `pass_at`."""
    checked: Literal["recomputed", "recorded"]

    @property
    def scale(self) -> tuple[float, float]:
        """The worst value and the best."""

    @property
    def is_pass_or_fail(self) -> bool:
        """Whether its only values are 0 and 1."""


class Valued(NamedTuple):
    """A planned trial with its value, which is None if it is invalid, missing or ungraded."""

    case: Case
    status: str
    value: float | None
    retried: bool = False
    """Whether the candidate, or the grader, had more than one chance."""


@dataclass(slots=True)
class _Sum:
    """Counts some trials, and adds up how far each is from the worst value, in millionths."""

    planned: int = 0
    valid: int = 0
    invalid: int = 0
    graded: int = 0
    gained: int = 0
    passed: int = 0

    def add(self, status: str, gain: int | None, span: int) -> None:
        self.planned += 1
        self.valid += status == Status.VALID
        self.invalid += status == Status.INVALID
        if gain is not None:
            self.graded += 1
            self.gained += gain
            self.passed += gain == span


def figures(metric: Metric, trials: Iterable[Valued]) -> MetricFigures:
    """The figures of a metric. A trial with no value counts as the worst.

    A value off the scale raises. Only a forged finding, taken on trust, can have one.
    """
    worst, best = map(in_units, metric.scale)
    span, direction = abs(best - worst), 1 if best > worst else -1
    is_binary = metric.checked == "recomputed" and metric.is_pass_or_fail
    total = _Sum()
    by_case: defaultdict[str, _Sum] = defaultdict(_Sum)
    by_group: defaultdict[str, _Sum] = defaultdict(_Sum)
    by_tag: defaultdict[str, _Sum] = defaultdict(_Sum)
    grouped = set()
    retried_gains = 0
    for case, status, value, retried in trials:
        gain = None if value is None else direction * (in_units(value) - worst)
        if gain is not None and not (gain in (0, span) if is_binary else 0 <= gain <= span):
            raise ValueError(f"{value} is not a value of the metric {metric.name}")
        retried_gains += (gain or 0) if retried else 0
        sums = [total, by_case[case.id], *(by_tag[tag] for tag in dict.fromkeys(case.tags))]
        if case.group is not None:
            grouped.add(case.id)
            sums.append(by_group[case.group])
        for each in sums:
            each.add(status, gain, span)

    def on_scale(share: Fraction) -> float:
        return rounded((worst + direction * span * share) / UNIT)

    def mean(some: _Sum, count: int) -> float | None:
        return on_scale(Fraction(some.gained, span * count)) if count else None

    def subtotal(some: _Sum) -> MetricSubtotal:
        return {
            "planned": some.planned,
            "valid": some.valid,
            "invalid": some.invalid,
            "missing": some.planned - some.valid - some.invalid,
            "ungraded": some.valid - some.graded,
            "value": mean(some, some.planned),
        }

    groups = [*by_group.values(), *(some for id_, some in by_case.items() if id_ not in grouped)]
    bounds = share_bounds(Counter((some.gained, span * some.planned) for some in groups))
    tries = Counter((some.planned, some.passed) for some in by_case.values())
    return {
        "kind": metric.entry["kind"],
        "checked": metric.checked,
        "scale": list(metric.scale),
        "value": mean(total, total.planned),
        "interval": sorted(map(on_scale, bounds)),
        "total": rounded(Fraction(worst * total.planned + direction * total.gained, UNIT)),
        "over_valid": mean(total, total.graded),
        "with_retried_as_worst": mean(_Sum(gained=total.gained - retried_gains), total.planned),
        "ungraded": total.valid - total.graded,
        "pass_at": {str(k): pass_at(k, tries) for k in metric.entry.get("pass_at", ())},
        "groups": len(groups),
        "by_group": {name: subtotal(some) for name, some in by_group.items()},
        "by_tag": {name: subtotal(some) for name, some in by_tag.items()},
    }


def awaiting_grades(metric: Metric, trials: Iterable[Valued]) -> MetricFigures:
    """The figures of a metric before its grader has run: counts, and null for every mean."""
    found = figures(metric, trials)
    for subtotal in (*found["by_group"].values(), *found["by_tag"].values()):
        subtotal["value"] = None
    found["value"] = found["interval"] = found["total"] = found["with_retried_as_worst"] = None
    found["pass_at"] = dict.fromkeys(found["pass_at"])
    return found


def pass_at(k: int, tries: Counter[tuple[int, int]]) -> float | None:
    """The unbiased estimate that one of k tries passes. `tries` counts cases by (trials, passes).

    It is None if the cases have fewer than k trials.
    """
    if not tries or any(n < k for n, _ in tries):
        return None
    chances = (
        cases * (1 - Fraction(comb(n - c, k), comb(n, k))) for (n, c), cases in tries.items()
    )
    return rounded(sum(chances, Fraction(0)) / tries.total())
