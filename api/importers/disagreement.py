"""Setting a harness's grades beside a suite's metric, for a run that `adopt --suite` made."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Literal, TypedDict

from evidence_ledger.protocols import registry
from evidence_ledger.protocols.contract import Keys, Measure
from evidence_ledger.protocols.shared.shares import rounded
from evidence_ledger.records import limits
from evidence_ledger.records.errors import InvalidInput, NotFound, Refused, quoted
from evidence_ledger.records.interface import Connection, every, original
from evidence_ledger.records.strict_json import Json

from .response_import import blob_content

GRADES = "harness_grades"
"""The plan's attachment that holds `Grades`. It has no text of any response."""


@dataclass(frozen=True, slots=True)
class Grades:
    """What a harness gave for each trial of a run."""

    harness: str
    score: str | None
    pass_min: float | None
    pass_max: float | None
    lower_is_better: bool
    matched_by: str
    notes: Sequence[str]
    trials: Sequence[tuple[str, int, str, float]]
    """The case, the repetition, the id of the log's sample, and its score."""

    def as_bytes(self) -> bytes:
        return json.dumps(asdict(self)).encode()


class Differing(TypedDict):
    """A trial on which the harness and the ledger differ."""

    trial: str
    case: str
    repetition: int
    sample: str
    """Its id in the log."""
    better_for: Literal["harness", "ledger"]
    harness_score: float
    value: float | None
    """Null if the response is invalid."""
    problems: list[str]
    answer: Json
    reference: Json


class Disagreements(TypedDict):
    """A harness's score beside one metric, over the trials that both have judged."""

    run: str
    harness: str
    score: str | None
    metric: str
    matched_by: str
    compared_by: Literal["verdict", "value"] | None
    """Null where they cannot be compared, for the `reason` given."""
    reason: str | None
    compared: int
    same: int
    better_for_harness: int
    better_for_ledger: int
    trials: list[Differing]
    notes: list[str]


def kept_grades(ledger: Connection, run: str) -> Grades:
    """The grades that a run was adopted with, or else the run that it was derived from."""
    plan = original(ledger, ledger.run(run))["plan"]
    blobs = ledger.events(after=plan["seq"] - 1, limit=1)["events"][0]["blobs"]
    try:
        return Grades(**json.loads(blob_content(ledger, blobs[GRADES])))
    except (KeyError, TypeError, ValueError, NotFound):
        why = (
            f'Run "{run}" holds no grades of another harness. Make one with adopt LOG --suite DIR.'
        )
        raise Refused("no_harness_grades", why) from None


def find(ledger: Connection, report: Keys, grades: Grades, metric: str | None) -> Disagreements:
    """Where the grades and a metric of the run differ. By default the metric is the headline."""
    measure = _measure(report, metric)
    given = {(case, number): (sample, score) for case, number, sample, score in grades.trials}
    scores = {score for _, score in given.values()}
    by, reason = _way(report, grades, scores, measure)
    compared, differing = 0, []
    for record in every("findings", ledger.findings, report["run"], limit=limits.PAGE_ITEMS):
        is_valid = record["status"] == "valid"
        value = measure.of(record) if is_valid else None
        theirs = given.get((record["case"], record["repetition"]))
        if not (by and theirs) or (value is None and record["status"] != "invalid"):
            continue
        compared += 1
        ours = measure.worst if value is None else value
        if by == "verdict":
            is_right = abs(ours - measure.best) < abs(ours - measure.worst)
            lead: float = _passes(grades, theirs[1]) - is_right
        else:
            lead = (rounded(theirs[1]) - ours) * (measure.best - measure.worst)
        if lead:
            differing.append(_differing(record, *theirs, value, lead))
    for_harness = sum(each["better_for"] == "harness" for each in differing)
    return {
        "run": report["run"],
        "harness": grades.harness,
        "score": grades.score,
        "metric": measure.name,
        "matched_by": grades.matched_by,
        "compared_by": by,
        "reason": reason,
        "compared": compared,
        "same": compared - len(differing),
        "better_for_harness": for_harness,
        "better_for_ledger": len(differing) - for_harness,
        "trials": differing,
        "notes": list(grades.notes),
    }


def _measure(report: Keys, name: str | None) -> Measure:
    measures = registry.require(report["protocol"], report["scorer"]).measures(report)
    for each in measures:
        if name in (None, each.name):
            return each
    known = ", ".join(quoted(each.name) for each in measures)
    why = f'--metric: run "{report["run"]}" has no metric {quoted(name)}. It has {known}.'
    raise InvalidInput("unknown_metric", why)


def _way(
    report: Keys, grades: Grades, scores: set[float], measure: Measure
) -> tuple[Literal["verdict", "value"] | None, str | None]:
    """How the scores can be compared with the metric, or why they cannot."""
    if not scores:
        return None, "The log has no score for these responses."
    if "metrics" in report and report["metrics"][measure.name]["value"] is None:
        return None, f"{quoted(measure.name)} is not yet graded."
    has_mark = grades.pass_min is not None or grades.pass_max is not None
    low, high = sorted((measure.worst, measure.best))
    if has_mark or (scores <= {0, 1} and not grades.lower_is_better):
        return "verdict", None
    is_aligned = not grades.lower_is_better or measure.best < measure.worst
    if is_aligned and low <= min(scores) <= max(scores) <= high:
        return "value", None
    return None, (
        f"The harness's scores, from {min(scores):g} to {max(scores):g}, are not on the scale of "
        f"{quoted(measure.name)}. Say what passes with --pass-min N or --pass-max N."
    )


def _passes(grades: Grades, score: float) -> bool:
    least, most = grades.pass_min, grades.pass_max
    if least is None and most is None:
        return score == 1
    return (least is None or score >= least) and (most is None or score <= most)


def _differing(
    record: Keys, sample: str, score: float, value: float | None, lead: float
) -> Differing:
    return {
        "trial": record["trial"],
        "case": record["case"],
        "repetition": record["repetition"],
        "sample": sample,
        "better_for": "harness" if lead > 0 else "ledger",
        "harness_score": score,
        "value": value,
        "problems": [problem["code"] for problem in record["problems"]],
        "answer": record.get("answer", record.get("decision")),
        "reference": record["reference"],
    }
