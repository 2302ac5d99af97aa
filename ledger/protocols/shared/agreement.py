"""The figures of agreement with a reference: of one run, and between two.

docs/reference/statistics.md defines each. Stored reports hold those of one run, so a change to any
is a new version of every protocol that uses it.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from math import lcm

from ...records.errors import Refused, quoted
from ...records.findings import Outcome, Status
from ...records.reports import AgreementFigures, CaseTrials, Consistency, Subtotal
from ...records.strict_json import Json
from .shares import ratio, rounded, share_bounds

# Exact rounding is slow, and a great many small groups share a few ratios.
_ratio = lru_cache(maxsize=4096)(ratio)


@dataclass(slots=True)
class Tally:
    """Counts trials by status, and those that agree."""

    planned: int = 0
    valid: int = 0
    invalid: int = 0
    agreements: int = 0

    def add(self, status: str, agrees: bool) -> None:
        """Count one trial. Only a valid one can agree."""
        self.planned += 1
        if status == Status.VALID:
            self.valid += 1
            self.agreements += agrees
        elif status == Status.INVALID:
            self.invalid += 1

    def as_json(self) -> Subtotal:
        return {
            "planned": self.planned,
            "valid": self.valid,
            "invalid": self.invalid,
            "missing": self.planned - self.valid - self.invalid,
            "agreements": self.agreements,
            "agreement": _ratio(self.agreements, self.planned),
        }


def figures(
    outcomes: Sequence[Outcome],
    agrees: Callable[[Outcome], bool],
    answer: Callable[[Outcome], object] | None = None,
) -> AgreementFigures:
    """Agreement overall, by group and by tag.

    `agrees` and `answer` are asked only of valid outcomes. `answer` gives what must be the same
    across a case's repetitions for it to be consistent, and by default is `agrees`.
    """
    repeated = any(outcome.repetition != outcomes[0].repetition for outcome in outcomes)
    total = Tally()
    by_group: defaultdict[str, Tally] = defaultdict(Tally)
    by_tag: defaultdict[str, Tally] = defaultdict(Tally)
    ungrouped: defaultdict[str, Tally] = defaultdict(Tally)
    groups: Counter[tuple[int, int]] = Counter()
    without_retry = 0
    for outcome in outcomes:
        case, status = outcome.case, outcome.status
        right = status is Status.VALID and agrees(outcome)
        total.add(status, right)
        without_retry += right and not outcome.retried
        if case.group is not None:
            by_group[case.group].add(status, right)
        elif repeated:
            ungrouped[case.id].add(status, right)
        else:
            # The trial is a whole group, so a large run need keep nothing for each case.
            groups[int(right), 1] += 1
        for tag in dict.fromkeys(case.tags):
            by_tag[tag].add(status, right)
    groups.update((t.agreements, t.planned) for t in chain(by_group.values(), ungrouped.values()))

    over_planned = ratio(total.agreements, total.planned)
    at_best = ratio(total.agreements + total.planned - total.valid, total.planned)
    return {
        "agreements": total.agreements,
        "agreement_over_planned_trials": over_planned,
        "agreement_over_valid_responses": ratio(total.agreements, total.valid),
        "agreement_with_retried_as_missing": ratio(without_retry, total.planned),
        "interval": [rounded(bound) for bound in share_bounds(groups)],
        "agreement_range": [over_planned, at_best] if total.planned else [0.0, 1.0],
        "consistency": _consistency(outcomes, agrees, answer or agrees) if repeated else None,
        "groups": {
            "total": groups.total(),
            "all_right": sum(count for (part, whole), count in groups.items() if part == whole),
        },
        "by_group": {name: tally.as_json() for name, tally in by_group.items()},
        "by_tag": {name: tally.as_json() for name, tally in by_tag.items()},
    }


def _consistency(
    outcomes: Sequence[Outcome],
    agrees: Callable[[Outcome], bool],
    answer: Callable[[Outcome], object],
) -> Consistency:
    """How many cases have one valid answer in every repetition, and how many are right."""
    first_answers: dict[str, object] = {}
    unsteady: set[str] = set()
    once_right: set[str] = set()
    once_not_right: set[str] = set()
    for outcome in outcomes:
        case, valid = outcome.case.id, outcome.status is Status.VALID
        given = answer(outcome) if valid else None
        if first_answers.setdefault(case, given) != given or not valid:
            unsteady.add(case)
        (once_right if valid and agrees(outcome) else once_not_right).add(case)
    cases = len(first_answers)
    return {
        "cases": cases,
        "consistent": cases - len(unsteady),
        "share": ratio(cases - len(unsteady), cases),
        "all_right": cases - len(once_not_right),
        "any_right": len(once_right),
    }


_Record = Mapping[str, Json]
"""A trial's record, with `case`, `group`, `status`, `agrees`, and perhaps `decision`."""


