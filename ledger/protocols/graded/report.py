"""Findings → the report of a graded run. docs/adopt.md defines each figure.

Stored reports must replay to the same bytes: a change of any result is a new protocol version.
"""

from collections import Counter
from collections.abc import Sequence
from fractions import Fraction

from ...records.findings import Outcome, Status
from ...records.strict_json import JsonObject
from ...records.suites import Definition
from ..shared import agreement
from ..shared.ratios import rounded
from .checks import MARKS, NAMES

NOTICE = "The grades are the harness's own. The ledger counts them, and has not checked them."

_NOT_STARTED = "not_started"


def agrees(outcome: Outcome) -> bool:
    return bool(outcome.finding and outcome.finding.values["passed"])


def report(definition: Definition, outcomes: Sequence[Outcome]) -> JsonObject:
    """The protocol's part of the report. The kernel adds the counts and `harness_result`."""
    rule = definition.manifest.get("intake", {})
    missing = [outcome for outcome in outcomes if outcome.finding is None]
    return {
        "graded_by": "harness",
        "notice": NOTICE,
        "harness": {key: rule.get(key) for key in NAMES + MARKS},
        **agreement.figures(outcomes, agrees),
        **_scores(outcomes, higher_is_better="pass_max" not in rule),
        "errored": [{**_named(o), "cause": o.cause} for o in missing if o.cause != _NOT_STARTED],
        "absent": [_named(outcome) for outcome in missing if outcome.cause == _NOT_STARTED],
        "unscored": [
            {**_named(outcome), "problem": outcome.finding.problems[0].code}
            for outcome in outcomes
            if outcome.finding and outcome.finding.problems
        ],
    }


def _named(outcome: Outcome) -> JsonObject:
    return {"case": outcome.case.id, "repetition": outcome.repetition}


def _scores(outcomes: Sequence[Outcome], higher_is_better: bool) -> JsonObject:
    """A trial without a score can count as 0 only on a scale where 0 is known to be the worst."""
    counted: Counter[float] = Counter()
    seen: set[float] = set()
    for outcome in outcomes:
        if outcome.finding and (score := outcome.finding.values["score"]) is not None:
            seen.add(score)
            counted[score] += outcome.status is Status.VALID
    total = sum((Fraction(score) * count for score, count in counted.items()), Fraction(0))
    valid = counted.total()
    on_scale = bool(valid) and higher_is_better and all(0 <= score <= 1 for score in seen)
    between = sum(count for score, count in counted.items() if 0 < score < 1)
    return {
        "mean_score_over_planned_trials": rounded(total / len(outcomes)) if on_scale else None,
        "mean_score_over_valid_responses": rounded(total / valid) if valid else None,
        "score_range": [rounded(min(seen)), rounded(max(seen))] if seen else None,
        "partial_scores": between if on_scale else None,
    }
