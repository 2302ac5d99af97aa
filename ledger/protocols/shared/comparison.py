"""Two runs on the same cases, A minus B. docs/statistics.md defines each figure."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from math import lcm

from ...records.errors import Refused, quoted
from ...records.findings import Status
from ...records.strict_json import Json, JsonObject
from .intervals import share_bounds
from .ratios import ratio, rounded
from .tallies import Tally

Record = Mapping[str, Json]
"""A trial's record: `case`, `group`, `status`, `agrees`, and perhaps `decision`."""


@dataclass(slots=True)
class _Side(Tally):
    """One run's trials of one case."""

    group: str | None = None
    decisions: list[str] = field(default_factory=list)

    def detail(self) -> JsonObject:
        return {**self.as_json(), "decisions": dict(sorted(Counter(self.decisions).items()))}


def compare(a: Iterable[Record], b: Iterable[Record]) -> JsonObject:
    """Paired by case and clustered by group. Each run is read once, in any order."""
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


def _read(records: Iterable[Record]) -> tuple[Tally, dict[str, _Side]]:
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
    """Case → the case that stands for its group, left out where that is itself.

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
