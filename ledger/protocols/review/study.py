"""The private side of a study: each case's runs, by arm, with their automated verdicts."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from ...records.strict_json import JsonObject

ARMS = ("with", "without")


@dataclass(frozen=True, slots=True)
class StudyRun:
    """One answer to one case, in one arm."""

    arm: str
    number: int
    excluded: Sequence[str] = ()
    """The reasons, if it does not count."""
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
        return {
            "arm": self.arm,
            "number": self.number,
            "excluded": list(self.excluded),
            "judged": dict(self.judged),
            "kept": dict(self.kept),
            "unscored": list(self.unscored),
            "agrees": self.agrees,
            "label": self.label,
            "redactions": self.redactions,
        }


@dataclass(frozen=True, slots=True)
class StudyCase:
    id: str
    runs: Sequence[StudyRun]

    @classmethod
    def from_reference(cls, case_id: str, reference: JsonObject) -> "StudyCase":
        return cls(case_id, [StudyRun(**run) for run in reference["runs"]])

    def as_reference(self) -> JsonObject:
        return {"runs": [run.as_json() for run in self.runs]}

    def eligible(self, arm: str | None = None) -> list[StudyRun]:
        return [run for run in self.runs if not run.excluded and arm in (None, run.arm)]


def exclusions(cases: Iterable[StudyCase]) -> list[JsonObject]:
    return [
        {"case": case.id, "arm": run.arm, "run": run.number, "reasons": list(run.excluded)}
        for case in cases
        for run in case.runs
        if run.excluded
    ]


def stops(case: StudyCase) -> Iterator[str]:
    """The stop rule: more than one run excluded in a case and arm, or none left."""
    for arm in ARMS:
        excluded = [run for run in case.runs if run.arm == arm and run.excluded]
        if len(excluded) > 1 or not case.eligible(arm):
            why = "; ".join(f"run {run.number}: {', '.join(run.excluded)}" for run in excluded)
            counts = f"{len(excluded)} excluded and {len(case.eligible(arm))} left"
            yield f'the arm "{arm}" has {counts}' + (f" ({why})" if why else "")
