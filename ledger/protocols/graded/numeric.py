"""Version 2 of the graded protocol, in which any number is a score.

It adds the mean score with its interval. Trials agree or not only where it is known what passes:
under a pass mark, or where all scores lie from 0 to 1. docs/reference/harnesses.md has the rest.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NotRequired, TypedDict

from ...records import problems
from ...records.errors import Fault
from ...records.findings import Finding, Outcome, Problem
from ...records.reports import AgreementFigures, Bounds, MetricFigures
from ...records.strict_json import Json, JsonObject
from ...records.suites import Definition
from ..contract import AGREEMENT, Judge, Keys, Measure
from ..shared import summary
from ..shared.shares import rounded
from . import protocol as first

SCORE = "score"
_OWN_KEYS = ("scale", "lower_is_better")
_UNIT = (0, 1)


class NumericRecord(TypedDict):
    score: float | None
    passed: bool | None
    """Null unless the trial is valid. With `agrees`, null too if nothing says what passes."""
    agrees: bool | None


class _ScoreFigures(first.Grades):
    metrics: dict[str, MetricFigures]
    """The one metric, `score`."""
    scale_observed: bool
    """Whether its scale only spans what was seen, so that its interval may be too narrow."""
    harness_result: NotRequired[first.HarnessResult | JsonObject | None]


class PassingFigures(_ScoreFigures, AgreementFigures):
    """The report of a run in which it is known what passes."""


class NumberFigures(_ScoreFigures):
    """The report of any other run. Its headline is the score."""

    metric: Literal["score"]
    value: float | None
    interval: Bounds


@dataclass(slots=True)
class _Score:
    """The score as a metric."""

    scale: tuple[float, float]
    name: str = SCORE
    entry: JsonObject = field(default_factory=lambda: {"kind": "harness"})
    checked: Literal["recomputed", "recorded"] = "recorded"
    is_pass_or_fail: bool = False


class _NumberJudge(first.GradeJudge):
    def __init__(self, rule: JsonObject) -> None:
        super().__init__(rule)
        self._scale = sorted(rule.get("scale", ()))

    def find(self, body: bytes, case_input: Json, attachments: Mapping[str, bytes]) -> Finding:
        found = super().find(body, case_input, attachments)
        if (score := found.values[SCORE]) is None:
            return found
        if self._scale and not self._scale[0] <= score <= self._scale[1]:
            return Finding((Problem("off_scale"),), {SCORE: score, "passed": None})
        return Finding((), found.values)


class Numeric(first.Graded):
    version, shared_keys = 2, 3
    record_type, report_type = NumericRecord, PassingFigures | NumberFigures
    headline_keys = (*first.Graded.headline_keys, "metric", "value")
    problem_descriptions = {  # noqa: RUF012
        **problems.DESCRIPTIONS,
        "off_scale": "The score is outside the scale that the plan declares.",
    }

    def check_definition(self, definition: Definition) -> Iterator[Fault]:
        rule = definition.manifest.get("intake")
        if isinstance(rule, dict):
            yield from _scale_faults(rule)
            definition = definition.with_intake({k: rule[k] for k in rule if k not in _OWN_KEYS})
        yield from super().check_definition(definition)

    def judge(self, definition: Definition) -> Judge:
        return _NumberJudge(definition.manifest.get("intake", {}))

    def recorder(
        self, definition: Definition, outcomes: Sequence[Outcome]
    ) -> Callable[[Outcome], Keys]:
        rule = definition.manifest.get("intake", {})
        if _says_what_passes(rule, _scale(rule, map(_score, outcomes))):
            return self.record
        # A finding cannot tell that its 1 is one of ten. Only all the scores together show that.
        return lambda _: {"passed": None, "agrees": None}

    def found_in(self, record: Keys) -> JsonObject:
        values = super().found_in(record)
        if values["passed"] is None and not record["problems"] and 0 <= values[SCORE] <= 1:
            values["passed"] = values[SCORE] == 1
        return values

    def report(self, definition: Definition, outcomes: Sequence[Outcome]) -> Keys:
        rule = definition.manifest.get("intake", {})
        scale = _scale(rule, map(_score, outcomes))
        trials = (summary.Valued(o.case, o.status, _score(o), o.retried) for o in outcomes)
        figures = summary.figures(_Score(scale), trials)
        report = {
            **super().report(definition, outcomes),
            "metrics": {SCORE: figures},
            "scale_observed": "scale" not in rule and {*scale} != {*_UNIT},
        }
        if scale != _UNIT:
            report |= {"mean_score_over_planned_trials": None, "partial_scores": None}
        if _says_what_passes(rule, scale):
            return report
        kept = {key: report[key] for key in report if key not in AgreementFigures.__annotations__}
        return kept | {"metric": SCORE, "value": figures["value"], "interval": figures["interval"]}

    def headline(self, report: Keys) -> JsonObject:
        found = super().headline(report)
        if "metrics" in report:
            figures = report["metrics"][SCORE]
            found["metrics"] = {SCORE: {k: figures[k] for k in ("value", "interval", "checked")}}
        return found

    def measures(self, report: Keys) -> list[Measure]:
        """The score itself comes first, unless it is only ever 0 or 1 and so says the same."""
        worst, best = report["metrics"][SCORE]["scale"]
        is_declared = "scale" in report["plan"].get("intake", {})
        score = Measure(SCORE, worst, best, lambda record: record[SCORE], not is_declared)
        if "agreements" not in report:
            return [score]
        is_binary = report["partial_scores"] == 0 or not report["score_range"]
        return [AGREEMENT, score] if is_binary else [score, AGREEMENT]


PROTOCOL = Numeric()


def _score(outcome: Outcome) -> float | None:
    found = outcome.finding
    return found.values[SCORE] if found and not found.problems else None


def _scale(rule: Keys, scores: Iterable[float | None]) -> tuple[float, float]:
    """The worst score and the best: as declared, or else the span of 0, 1 and those seen."""
    if "scale" in rule:
        worst, best = rule["scale"]
        return rounded(worst), rounded(best)
    seen = {*_UNIT, *(each for each in scores if each is not None)}
    low, high = rounded(min(seen)), rounded(max(seen))
    is_falling = rule.get("lower_is_better") or ("pass_max" in rule and "pass_min" not in rule)
    return (high, low) if is_falling else (low, high)


def _says_what_passes(rule: Keys, scale: tuple[float, float]) -> bool:
    return "pass_min" in rule or "pass_max" in rule or scale == _UNIT


def _scale_faults(rule: JsonObject) -> Iterator[Fault]:
    where = "suite.json, intake"
    if rule.get("lower_is_better", True) is not True:
        yield Fault(f"{where}.lower_is_better", "lower_is_better must be true, or left out")
    match rule.get("scale", [0, 1]):
        case [worst, best] if first.is_mark(worst) and first.is_mark(best):
            if rounded(worst) != rounded(best):
                return
    yield Fault(f"{where}.scale", "scale must be two different numbers: the worst, then the best")
