"""Version 1 of the graded protocol: another harness grades each response, and the ledger counts.

docs/reference/harnesses.md defines each figure.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any, Literal, NotRequired, TypedDict

from ...records import strict_json
from ...records.errors import Fault
from ...records.findings import Finding, Outcome, Problem, Status
from ...records.reports import AgreementFigures, Bounds, Count
from ...records.runs import NOT_STARTED
from ...records.strict_json import Json, JsonObject
from ...records.suites import SCHEMA, Case, Definition
from ..contract import AGREEMENT, Judge, Keys, Measure, Protocol
from ..shared import agreement, suite_values
from ..shared.shares import rounded

SCORES = "scores"
"""The attachment that holds a response's grades: a JSON object of names and values."""
RESULT = "harness_result"
"""The kind of annotation, and the key of the report, that holds what the harness concluded."""
LARGEST = 10**15
"""The largest score. A larger number may not be written and read back as canonical JSON."""
NOTICE = "The grades are the harness's own. The ledger counts them, and has not checked them."

_NAMES = ("harness", "task", "score")
_MARKS = ("pass_min", "pass_max")
_RULE = "suite.json, intake"
# Inspect's letters: correct, partial, incorrect, no answer.
_LETTERS = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORDS = {b"yes": 1.0, b"true": 1.0, b"no": 0.0, b"false": 0.0}
_DECIMAL = re.compile(
    r"[+-]?(?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40})(?:[eE][+-]?[0-9]{1,3})?"
)


class GradedRecord(TypedDict):
    score: float | None
    passed: bool | None
    """Null unless the trial is valid."""
    agrees: bool


class PassRule(TypedDict):
    """Which score is counted. Without a pass mark, scores run from 0 to 1 and only 1 passes."""

    harness: str | None
    task: str | None
    score: str | None
    pass_min: float | None
    pass_max: float | None


class HarnessMetric(TypedDict):
    name: str
    value: float | None


class HarnessResult(TypedDict, total=False):
    """What the harness itself concluded. Importers add what else its log says."""

    headline: HarnessMetric | None
    metrics: list[HarnessMetric]


class Ungraded(TypedDict):
    """A trial that has no score."""

    case: str
    repetition: Count
    cause: NotRequired[str | None]
    problem: NotRequired[str]


class Grades(TypedDict):
    """What a report says of the grades, beside their agreement."""

    graded_by: Literal["harness"]
    notice: str
    harness: PassRule
    mean_score_over_planned_trials: float | None
    """With 0 for each trial that has no score. Null unless 0 is known to be the worst."""
    mean_score_over_valid_responses: float | None
    score_range: Bounds | None
    partial_scores: Count | None
    """The scores strictly between 0 and 1."""
    errored: list[Ungraded]
    """The trials that failed in the harness, each with its `cause`."""
    absent: list[Ungraded]
    """The planned trials that the log lacks."""
    unscored: list[Ungraded]
    """The responses without a usable score, each with its `problem`."""


class GradedFigures(Grades, AgreementFigures):
    harness_result: HarnessResult | JsonObject | None


def number(grade: Json) -> float | None:
    """The number that a grade stands for. None where that would be a guess."""
    if isinstance(grade, str):
        if grade in _LETTERS:
            return _LETTERS[grade]
        if not _DECIMAL.fullmatch(grade):
            return _WORDS.get(grade.encode(errors="replace").lower())
        grade = float(grade)
    if isinstance(grade, int | float) and abs(grade) <= LARGEST:
        return float(grade)
    return None


def selected(wanted: str | None, names: Collection[str]) -> str | None:
    """The name of the score to count: `wanted`, or its first part, as `judge.tone` is of `judge`.

    A live run is planned before any score is seen, and so may know only the scorer, or nothing.
    """
    if wanted in names:
        return wanted
    return next((name for name in names if wanted is None or name.startswith(f"{wanted}.")), None)


class GradeJudge(Judge):
    """Reads the harness's grade from an attachment. The response itself is never judged."""

    attachments = (SCORES,)

    def __init__(self, rule: JsonObject) -> None:
        self._score = rule.get("score")
        self._least, self._most = map(rule.get, _MARKS)

    def find(self, body: bytes, case_input: Json, attachments: Mapping[str, bytes]) -> Finding:
        grade = self._grade(attachments.get(SCORES, b""))
        if grade is None:
            return _invalid("unscored")
        score = number(grade)
        if score is None:
            return _invalid("not_a_number")
        if self._least is None and self._most is None:
            if not 0 <= score <= 1:
                return _invalid("off_scale", score)
            return Finding((), {"score": score, "passed": score == 1})
        too_low = self._least is not None and score < self._least
        too_high = self._most is not None and score > self._most
        return Finding((), {"score": score, "passed": not (too_low or too_high)})

    def _grade(self, attachment: bytes) -> Json:
        try:
            scores = strict_json.loads(attachment)
        except strict_json.JsonError:
            return None
        return scores.get(selected(self._score, scores)) if isinstance(scores, dict) else None