@dataclass(slots=True)
class _Side(Tally):
    """One run's trials of one case."""

    group: str | None = None
    decisions: list[str] = field(default_factory=list)

    def detail(self) -> CaseTrials:
        return {**self.as_json(), "decisions": dict(sorted(Counter(self.decisions).items()))}


def compare(a: Iterable[_Record], b: Iterable[_Record]) -> dict[str, Json]:
    """Run A's agreement minus run B's, paired by case and clustered by group.

    Each run's records are read once, in any order.
    """
    (total_a, cases_a), (total_b, cases_b) = _read(a), _read(b)
    _require_same_cases(cases_a, cases_b)

    # Counting in this unit keeps every case's agreement whole, whatever its repetitions.
    unit = lcm(*{side.planned for run in (cases_a, cases_b) for side in run.values()})
    leaders = _leaders(cases_a, cases_b)
    gains: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    flipped = []
    for case, in_a in cases_a.items():
        in_b = cases_b[case]
        gain = in_a.agreements * unit // in_a.planned - in_b.agreements * unit // in_b.planned
        leader = leaders.get(case, case)
        gains[leader] += gain
        sizes[leader] += unit
        if gain:
            flipped.append(case)

    # A difference from -1 to 1 is a share from 0 to 1, stretched.
    bounds = share_bounds(Counter((gains[g] + size, 2 * size) for g, size in sizes.items()))
    return {
        "difference": ratio(gains.total(), sizes.total()),
        "interval": [rounded(2 * bound - 1) for bound in bounds],
        "cases": len(cases_a),
        "groups": len(sizes),
        "a": total_a.as_json(),
        "b": total_b.as_json(),
        "flipped": [
            {"case": case, "a": cases_a[case].detail(), "b": cases_b[case].detail()}
            for case in sorted(flipped)
        ],
    }


def _read(records: Iterable[_Record]) -> tuple[Tally, dict[str, _Side]]:
    total = Tally()
    cases: dict[str, _Side] = {}
    for record in records:
        side = cases.get(record["case"])
        if side is None:
            side = cases[record["case"]] = _Side(group=record.get("group"))
        status, agrees = record["status"], bool(record["agrees"])
        total.add(status, agrees)
        side.add(status, agrees)
        if status == Status.VALID and record.get("decision") is not None:
            side.decisions.append(record["decision"])
    return total, cases


def _require_same_cases(a: Mapping[str, _Side], b: Mapping[str, _Side]) -> None:
    if a.keys() == b.keys():
        return
    unmatched = [
        f"{len(only)} only in the {which} (such as {quoted(min(only))})"
        for which, only in (("first", a.keys() - b.keys()), ("second", b.keys() - a.keys()))
        if only
    ]
    raise Refused(
        "different_cases",
        f"The runs have different cases: {' and '.join(unmatched)}. "
        "Compare runs that were planned on the same cases.",
    )


def _leaders(*runs: Mapping[str, _Side]) -> dict[str, str]:
    """For each case, the one that stands for its group. Left out where that is itself.

    A corrected suite may regroup its cases. Those that either run ties together stay together.
    """
    above: dict[str, str] = {}

    def leader(case: str) -> str:
        passed = []
        while case in above:
            passed.append(case)
            case = above[case]
        for member in passed:
            above[member] = case
        return case

    for run in runs:
        firsts: dict[str, str] = {}
        for case, side in run.items():
            if side.group is not None:
                own, joined = leader(case), leader(firsts.setdefault(side.group, case))
                if own != joined:
                    above[own] = joined
    return {case: leader(case) for case in list(above)}