class Graded(Protocol):
    name, version, shared_keys = "graded", 1, 1
    finding_fields = ("score", "passed")
    statements = (RESULT,)
    record_type: Any = GradedRecord
    report_type: Any = GradedFigures
    measures_agreement = samples_cases = plan_gives_intake = True
    filled_by = "adopt"

    def check_definition(self, definition: Definition) -> Iterator[Fault]:
        for key in ("labels", "options"):
            if key in definition.manifest:
                yield Fault(f"suite.json, {key}", f"a graded suite has no {key}; remove them")
        if definition.schema is not None:
            yield Fault(SCHEMA, "a graded suite checks no schema; remove it")
        yield from _rule_faults(definition.manifest.get("intake", {}))

    def check_case(self, definition: Definition, case: Case, case_input: Json) -> Iterator[str]:
        if case.reference is not None:
            yield "a graded case has no reference, since the harness does the grading; remove it"

    def judge(self, definition: Definition) -> Judge:
        return GradeJudge(definition.manifest.get("intake", {}))

    def record(self, outcome: Outcome) -> Keys:
        return {"agrees": _passed(outcome)}

    def report(self, definition: Definition, outcomes: Sequence[Outcome]) -> Keys:
        rule = definition.manifest.get("intake", {})
        missing = [outcome for outcome in outcomes if outcome.finding is None]
        # Each score that was seen, with the number of valid trials that have it.
        scores: Counter[float] = Counter()
        for outcome in outcomes:
            if outcome.finding and (score := outcome.finding.values["score"]) is not None:
                scores[score] += outcome.status is Status.VALID
        total = sum((Fraction(score) * count for score, count in scores.items()), Fraction(0))
        valid = scores.total()
        on_scale = valid and "pass_max" not in rule and all(0 <= score <= 1 for score in scores)
        between = sum(count for score, count in scores.items() if 0 < score < 1)
        return {
            **agreement.figures(outcomes, _passed),
            "graded_by": "harness",
            "notice": NOTICE,
            "harness": {key: rule.get(key) for key in _NAMES + _MARKS},
            "mean_score_over_planned_trials": rounded(total / len(outcomes)) if on_scale else None,
            "mean_score_over_valid_responses": rounded(total / valid) if valid else None,
            "score_range": [rounded(min(scores)), rounded(max(scores))] if scores else None,
            "partial_scores": between if on_scale else None,
            "errored": [{**_named(o), "cause": o.cause} for o in missing if o.cause != NOT_STARTED],
            "absent": [_named(outcome) for outcome in missing if outcome.cause == NOT_STARTED],
            "unscored": [
                {**_named(outcome), "problem": outcome.finding.problems[0].code}
                for outcome in outcomes
                if outcome.finding and outcome.finding.problems
            ],
        }

    def measures(self, report: Keys) -> list[Measure]:
        """The score itself comes first, unless it is only ever 0 or 1 and so says the same."""
        if not report["score_range"]:
            return [AGREEMENT]
        (least, most), rule = report["score_range"], report["harness"]
        ends = [min(least, 0), max(most, 1)]
        if rule["pass_max"] is not None and rule["pass_min"] is None:
            ends.reverse()
        score = Measure("score", ends[0], ends[1], _valid_score, is_observed=True)
        return [AGREEMENT, score] if report["partial_scores"] == 0 else [score, AGREEMENT]


PROTOCOL = Graded()


def _rule_faults(rule: Json) -> Iterator[Fault]:
    if not isinstance(rule, dict):
        yield Fault(_RULE, f"intake must be an object, not {suite_values.kind(rule)}")
        return
    for key, value in rule.items():
        if key in _NAMES:
            yield from suite_values.faults(f"{_RULE}.{key}", key, suite_values.name, value)
        elif key not in _MARKS:
            yield Fault(_RULE, suite_values.unknown_key(key, _NAMES + _MARKS))
        elif not is_mark(value):
            yield Fault(f"{_RULE}.{key}", f"{key} must be a number from -1e15 to 1e15")
    if all(is_mark(rule.get(key)) for key in _MARKS) and rule["pass_min"] > rule["pass_max"]:
        yield Fault(_RULE, "pass_min is above pass_max, so no score could pass")


def is_mark(value: Json) -> bool:
    """Whether a value can be a pass mark."""
    return type(value) in (int, float) and abs(value) <= LARGEST


def _invalid(code: str, score: float | None = None) -> Finding:
    return Finding((Problem(code),), {"score": score, "passed": None})


def _valid_score(record: Keys) -> float | None:
    return record["score"] if record["status"] == Status.VALID else None


def _passed(outcome: Outcome) -> bool:
    return bool(outcome.finding and outcome.finding.values["passed"])


def _named(outcome: Outcome) -> Ungraded:
    return {"case": outcome.case.id, "repetition": outcome.repetition}
